//! Which workloads are read: those that the operator's filter admits, up to a cap.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use super::fair::{Claim, fair_order, limit_tenants};
use super::layouts::Kind;
use super::tracked::Tracked;
use gaugelet_model::snapshot::Filter;

/// What the plugins' default limits leave room for. A lower cap does not lower the other budgets.
const MIN_PLACES: usize = 12_000;
/// Each new workload is new label sets, of which a plugin may define only so many in an hour.
const NEWCOMERS_PER_PLACE_AN_HOUR: f64 = 4.0;
const NEWCOMERS_PER_PLACE_AT_ONCE: f64 = 2.0;

#[derive(Clone)]
pub struct Selection {
    pub filter: Filter,
    pub cap: usize,
    /// How many more new workloads may be read, as of `refilled_at`.
    newcomers: f64,
    refilled_at: Instant,
    left_out: Arc<LeftOut>,
}

/// How many cgroups the last collection left out, by reason.
#[derive(Default)]
struct LeftOut {
    filter: AtomicUsize,
    cap: AtomicUsize,
    /// Those that the walk did not reach. They count as over the cap.
    unvisited: AtomicUsize,
    path: AtomicUsize,
}

/// What may still be admitted.
#[derive(Clone, Copy)]
struct Room {
    workloads: usize,
    places: usize,
}

impl Selection {
    pub fn new(filter: Filter, cap: usize) -> Selection {
        Selection {
            filter,
            cap,
            newcomers: f64::INFINITY,
            refilled_at: Instant::now(),
            left_out: Arc::default(),
        }
    }

    pub fn left_out(&self) -> [(&'static str, usize); 3] {
        let count = |counter: &AtomicUsize| counter.load(Ordering::Relaxed);
        let LeftOut { filter, cap, unvisited, path } = &*self.left_out;
        [("filter", count(filter)), ("cap", count(cap) + count(unvisited)), ("path", count(path))]
    }

    /// The budget that the workloads' [`places`](Tracked::places) are counted against.
    pub fn places(&self) -> usize {
        self.cap.max(MIN_PLACES)
    }

    /// Whether a cgroup that is not known yet may be one to hide.
    pub(super) fn may_hide(&self) -> bool {
        self.filter != Filter::default() || self.left_out().iter().any(|(_, count)| *count > 0)
    }

    /// Counts the cgroups that never became workloads.
    pub(super) fn count_undiscovered(&self, unvisited: usize, out_of_bounds: usize) {
        self.left_out.unvisited.store(unvisited, Ordering::Relaxed);
        self.left_out.path.store(out_of_bounds, Ordering::Relaxed);
    }

    /// Sets each one's `is_hidden`. The root always stays, for it stands for the host.
    pub(super) fn apply(&mut self, all: &mut [Tracked], was_shown: &[bool]) {
        let is_filtered = self.filter != Filter::default();
        for tracked in all.iter_mut() {
            tracked.is_hidden =
                is_filtered && !tracked.is_root() && !self.filter.admits(&tracked.publish());
        }
        let wanted = all.iter().enumerate().filter(|(_, tracked)| !tracked.is_hidden);
        let claims: Vec<_> = wanted
            .map(|(index, tracked)| Claim { tracked, index, cost: tracked.places() })
            .collect();
        let wanted_count = claims.len();
        let admitted = self.admit(claims, was_shown);
        let excess = wanted_count - admitted.len();
        self.left_out.filter.store(all.len() - wanted_count, Ordering::Relaxed);
        if self.left_out.cap.swap(excess, Ordering::Relaxed) == 0 && excess > 0 {
            tracing::warn!(
                "{excess} cgroups are over max_workloads ({}) or their share of it, and are not read; the subtrees that hold the most give way",
                self.cap
            );
        }
        if excess > 0 {
            all.iter_mut().for_each(|tracked| tracked.is_hidden = true);
            admitted.into_iter().for_each(|index| all[index].is_hidden = false);
        }
    }

    /// The indexes of those to read.
    fn admit(&mut self, claims: Vec<Claim<'_>>, was_shown: &[bool]) -> Vec<usize> {
        let is_newcomer =
            |claim: &Claim<'_>| !was_shown[claim.index] && !claim.tracked.is_vouched();
        let (mut newcomers, mut claims): (Vec<_>, Vec<_>) =
            limit_tenants(claims, self.places()).into_iter().partition(is_newcomer);
        let allowed = self.refill();
        if newcomers.len() > allowed {
            newcomers = fair_order(newcomers);
            newcomers.truncate(allowed);
        }
        claims.append(&mut newcomers);
        let admitted = share_out(claims, Room { workloads: self.cap, places: self.places() });
        self.newcomers -= admitted.iter().filter(|claim| is_newcomer(claim)).count() as f64;
        admitted.into_iter().map(|claim| claim.index).collect()
    }

    fn refill(&mut self) -> usize {
        let places = self.places() as f64;
        let hours = self.refilled_at.elapsed().as_secs_f64() / 3600.0;
        self.refilled_at = Instant::now();
        self.newcomers += hours * places * NEWCOMERS_PER_PLACE_AN_HOUR;
        self.newcomers = self.newcomers.min(places * NEWCOMERS_PER_PLACE_AT_ONCE);
        self.newcomers as usize
    }
}

/// Rounds, each in fair order. The early ones leave room, so that no crowd can take it all.
fn share_out(mut waiting: Vec<Claim<'_>>, mut room: Room) -> Vec<Claim<'_>> {
    let places: usize = waiting.iter().map(|claim| claim.cost).sum();
    if waiting.len() <= room.workloads && places <= room.places {
        return waiting;
    }
    let mut admitted = Vec::new();
    let mut round = |takes_part: fn(&Tracked) -> bool, part_of: fn(Room) -> Room| {
        let mut part = part_of(room);
        let claims = waiting.extract_if(.., |claim| takes_part(claim.tracked)).collect();
        for claim in fair_order(claims) {
            if part.workloads > 0 && part.places >= claim.cost {
                part.take(claim.cost);
                room.take(claim.cost);
                admitted.push(claim);
            } else {
                waiting.push(claim);
            }
        }
    };
    round(Tracked::is_root, |room| room);
    round(Tracked::is_vouched, |room| Room { places: room.places / 4 * 3, ..room });
    round(is_managed, |room| Room {
        workloads: room.workloads.div_ceil(2),
        places: room.places / 2,
    });
    round(|_| true, |room| room);
    admitted
}

impl Room {
    fn take(&mut self, places: usize) {
        self.workloads -= 1;
        self.places -= places;
    }
}

/// A container or a job that is known by its path alone, in a place that is not a tenant's.
fn is_managed(tracked: &Tracked) -> bool {
    tracked.kind() <= Kind::Job && !tracked.recognised.enclosure.may_be_a_tenants()
}
