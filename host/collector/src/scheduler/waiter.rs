//! A request that waits for plugins, and what happens when its time runs out.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gaugelet_model::report::{Request, Wait};
use gaugelet_model::snapshot::TableName;
use gaugelet_sandbox::{Failure, FailureKind};

use super::messages::{Id, Order, Warning};
use super::plugin::ScheduledPlugin;
use super::policy::{Policy, STALLING_TIMEOUT};

pub struct Waiter {
    since: Instant,
    wait: Wait,
    /// The plugins that are not ready yet, each with the limit on the wait for it.
    awaited: BTreeMap<Id, Option<Limit>>,
    /// The plugins that were not ready within the request's timeout.
    pub late: Vec<Id>,
}

#[derive(Clone, Copy)]
struct Limit {
    kind: LimitKind,
    after: Duration,
}

#[derive(Clone, Copy)]
enum LimitKind {
    /// The request deadline. The plugin's series are withdrawn, for every client.
    Deadline,
    /// The request's own timeout. Other clients may have more time, so nothing is withdrawn.
    Timeout,
    /// The short wait for a stalling plugin, whose failure has been counted already.
    Stalling,
}

impl Waiter {
    pub fn new<'a>(
        request: &Request,
        plugins: impl Iterator<Item = (&'a Id, &'a ScheduledPlugin)>,
        policy: Policy,
        now: Instant,
    ) -> Waiter {
        let awaited = plugins
            .filter(|(_, plugin)| {
                request.wait == Wait::All || !plugin.triggers_for(request).is_empty()
            })
            .map(|(id, plugin)| (*id, shortest_limit(request, plugin, policy)))
            .collect();
        Waiter { since: now, wait: request.wait, awaited, late: Vec::new() }
    }

    /// Stops waiting for the plugins that are ready or gone. Returns true when none is left.
    pub fn update(&mut self, plugins: &BTreeMap<Id, ScheduledPlugin>) -> bool {
        self.awaited.retain(|id, _| {
            plugins.get(id).is_some_and(|plugin| match self.wait {
                Wait::Read => !plugin.inbox.unread().is_empty(),
                Wait::Triggered => plugin.is_busy_with_readings(),
                Wait::All => plugin.is_busy(),
            })
        });
        self.awaited.is_empty()
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        let shortest = self.awaited.values().flatten().map(|limit| limit.after).min()?;
        self.since.checked_add(shortest)
    }

    /// Gives up on the plugins whose limit has passed.
    pub fn expire(
        &mut self,
        plugins: &mut BTreeMap<Id, ScheduledPlugin>,
        now_reading: Option<&TableName>,
        now: Instant,
        orders: &mut Vec<Order>,
    ) {
        let waited = now.saturating_duration_since(self.since);
        let expired = self
            .awaited
            .extract_if(.., |_, limit| limit.is_some_and(|limit| limit.after <= waited));
        for (id, limit) in expired {
            let (Some(plugin), Some(limit)) = (plugins.get_mut(&id), limit) else { continue };
            let failure = lateness(limit.after, now_reading);
            let is_news = match limit.kind {
                LimitKind::Deadline => plugin.mark_late(failure.clone()),
                LimitKind::Timeout => {
                    let is_repeat = plugin.results.last_failed_with(FailureKind::Late);
                    plugin.results.count(failure.clone());
                    self.late.push(id);
                    !is_repeat
                }
                LimitKind::Stalling => false,
            };
            if is_news {
                orders.push(Order::Warn(id, Warning::Late(failure)));
            }
        }
    }
}

fn shortest_limit(request: &Request, plugin: &ScheduledPlugin, policy: Policy) -> Option<Limit> {
    let host_limit = policy.request_deadline.map(|deadline| {
        if plugin.results.is_stalling() {
            Limit { kind: LimitKind::Stalling, after: deadline.min(STALLING_TIMEOUT) }
        } else {
            Limit { kind: LimitKind::Deadline, after: deadline }
        }
    });
    let own_limit = request.timeout.map(|after| Limit { kind: LimitKind::Timeout, after });
    host_limit.into_iter().chain(own_limit).min_by_key(|limit| limit.after)
}

fn lateness(waited: Duration, now_reading: Option<&TableName>) -> Failure {
    let mut message = format!("its collection was not ready within {waited:?}");
    if let Some(table) = now_reading {
        message += &format!("; reading `{table}` is stuck or slow");
    }
    FailureKind::Late.because(message)
}
