//! Ending the workloads whose cgroups have gone.
//!
//! A runtime tells of a container's exit a moment after its cgroup has gone, so an ending may be held.
//! A workload that plugins know stays live meanwhile, and one that they do not know stays hidden.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use gaugelet_model::snapshot::{TableName, Workload, WorkloadId, unix_nanos};

use super::description::{EndDetails, NetworkRole};
use super::outcomes::{Outcome, Outcomes};
use super::state::Inventory;
use super::tracked::{Tracked, Visibility};
use super::watcher::{Content, End, FinalText};
use crate::runtimes::{EndedCgroup, Runtimes};

/// How long an ending is held once its container runs again. The new run is hidden meanwhile.
const RESTART_TIMEOUT: Duration = Duration::from_secs(3);

/// A workload that has ended, with what was read of it when it emptied.
pub struct Ending {
    pub workload: Arc<Workload>,
    pub end: End,
}

pub struct Endings {
    pub outcomes: Outcomes,
    pub may_hold: bool,
}

impl Ending {
    pub fn unread(workload: Arc<Workload>) -> Ending {
        Ending { workload, end: End::default() }
    }

    pub fn text_of(&self, table: &TableName) -> Option<&FinalText> {
        self.end.texts.iter().find(|text| text.table == *table).map(Arc::as_ref)
    }

    /// Whether a reading from this monotonic time is final.
    pub fn is_final_at(&self, read_at: u64) -> bool {
        self.end
            .empty_since
            .zip(self.end.removed_at)
            .is_some_and(|(from, to)| (from..=to).contains(&read_at))
    }
}

impl Endings {
    pub fn new() -> Endings {
        Endings { outcomes: Outcomes::default(), may_hold: true }
    }

    /// Describes the end of each workload that has gone, unless there is more to wait for.
    pub fn complete(&self, inventory: &mut Inventory, runtimes: &Runtimes) {
        if !inventory.workloads.iter().any(Tracked::is_gone) {
            return;
        }
        let newest: HashMap<String, WorkloadId> = inventory
            .workloads
            .iter()
            .map(|tracked| (identity(tracked).to_owned(), tracked.id()))
            .collect();
        for tracked in &mut inventory.workloads {
            let Some(gone_at) = tracked.gone_at else { continue };
            let end = end_of(tracked);
            let ended_at = end.ended_at.unwrap_or(gone_at);
            let ended = tracked.container_id().map(|container_id| {
                runtimes.describe_ended(EndedCgroup {
                    container_id,
                    first_seen: tracked.first_seen,
                    ended_at,
                    had_oom_kill: end.had_oom_kill,
                    container: tracked.description().container.as_ref(),
                })
            });
            let is_restarted = newest[identity(tracked)] != tracked.id();
            let is_recent = Duration::from_nanos(unix_nanos().abs_diff(ended_at)) < RESTART_TIMEOUT;
            // Only the watcher can ask for another collection.
            let may_hold = self.may_hold
                && !tracked.lives.is_empty()
                && (!is_restarted || (ended.is_some() && is_recent));
            let is_held = may_hold
                && (tracked.lives.iter().any(|life| life.is_being_read())
                    || ended.as_ref().is_some_and(|ended| ended.awaited_until.is_some()));
            if is_held && tracked.visibility == Visibility::Shown {
                continue;
            }
            if let Some(container) = ended.and_then(|ended| ended.container) {
                tracked.edit().container = Some(container);
            }
            if !is_held {
                let End { is_complete, was_oom_killed, .. } = end;
                tracked.edit().end =
                    Some(EndDetails { at: ended_at, is_final: is_complete, was_oom_killed });
                tracked.last_end = end;
                settle_network(tracked);
            }
        }
    }

    /// The endings that plugins get: those of the workloads that they know, and of the others that the selection admits.
    pub fn select(&self, inventory: &mut Inventory, mut gone: Vec<Tracked>) -> Vec<Ending> {
        gone.retain(|tracked| tracked.visibility != Visibility::Withdrawn);
        let unseen: Vec<_> =
            gone.extract_if(.., |tracked| tracked.visibility != Visibility::Shown).collect();
        if !unseen.is_empty() {
            let (admitted, excess) =
                inventory.selection.choose_ended(&inventory.workloads, &unseen);
            self.outcomes.count(Outcome::Dropped, excess as u64);
            gone.extend(
                unseen
                    .into_iter()
                    .zip(admitted)
                    .filter_map(|(tracked, admitted)| admitted.then_some(tracked)),
            );
        }
        let ending = |tracked: Tracked| {
            self.outcomes.count(
                if tracked.last_end.is_complete { Outcome::Final } else { Outcome::NotFinal },
                1,
            );
            Ending { workload: tracked.workload().clone(), end: tracked.last_end }
        };
        gone.into_iter().map(ending).collect()
    }
}

/// Takes out the workloads whose endings are complete.
pub fn take_complete(inventory: &mut Inventory) -> Vec<Tracked> {
    inventory.workloads.extract_if(.., |tracked| tracked.description().end.is_some()).collect()
}

/// What a workload has in common with its restart.
fn identity(tracked: &Tracked) -> &str {
    tracked.container_id().unwrap_or(tracked.path())
}

fn end_of(tracked: &Tracked) -> End {
    let mut end =
        tracked.lives.iter().map(|life| life.end()).reduce(End::merged_with).unwrap_or_default();
    for other in &tracked.members.elsewhere {
        let has_own = tracked.lives.iter().any(|life| life.directory_in(other.hierarchy).is_some());
        if !has_own {
            // In this hierarchy its processes were in a cgroup that was not watched for it.
            end.is_complete = false;
        } else if !other.shared {
            // Its own cgroup there was not the one that was read. A shared one is only where the runtime began it.
            return End {
                ended_at: end.ended_at,
                had_oom_kill: end.had_oom_kill,
                ..End::default()
            };
        }
    }
    end
}

/// A namespace's counters go under its owner alone. If no collection chose one, that is the cgroup that was there first.
fn settle_network(tracked: &mut Tracked) {
    let is_first = tracked.last_end.texts.iter().find_map(|text| match text.content {
        Content::Interfaces { is_first, .. } => Some(is_first),
        _ => None,
    });
    let Some(is_first) = is_first else { return };
    let is_owner = match tracked.last_network {
        NetworkRole { owner: Some(owner), is_hosts: false } => owner == tracked.id(),
        _ => {
            is_first
                && tracked.container_id().is_some()
                && !tracked.container().is_some_and(|container| container.joins_a_network)
        }
    };
    if is_owner {
        tracked.edit().network = NetworkRole { owner: Some(tracked.id()), is_hosts: false };
    } else {
        tracked.last_end.texts.retain(|text| !matches!(text.content, Content::Interfaces { .. }));
    }
}
