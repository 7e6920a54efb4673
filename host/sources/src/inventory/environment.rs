//! Reading the subscribed environment variables of workloads that no runtime describes.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use gaugelet_model::health::Health;
use gaugelet_util::text::matches;

use crate::runtimes::{Attribute, attribute_bytes, bound_attributes};

/// For one process.
const MAX_ENVIRON_BYTES: usize = 512 << 10;
/// An environment up to this size adds about one to a workload's weight, and is always taken.
const SMALL_ENVIRONMENT_BYTES: usize = 2048;
/// What larger environments may add in one collection. The cap weighs them only in the next.
const MAX_BYTES_PER_COLLECTION: usize = 4 << 20;

/// Makes the reads of one collection, which share a budget.
pub struct EnvironmentReader {
    proc: PathBuf,
    patterns: Arc<BTreeSet<String>>,
    bytes_left: AtomicUsize,
    health: Health,
}

impl EnvironmentReader {
    pub fn new(
        proc: &Path,
        patterns: &Arc<BTreeSet<String>>,
        health: &Health,
    ) -> EnvironmentReader {
        EnvironmentReader {
            proc: proc.to_owned(),
            patterns: patterns.clone(),
            bytes_left: AtomicUsize::new(MAX_BYTES_PER_COLLECTION),
            health: health.clone(),
        }
    }

    /// The keys of these processes, without the `known` ones. Nothing comes from a process that is
    /// gone or that we may not inspect. Keys over the budget come at a later inspection.
    pub fn new_keys(&self, pids: &[u32], known: &Environment) -> Vec<Attribute> {
        let mut attributes = Vec::new();
        let mut seen: HashSet<String> = known.0.iter().map(|(name, _)| name.clone()).collect();
        for pid in pids {
            let environ = self.environ_of(*pid);
            for (key, value) in environ.split('\0').filter_map(|entry| entry.split_once('=')) {
                let name = format!("env.{key}");
                if self.patterns.iter().any(|pattern| matches(pattern, &name))
                    && seen.insert(name.clone())
                {
                    attributes.push((name, value.to_owned()));
                }
            }
        }
        self.health.count_cut(bound_attributes(&mut attributes) as u64);
        let bytes: usize = attributes.iter().map(attribute_bytes).sum();
        let take = |bytes_left: usize| bytes_left.checked_sub(bytes);
        let fits = bytes + known.bytes() <= SMALL_ENVIRONMENT_BYTES
            || self.bytes_left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok();
        if fits { attributes } else { Vec::new() }
    }

    fn environ_of(&self, pid: u32) -> String {
        let mut bytes = Vec::new();
        let file = File::open(self.proc.join(format!("{pid}/environ")));
        let read =
            file.and_then(|file| file.take(MAX_ENVIRON_BYTES as u64).read_to_end(&mut bytes));
        if read.is_err() {
            return String::new();
        }
        if bytes.len() == MAX_ENVIRON_BYTES {
            // The last entry may be incomplete.
            bytes.truncate(bytes.iter().rposition(|byte| *byte == 0).unwrap_or_default());
            self.health.count_cut(1);
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// A key keeps the first value seen, so that labels stay the same while processes come and go.
#[derive(Clone, Default)]
pub struct Environment(Arc<[Attribute]>);

impl Environment {
    pub fn attributes(&self) -> &[Attribute] {
        &self.0
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(attribute_bytes).sum()
    }

    /// This environment with the keys of `attributes` that are new, or `None` if that changes nothing.
    pub fn merged(&self, mut attributes: Vec<Attribute>, health: &Health) -> Option<Environment> {
        attributes.retain(|(name, _)| self.get(name).is_none());
        if attributes.is_empty() {
            return None;
        }
        attributes.splice(..0, self.0.iter().cloned());
        health.count_cut(bound_attributes(&mut attributes) as u64);
        if *self.0 == *attributes { None } else { Some(Environment(attributes.into())) }
    }
}
