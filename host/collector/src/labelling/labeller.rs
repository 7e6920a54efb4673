//! The labels that one plugin has published, by cgroup path.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gaugelet_model::snapshot::Workload;
use gaugelet_util::text::matches;
use indexmap::IndexMap;

use super::Update;

/// A new workload's series wait for a labeller only if it has collected within this time.
pub const MAX_WAIT: Duration = Duration::from_secs(30);
/// Some series outlive their workload, so the labels of this many ended ones are kept.
const MAX_ENDED: usize = 10_000;

pub type Pairs = Vec<(String, String)>;

pub struct Labeller {
    /// Patterns for the plugins whose series get the labels.
    pub targets: Vec<String>,
    /// The live workloads of its last collection.
    workloads: Vec<Arc<Workload>>,
    live: HashMap<String, Seen>,
    /// Oldest first.
    ended: IndexMap<String, Seen>,
    /// `None` once the plugin has been removed.
    updated_at: Option<Instant>,
}

#[derive(PartialEq)]
struct Seen {
    /// A container that its runtime had not yet described counts as unseen.
    container_name: Option<String>,
    labels: Pairs,
}

impl Labeller {
    /// It is waited for from `now` on, since it may load later than the plugins that it labels.
    pub fn new(now: Instant) -> Labeller {
        Labeller {
            targets: Vec::new(),
            workloads: Vec::new(),
            live: HashMap::new(),
            ended: IndexMap::new(),
            updated_at: Some(now),
        }
    }

    pub fn labels(&self, plugin: &str) -> bool {
        self.targets.iter().any(|pattern| matches(pattern, plugin))
    }

    pub fn of(&self, path: &str) -> &[(String, String)] {
        self.seen(path).map_or(&[], |seen| &seen.labels)
    }

    pub fn is_awaited(&self, now: Instant) -> bool {
        self.updated_at.is_some_and(|then| now.saturating_duration_since(then) < MAX_WAIT)
    }

    /// The workload's path, unless the plugin has had its say on it.
    pub fn unseen_path<'a>(&self, workload: &'a Workload) -> Option<&'a str> {
        let path = workload.attribute("path")?;
        let name = workload.attribute("container.name");
        let is_seen = |seen: &Seen| name.is_none() || seen.container_name.as_deref() == name;
        (!self.seen(path).is_some_and(is_seen)).then_some(path)
    }

    /// Returns whether anything has changed.
    pub fn update(&mut self, update: &Update, now: Instant) -> bool {
        self.updated_at = Some(now);
        if !update.has_changes && update.ended.is_empty() && are_same(&self.workloads, update.live)
        {
            return false;
        }
        let entry_of = |workload: &Arc<Workload>| {
            let container_name = workload.attribute("container.name").map(str::to_owned);
            let seen = Seen { container_name, labels: (update.labels_of)(workload.id) };
            Some((workload.attribute("path")?.to_owned(), seen))
        };
        let live: HashMap<_, _> = update.live.iter().filter_map(entry_of).collect();
        let before = std::mem::replace(&mut self.live, live);
        let has_changed = before != self.live || !update.ended.is_empty();
        self.workloads = update.live.to_vec();

        let gone = before.into_iter().chain(update.ended.iter().copied().filter_map(entry_of));
        for (path, seen) in gone {
            if !self.live.contains_key(&path) && !seen.labels.is_empty() {
                self.ended.insert(path, seen);
            }
        }
        self.ended.drain(..self.ended.len().saturating_sub(MAX_ENDED));
        has_changed
    }

    pub fn clear(&mut self) {
        self.workloads.clear();
        self.live.clear();
        self.ended.clear();
        self.updated_at = None;
    }

    fn seen(&self, path: &str) -> Option<&Seen> {
        self.live.get(path).or_else(|| self.ended.get(path))
    }
}

/// A workload is replaced whenever an attribute changes, so its address tells.
pub fn are_same(these: &[Arc<Workload>], those: &[Arc<Workload>]) -> bool {
    these.iter().map(Arc::as_ptr).eq(those.iter().map(Arc::as_ptr))
}
