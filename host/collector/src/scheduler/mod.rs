//! Every rule about when a collection happens, who takes part, and how long a request waits.
//!
//! The scheduler takes an event and the time, and returns orders. It has no thread, lock, channel
//! or clock, so tests run it on any sequence of events without waiting.

mod inbox;
mod messages;
mod plugin;
mod policy;
mod results;
#[cfg(test)]
mod tests;
mod waiter;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use gaugelet_model::report::{MaxAge, Request, Triggers};
use gaugelet_model::snapshot::{Demand, Ended, Snapshot};

use self::inbox::{Inbox, Read};
pub use self::messages::{Collection, Event, Id, InstanceInfo, Order, PluginEvent, Start, Who};
use self::plugin::ScheduledPlugin;
use self::policy::MAX_COLLECTION_AGE;
pub use self::policy::{MAX_BACKOFF, Policy};
pub use self::results::Results;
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
    },
    /// After a slow read, requests wait for the next one. Ticks and samples do not.
    Resting {
        until: Instant,
    },
}

/// Something other than a plugin that gets the snapshot of each tick.
struct Subscriber {
    demand: Arc<Demand>,
    inbox: Inbox,
    /// Free places in its queue. With none, the subscriber misses ticks and delays nobody.
    room: usize,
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
        let restarts = self.plugins.values().filter_map(ScheduledPlugin::restart_at);
        let expiries = self.waiters.values().filter_map(Waiter::next_expiry);
        restarts.chain(expiries).chain(end_of_rest).min()
    }

    pub fn plugin(&self, id: Id) -> Option<&ScheduledPlugin> {
        self.plugins.get(&id)
    }

    pub fn plugin_demands(&self) -> Vec<Arc<Demand>> {
        let running = self.plugins.values().filter(|plugin| plugin.results.has_instance);
        running.map(|plugin| plugin.results.instance.demand.clone()).collect()
    }

    /// The demand of each plugin and of each subscriber.
    pub fn demands(&self) -> Vec<Arc<Demand>> {
        let mut demands = self.plugin_demands();
        demands.extend(self.subscribers.values().map(|subscriber| subscriber.demand.clone()));
        demands
    }

    fn apply(&mut self, event: Event, now: Instant, orders: &mut Vec<Order>) {
        match event {
            Event::Request { who, request, waiter } => self.request(who, &request, waiter, now),
            Event::Cancelled(id) => {
                self.waiters.remove(&id);
            }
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
                orders.extend(plugin.handle(event, now).map(|warning| Order::Warn(id, warning)));
            }
            Event::Subscribed { id, demand, capacity } => {
                let subscriber = Subscriber { demand, inbox: Inbox::default(), room: capacity };
                self.subscribers.insert(id, subscriber);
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
            for subscriber in self.subscribers.values_mut() {
                if subscriber.room > 0 && subscriber.inbox.unread().is_empty() {
                    subscriber.inbox.queued = Triggers::TIMER;
                }
            }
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
            ReaderState::Resting { until } => until <= now || queued != Triggers::REQUEST,
        };
        if queued.is_empty() || !is_free {
            return None;
        }
        let mut taking_part = Vec::new();
        for plugin in self.plugins.values_mut().filter(|plugin| !plugin.wants_read().is_empty()) {
            plugin.inbox.join_read();
            taking_part.push(plugin.results.instance.demand.clone());
        }
        for subscriber in self.subscribers.values_mut() {
            if !subscriber.inbox.queued.is_empty() {
                subscriber.inbox.join_read();
                taking_part.push(subscriber.demand.clone());
            }
        }
        self.reader = ReaderState::Reading { since: now };
        Some(Order::Read { taking_part, loaded: self.demands() })
    }

    fn finish_read(
        &mut self,
        snapshot: Arc<Snapshot>,
        ended: Option<Arc<Ended>>,
        now: Instant,
        orders: &mut Vec<Order>,
    ) {
        let ReaderState::Reading { since } = self.reader else { return };
        // Each plugin's set has its own age, so requests for different plugins could otherwise
        // take turns at slow reads with no pause.
        let duration = now.saturating_duration_since(since);
        self.reader = if duration > MAX_COLLECTION_AGE / 2 {
            ReaderState::Resting { until: now + duration.min(MAX_COLLECTION_AGE) }
        } else {
            ReaderState::Idle
        };
        let read = Read { snapshot, ended, began: since };
        for plugin in self.plugins.values_mut() {
            plugin.receive(&read);
        }
        for (id, subscriber) in &mut self.subscribers {
            if let Some(collection) = subscriber.inbox.receive(&read) {
                subscriber.room -= 1;
                orders.push(Order::Deliver(*id, collection));
            }
        }
    }
}
