//! Sharing a budget fairly among subtrees, so that a subtree with very many cgroups pushes out only its own.

use std::collections::HashMap;

use super::layouts::Kind;
use super::tracked::Tracked;

/// The cgroups inside one container or unit get at most `1 / TENANT_PARTS` of a budget, even if
/// there is room, because a large scrape is slow for everybody.
const TENANT_PARTS: usize = 4;

/// One workload's request for a part of some budget.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    pub tracked: &'a Tracked,
    /// Where the caller keeps the workload.
    pub index: usize,
    pub cost: usize,
}

/// Drops what each tenant claims beyond its part of `budget`. Workloads that a runtime describes are exempt.
pub fn limit_tenants(claims: Vec<Claim<'_>>, budget: usize) -> Vec<Claim<'_>> {
    let part = budget / TENANT_PARTS;
    let mut kept = Vec::new();
    let mut tenants = HashMap::<&str, Vec<Claim<'_>>>::new();
    for claim in claims {
        match claim.tracked.description().tenant() {
            Some(tenant) => tenants.entry(tenant).or_default().push(claim),
            None => kept.push(claim),
        }
    }
    kept.extend(tenants.into_values().flat_map(|claims| fit(claims, part)));
    kept
}

/// The claims that `budget` has room for.
pub fn fit(claims: Vec<Claim<'_>>, mut budget: usize) -> Vec<Claim<'_>> {
    if claims.iter().map(|claim| claim.cost).sum::<usize>() <= budget {
        return claims;
    }
    let mut kept = Vec::new();
    for claim in fair_order(claims) {
        if claim.cost <= budget {
            budget -= claim.cost;
            kept.push(claim);
        }
    }
    kept
}

/// Sorts the claims so that, wherever the list is cut, sibling subtrees have had about the same
/// cost or else all that they asked for. Among equals the older is first, so the order is stable.
pub fn fair_order(claims: Vec<Claim<'_>>) -> Vec<Claim<'_>> {
    order_beneath(claims, 0)
}

/// All the paths have their first `shared_bytes` in common.
fn order_beneath(claims: Vec<Claim<'_>>, shared_bytes: usize) -> Vec<Claim<'_>> {
    if claims.len() < 2 {
        return claims;
    }
    let mut turns = Vec::with_capacity(claims.len());
    let mut subtrees = HashMap::<&str, Vec<Claim<'_>>>::new();
    for claim in claims {
        let rest = claim.tracked.path().get(shared_bytes + 1..).unwrap_or_default();
        match rest.split('/').next().filter(|child| !child.is_empty()) {
            Some(child) => subtrees.entry(child).or_default().push(claim),
            // A container or a unit goes before its subgroups. A plain cgroup competes with them.
            None if claim.tracked.kind() != Kind::Cgroup => turns.push((0, claim)),
            None => turns.push((claim.cost, claim)),
        }
    }
    for (child, claims) in subtrees {
        let mut spent = 0;
        for claim in order_beneath(claims, shared_bytes + 1 + child.len()) {
            spent += claim.cost;
            turns.push((spent, claim));
        }
    }
    turns.sort_by_cached_key(|(spent, claim)| (*spent, claim.tracked.kind(), claim.tracked.id()));
    turns.into_iter().map(|(_, claim)| claim).collect()
}
