//! Bounding the series that are kept after their workloads have ended.

use std::collections::BTreeMap;

/// Keeps the `max` entries of the highest rank, and every entry that has no rank.
pub fn keep_highest<K: Ord + Clone, V, R: Ord>(
    entries: &mut BTreeMap<K, V>,
    max: usize,
    rank: impl Fn(&V) -> Option<R>,
) {
    if entries.len() <= max {
        return;
    }
    let mut ranked: Vec<_> =
        entries.iter().filter_map(|(key, value)| Some((rank(value)?, key))).collect();
    let Some(excess) = ranked.len().checked_sub(max).filter(|excess| *excess > 0) else { return };
    ranked.select_nth_unstable(excess - 1);
    let lowest: Vec<K> = ranked[..excess].iter().map(|(_, key)| (*key).clone()).collect();
    for key in lowest {
        entries.remove(&key);
    }
}
