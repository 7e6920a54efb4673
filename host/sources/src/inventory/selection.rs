//! Which workloads are read: those that the operator's filter admits, up to a cap.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use gaugelet_model::snapshot::Filter;

use super::fair::{Claim, fair_order, limit_tenants};
use super::layouts::Kind;
use super::tracked::{Tracked, Visibility};

/// What the plugins' default limits leave room for. A lower cap does not lower the other budgets.
const MIN_WEIGHT_BUDGET: usize = 12_000;
/// New workloads are rate-limited, because each needs new label sets, and a plugin may define only so
/// many in an hour. The rate and the burst are for each unit of the weight budget.
const NEW_WORKLOADS_PER_HOUR: f64 = 4.0;
const NEW_WORKLOADS_BURST: f64 = 2.0;

#[derive(Clone)]
pub struct Selection {
    pub filter: Filter,
    pub cap: usize,
    /// A token bucket: how many more new workloads may be read, as of `refilled_at`.
    tokens: f64,
    refilled_at: Instant,
    left_out: Arc<LeftOut>,
}

/// How many cgroups the last collection left out, by reason.
#[derive(Default)]
struct LeftOut {
    filter: AtomicUsize,
    cap: AtomicUsize,
    /// The cgroups that the walk did not reach. They count as over the cap.
    unvisited: AtomicUsize,
    path: AtomicUsize,
}

/// What may still be admitted.
#[derive(Clone, Copy)]
struct Capacity {
    workloads: usize,
    weight: usize,
}

impl Selection {
    pub fn new(filter: Filter, cap: usize) -> Selection {
        Selection {
            filter,
            cap,
            tokens: f64::INFINITY,
            refilled_at: Instant::now(),
            left_out: Arc::default(),
        }
    }

    /// Each reason for leaving cgroups out, with its count.
    pub fn left_out(&self) -> [(&'static str, usize); 3] {
        let count = |counter: &AtomicUsize| counter.load(Ordering::Relaxed);
        let LeftOut { filter, cap, unvisited, path } = &*self.left_out;
        [("filter", count(filter)), ("cap", count(cap) + count(unvisited)), ("path", count(path))]
    }

    /// The most that the workloads' weights may add up to.
    pub fn weight_budget(&self) -> usize {
        self.cap.max(MIN_WEIGHT_BUDGET)
    }

    /// Whether a cgroup that is not known yet might turn out to be hidden.
    pub(super) fn may_hide(&self) -> bool {
        self.filter != Filter::default() || self.left_out().iter().any(|(_, count)| *count > 0)
    }

    /// Counts the cgroups that never became workloads.
    pub(super) fn count_undiscovered(&self, unvisited: usize, out_of_bounds: usize) {
        self.left_out.unvisited.store(unvisited, Ordering::Relaxed);
        self.left_out.path.store(out_of_bounds, Ordering::Relaxed);
    }

    /// For each workload, whether it is read. The root always is, since it stands for the host.
    pub(super) fn choose(&mut self, all: &[Tracked]) -> Vec<bool> {
        let has_filter = self.filter != Filter::default();
        let mut claims = Vec::with_capacity(all.len());
        for (index, tracked) in all.iter().enumerate() {
            if !has_filter || tracked.is_root() || self.filter.admits(tracked.workload()) {
                claims.push(Claim { tracked, index, cost: tracked.weight() });
            }
        }
        let wanted_count = claims.len();
        let admitted = self.admit(claims, 0);
        let excess = wanted_count - admitted.len();
        self.left_out.filter.store(all.len() - wanted_count, Ordering::Relaxed);
        if self.left_out.cap.swap(excess, Ordering::Relaxed) == 0 && excess > 0 {
            tracing::warn!(
                "{excess} cgroups are over max_workloads ({}) or their share of it, and are not read; the subtrees that hold the most give way",
                self.cap
            );
        }
        let mut is_admitted = vec![false; all.len()];
        for claim in admitted {
            is_admitted[claim.index] = true;
        }
        is_admitted
    }

    /// For each workload that has `ended` without being shown, whether it is reported. It must pass the filter,
    /// and earn a place beside the `live` ones, though it takes none from them. Also returns how many found no place.
    pub(super) fn choose_ended(
        &mut self,
        live: &[Tracked],
        ended: &[Tracked],
    ) -> (Vec<bool>, usize) {
        let mut claims = Vec::new();
        for (index, tracked) in ended.iter().chain(live).enumerate() {
            if index >= ended.len() || self.filter.admits(tracked.workload()) {
                claims.push(Claim { tracked, index, cost: tracked.weight() });
            }
        }
        let wanted_count = claims.len() - live.len();
        // A storm of short cgroups leaves half of the tokens to live ones.
        let spared_tokens = (self.weight_budget() as f64 * NEW_WORKLOADS_BURST / 2.0) as usize;
        let mut is_admitted = vec![false; ended.len()];
        let mut excess = wanted_count;
        for claim in
            self.admit(claims, spared_tokens).iter().filter(|claim| claim.index < ended.len())
        {
            is_admitted[claim.index] = true;
            excess -= 1;
        }
        (is_admitted, excess)
    }

    /// Applies each tenant's limit, the rate of new workloads, and then the cap.
    fn admit<'a>(&mut self, claims: Vec<Claim<'a>>, spared_tokens: usize) -> Vec<Claim<'a>> {
        let needs_token = |claim: &Claim<'_>| {
            claim.tracked.visibility != Visibility::Shown && !is_verified(claim.tracked)
        };
        let mut claims = limit_tenants(claims, self.weight_budget());
        let mut new: Vec<_> = claims.extract_if(.., |claim| needs_token(claim)).collect();
        let tokens = self.refill_tokens().saturating_sub(spared_tokens);
        if new.len() > tokens {
            new = fair_order(new);
            new.truncate(tokens);
        }
        claims.append(&mut new);
        let capacity = Capacity { workloads: self.cap, weight: self.weight_budget() };
        let admitted = share_out(claims, capacity);
        self.tokens -= admitted.iter().filter(|claim| needs_token(claim)).count() as f64;
        admitted
    }

    fn refill_tokens(&mut self) -> usize {
        let budget = self.weight_budget() as f64;
        let hours = self.refilled_at.elapsed().as_secs_f64() / 3600.0;
        self.refilled_at = Instant::now();
        self.tokens += hours * budget * NEW_WORKLOADS_PER_HOUR;
        self.tokens = self.tokens.min(budget * NEW_WORKLOADS_BURST);
        self.tokens as usize
    }
}

/// Admits claims in four rounds, each in fair order. The middle rounds get only a part of what is
/// left, so that no one class of workload can take it all.
fn share_out(mut waiting: Vec<Claim<'_>>, mut left: Capacity) -> Vec<Claim<'_>> {
    let weight: usize = waiting.iter().map(|claim| claim.cost).sum();
    if waiting.len() <= left.workloads && weight <= left.weight {
        return waiting;
    }
    let mut admitted = Vec::new();
    let mut round = |takes_part: fn(&Tracked) -> bool, part_of: fn(Capacity) -> Capacity| {
        let mut part = part_of(left);
        let claims = waiting.extract_if(.., |claim| takes_part(claim.tracked)).collect();
        for claim in fair_order(claims) {
            if part.workloads > 0 && part.weight >= claim.cost {
                part.take(claim.cost);
                left.take(claim.cost);
                admitted.push(claim);
            } else {
                waiting.push(claim);
            }
        }
    };
    round(Tracked::is_root, |left| left);
    round(is_verified, |left| Capacity { weight: left.weight / 4 * 3, ..left });
    round(is_managed, |left| Capacity {
        workloads: left.workloads.div_ceil(2),
        weight: left.weight / 2,
    });
    round(|_| true, |left| left);
    admitted
}

impl Capacity {
    fn take(&mut self, weight: usize) {
        self.workloads -= 1;
        self.weight -= weight;
    }
}

fn is_verified(tracked: &Tracked) -> bool {
    tracked.description().is_verified()
}

/// Whether this is a container or a job by its path, where no tenant could have made it.
fn is_managed(tracked: &Tracked) -> bool {
    matches!(tracked.kind(), Kind::Container | Kind::Job)
        && !tracked.description().recognised.enclosure.may_be_a_tenants()
}
