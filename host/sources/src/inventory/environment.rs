//! Granted environment keys of the processes in cgroups that no runtime describes.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::bounds::ATTRIBUTE_BYTES_PER_PLACE;
use crate::runtimes::{Attribute, attribute_bytes, bound_attributes};
use gaugelet_model::health::Health;
use gaugelet_util::text::matches;

/// Of one process.
const MAX_ENVIRON_BYTES: usize = 512 << 10;
/// What large environments may add in one collection. The cap weighs them only in the next.
const MAX_BATCH_BYTES: usize = 4 << 20;

/// What the reads of one collection share.
pub struct Batch {
    proc: PathBuf,
    patterns: Arc<BTreeSet<String>>,
    room: AtomicUsize,
    health: Health,
}

impl Batch {
    pub fn new(proc: PathBuf, patterns: Arc<BTreeSet<String>>, health: Health) -> Batch {
        Batch { proc, patterns, room: AtomicUsize::new(MAX_BATCH_BYTES), health }
    }

    /// The keys of these processes, without the `known` ones. Nothing comes from a process that is
    /// gone or that we may not inspect. What the batch has no room for comes at a later look.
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
        let take = |room: usize| room.checked_sub(bytes);
        let fits = bytes + known.bytes() <= ATTRIBUTE_BYTES_PER_PLACE
            || self.room.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok();
        if fits { attributes } else { Vec::new() }
    }

    fn environ_of(&self, pid: u32) -> String {
        let mut bytes = Vec::new();
        let file = File::open(self.proc.join(format!("{pid}/environ")));
        if file
            .and_then(|file| file.take(MAX_ENVIRON_BYTES as u64).read_to_end(&mut bytes))
            .is_err()
        {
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

/// A key keeps the first value seen, so that labels hold still while processes come and go.
#[derive(Clone, Default)]
pub struct Environment(Arc<[Attribute]>);

impl Environment {
    pub fn attributes(&self) -> &[Attribute] {
        &self.0
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(attribute_bytes).sum()
    }

    /// Adds the keys that are new, and says whether that changed anything.
    pub fn learn(&mut self, mut attributes: Vec<Attribute>, health: &Health) -> bool {
        attributes.retain(|(name, _)| self.0.iter().all(|(known, _)| known != name));
        if attributes.is_empty() {
            return false;
        }
        attributes.splice(..0, self.0.iter().cloned());
        health.count_cut(bound_attributes(&mut attributes) as u64);
        let has_changed = *self.0 != *attributes;
        self.0 = attributes.into();
        has_changed
    }
}
