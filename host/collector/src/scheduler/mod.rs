//! Every rule about when a collection happens, who takes part, and how long a request waits.
//!
//! The scheduler takes an event and the time, and returns orders. It has no thread, lock, channel
//! or clock, so tests run it on any sequence of events without waiting.

mod delivery;
mod inbox;
mod messages;
mod pending;
mod plugin;
mod policy;
mod results;
mod subscriber;
#[cfg(test)]
mod tests;
mod waiter;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use gaugelet_model::report::{MaxAge, Request, Triggers};
use gaugelet_model::snapshot::{Demand, Ended, Snapshot};

use self::inbox::Read;
pub use self::messages::{Collection, Event, Id, InstanceInfo, Order, PluginEvent, Start, Who};
use self::pending::Batch;
use self::plugin::ScheduledPlugin;
use self::policy::MAX_COLLECTION_AGE;
pub use self::policy::{ENDING_PAUSE, MAX_BACKOFF, Policy};
pub use self::results::Results;
use self::subscriber::Subscriber;
use self::waiter::Waiter;

pub struct Scheduler {
    policy: Policy,
    reader: ReaderState,
    plugins: BTreeMap<Id, ScheduledPlugin>,
    subscribers: BTreeMap<Id, Subscriber>,
    waiters: BTreeMap<Id, Waiter>,
}

#[derive(Clone, Copy)]
enum ReaderState {
    Idle,
    Reading {
        since: Instant,
        is_for_endings: bool,
    },
    /// After a slow read, requests and endings wait for the next one. Ticks and samples do not.
    Resting {
        until: Instant,
    },
}

impl Scheduler {
    pub fn new(policy: Policy) -> Scheduler {
        Scheduler {
            policy,
            reader: ReaderState::Idle,
            plugins: BTreeMap::new(),
            subscribers: BTreeMap::new(),
            waiters: BTreeMap::new(),
        }
    }

    pub fn handle(&mut self, event: Event, now: Instant) -> Vec<Order> {
        let mut orders = Vec::new();
        self.apply(event, now, &mut orders);
        orders.extend(self.plugins.values_mut().filter_map(|plugin| plugin.next_order(now)));
        orders.extend(self.start_read(now));
        let finished = self.waiters.extract_if(.., |_, waiter| waiter.update(&self.plugins));
        orders.extend(finished.map(|(id, waiter)| Order::Wake { waiter: id, late: waiter.late }));
        orders
    }

    /// When the scheduler next needs an [`Event::Alarm`], if no other event comes first.
    pub fn next_alarm(&self) -> Option<Instant> {
        let end_of_rest = match self.reader {
            ReaderState::Resting { until } if !self.queued().is_empty() => Some(until),
            _ => None,
        };
        let of_plugins = self.plugins.values().filter_map(ScheduledPlugin::next_alarm);
        let expiries = self.waiters.values().filter_map(Waiter::next_expiry);
        of_plugins.chain(expiries).chain(end_of_rest).min()
    }

    pub fn plugin(&self, id: Id) -> Option<&ScheduledPlugin> {
        self.plugins.get(&id)
    }

    pub fn plugin_demands(&self) -> Vec<Arc<Demand>> {
        self.plugins.values().map(|plugin| plugin.demand().clone()).collect()
    }

    /// The demand of each plugin and of each subscriber.
    pub fn demands(&self) -> Vec<Arc<Demand>> {
        let mut demands = self.plugin_demands();
        demands.extend(self.subscribers.values().map(|subscriber| subscriber.demand.clone()));
        demands
    }

    /// The endings that subscribers will never get. `None` if there is no subscriber.
    pub fn dropped_by_subscribers(&self) -> Option<u64> {
        self.subscribers.values().map(|subscriber| subscriber.dropped_endings).reduce(|a, b| a + b)
    }

    /// Whether no read, call or start of a plugin is under way or queued.
    pub fn is_idle(&self) -> bool {
        !matches!(self.reader, ReaderState::Reading { .. })
            && self.queued().is_empty()
            && self.plugins.values().all(ScheduledPlugin::is_idle)
    }

    /// Whether another [`Request::LAST`] would deliver more endings.
    pub fn is_behind(&self) -> bool {
        self.plugins.values().any(ScheduledPlugin::is_behind)
            || self.subscribers.values().any(Subscriber::is_behind)
    }

    fn apply(&mut self, event: Event, now: Instant, orders: &mut Vec<Order>) {
        match event {
            Event::Request { who, request, waiter } => self.request(who, &request, waiter, now),
            Event::Cancelled(id) => {
                self.waiters.remove(&id);
            }
            Event::Ending => self.plugins.values_mut().for_each(ScheduledPlugin::signal_ending),
            Event::Stopping => self.plugins.values_mut().for_each(|plugin| plugin.hurry(now)),
            Event::Alarm { now_reading } => {
                for waiter in self.waiters.values_mut() {
                    waiter.expire(&mut self.plugins, now_reading.as_ref(), now, orders);
                }
            }
            Event::Read { snapshot, ended } => self.finish_read(snapshot, ended, now, orders),
            Event::Loaded { id, runs, is_internal, start } => {
                let mut plugin = ScheduledPlugin::new(id, runs, is_internal, self.policy, now);
                orders.extend(plugin.started(start, now).map(|warning| Order::Warn(id, warning)));
                self.plugins.insert(id, plugin);
            }
            Event::Plugin(id, event) => {
                // The thread of a removed plugin may still finish a call.
                let Some(plugin) = self.plugins.get_mut(&id) else { return };
                let warnings = plugin.handle(event, now);
                orders.extend(warnings.into_iter().map(|warning| Order::Warn(id, warning)));
            }
            Event::Subscribed { id, demand, capacity } => {
                self.subscribers.insert(id, Subscriber::new(id, demand, capacity));
            }
            Event::DemandChanged(id, demand) => {
                if let Some(subscriber) = self.subscribers.get_mut(&id) {
                    subscriber.demand = demand;
                }
            }
            Event::Received(id) => {
                if let Some(subscriber) = self.subscribers.get_mut(&id) {
                    subscriber.room += 1;
                }
            }
            Event::Removed(id) => {
                self.plugins.remove(&id);
                self.subscribers.remove(&id);
            }
        }
    }

    fn request(&mut self, who: Who, request: &Request, waiter: Option<Id>, now: Instant) {
        let is_addressed = |id: Id, plugin: &ScheduledPlugin| match who {
            Who::All => !plugin.is_internal,
            Who::Plugin(addressed) => id == addressed,
        };
        for (id, plugin) in &mut self.plugins {
            if is_addressed(*id, plugin) {
                plugin.request(request, now);
            }
        }
        let is_tick = request.triggers.contains(Triggers::TIMER) && request.max_age == MaxAge::Zero;
        if is_tick && who == Who::All {
            self.subscribers.values_mut().for_each(Subscriber::tick);
            self.plugins.values_mut().for_each(ScheduledPlugin::tick);
        }
        if let Some(waiter) = waiter {
            let addressed = self.plugins.iter().filter(|(id, plugin)| is_addressed(**id, plugin));
            self.waiters.insert(waiter, Waiter::new(request, addressed, self.policy, now));
        }
    }

    /// The triggers that wait for the next read.
    fn queued(&self) -> Triggers {
        let of_plugins = self.plugins.values().map(ScheduledPlugin::wants_read);
        let of_subscribers = self.subscribers.values().map(|subscriber| subscriber.inbox.queued);
        of_plugins.chain(of_subscribers).collect()
    }

    /// Orders one read for everything that is queued, if the reader is free.
    fn start_read(&mut self, now: Instant) -> Option<Order> {
        let queued = self.queued();
        let is_free = match self.reader {
            ReaderState::Idle => true,
            ReaderState::Reading { .. } => false,
            ReaderState::Resting { until } => {
                until <= now || queued.intersects(Triggers::TIMER | Triggers::SAMPLE)
            }
        };
        if queued.is_empty() || !is_free {
            return None;
        }
        let mut taking_part = Vec::new();
        for plugin in self.plugins.values_mut().filter(|plugin| !plugin.wants_read().is_empty()) {
            plugin.join_read();
            taking_part.push(plugin.results.instance.demand.clone());
        }
        for subscriber in self.subscribers.values_mut() {
            if !subscriber.inbox.queued.is_empty() {
                subscriber.inbox.join_read();
                taking_part.push(subscriber.demand.clone());
            }
        }
        let is_for_endings = queued == Triggers::ENDING;
        self.reader = ReaderState::Reading { since: now, is_for_endings };
        Some(Order::Read { taking_part, loaded: self.demands(), is_for_endings })
    }

    fn finish_read(
        &mut self,
        snapshot: Arc<Snapshot>,
        ended: Option<Arc<Ended>>,
        now: Instant,
        orders: &mut Vec<Order>,
    ) {
        let ReaderState::Reading { since, is_for_endings } = self.reader else { return };
        // Each plugin's set has its own age, so requests for different plugins could otherwise
        // take turns at slow reads with no pause.
        let duration = now.saturating_duration_since(since);
        self.reader = if duration > MAX_COLLECTION_AGE / 2 && !is_for_endings {
            ReaderState::Resting { until: now + duration.min(MAX_COLLECTION_AGE) }
        } else {
            ReaderState::Idle
        };
        let ended = ended.filter(|ended| !ended.workloads.is_empty()).map(Batch::new);
        let read = Read { snapshot, ended, began: since };
        for (id, plugin) in &mut self.plugins {
            orders.extend(plugin.receive(&read).map(|warning| Order::Warn(*id, warning)));
        }
        orders.extend(self.subscribers.values_mut().filter_map(|one| one.receive(&read)));
    }
}
