//! A map that forgets old entries, for what is needed only shortly after a container has gone.

use std::collections::HashMap;
use std::time::{Duration, Instant};

/// An entry lasts at least this long, unless a flood of others pushes it out.
const GENERATION_LIFETIME: Duration = Duration::from_secs(120);
const MAX_GENERATION_BYTES: usize = 8 << 20;
/// Covers an entry's key and its place in the map.
const ENTRY_OVERHEAD_BYTES: usize = 256;

/// Keyed by container id. When the newer generation is full or old, it replaces the older one.
pub struct Recent<T> {
    newer: HashMap<String, T>,
    older: HashMap<String, T>,
    newer_bytes: usize,
    newer_since: Instant,
}

impl<T> Default for Recent<T> {
    fn default() -> Recent<T> {
        Recent {
            newer: HashMap::new(),
            older: HashMap::new(),
            newer_bytes: 0,
            newer_since: Instant::now(),
        }
    }
}

impl<T> Recent<T> {
    pub fn get(&self, id: &str) -> Option<&T> {
        self.newer.get(id).or_else(|| self.older.get(id))
    }

    pub fn remove(&mut self, id: &str) -> Option<T> {
        self.newer.remove(id).or_else(|| self.older.remove(id))
    }

    /// `bytes` is the size of what `value` holds.
    pub fn insert(&mut self, id: &str, value: T, bytes: usize) {
        if self.newer_bytes >= MAX_GENERATION_BYTES
            || self.newer_since.elapsed() >= GENERATION_LIFETIME
        {
            *self = Recent { older: std::mem::take(&mut self.newer), ..Recent::default() };
        }
        self.older.remove(id);
        self.newer.insert(id.to_owned(), value);
        self.newer_bytes += bytes + ENTRY_OVERHEAD_BYTES;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_bounded_and_the_latest_entries_stay() {
        let mut recent = Recent::default();
        for number in 0..1000 {
            recent.insert(&number.to_string(), number, 1 << 20);
        }
        let kept: Vec<_> = (0..1000).filter(|n| recent.get(&n.to_string()).is_some()).collect();
        assert_eq!(kept, (984..1000).collect::<Vec<_>>());
    }
}
