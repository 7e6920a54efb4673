//! Adding the labels that plugins set on workloads to other plugins' series.
//!
//! That happens when a report is made, so it does not matter which of two plugins finished first.

mod labeller;
mod merge;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use gaugelet_model::metrics::MetricSet;
use gaugelet_model::snapshot::{Workload, WorkloadId};
use parking_lot::Mutex;

use self::labeller::{Labeller, Pairs};
use self::merge::{Change, Merger};

#[derive(Default)]
pub struct Labelling(Mutex<State>);

#[derive(Default)]
struct State {
    labellers: BTreeMap<String, Labeller>,
    /// By the plugin whose series get labels.
    mergers: HashMap<String, Merger>,
    /// Rises whenever a series may have to change.
    revision: u64,
    /// The live workloads that a labeller has yet to see, by path. Their series are held back, or
    /// they would change their identity a moment later.
    unseen: HashMap<String, Vec<String>>,
    /// What `unseen` was worked out from: the live workloads, the labellers that were waited for, and the revision.
    unseen_for: (Vec<Arc<Workload>>, Vec<String>, u64),
}

/// A labeller's view of one collection that succeeded.
pub struct Update<'a> {
    pub live: &'a [Arc<Workload>],
    pub ended: Vec<&'a Arc<Workload>>,
    /// False if no label has been set to another value since the last update.
    pub has_changes: bool,
    pub labels_of: &'a dyn Fn(WorkloadId) -> Pairs,
}

impl Labelling {
    /// Sets which plugins are labellers, each with patterns for the plugins whose series get its labels.
    pub fn configure(&self, targets: BTreeMap<String, Vec<String>>, now: Instant) {
        let mut state = self.0.lock();
        state.labellers.retain(|name, _| targets.contains_key(name));
        for (name, targets) in targets {
            state.labellers.entry(name).or_insert_with(|| Labeller::new(now)).targets = targets;
        }
        state.mergers.clear();
        state.revision += 1;
    }

    pub fn update(&self, plugin: &str, update: &Update, now: Instant) {
        let mut state = self.0.lock();
        if state.labellers.get_mut(plugin).is_some_and(|labeller| labeller.update(update, now)) {
            state.revision += 1;
        }
    }

    /// For a plugin that has been removed. One that has only failed keeps its labels.
    pub fn forget(&self, plugin: &str) {
        let mut state = self.0.lock();
        if let Some(labeller) = state.labellers.get_mut(plugin) {
            labeller.clear();
        }
        state.mergers.remove(plugin);
        state.revision += 1;
    }

    pub fn labellers_of(&self, plugin: &str) -> Vec<String> {
        let state = self.0.lock();
        let labellers = state.labellers.iter().filter(|(_, labeller)| labeller.labels(plugin));
        labellers.map(|(name, _)| name.clone()).collect()
    }

    pub fn is_on(&self) -> bool {
        !self.0.lock().labellers.is_empty()
    }

    /// Replaces each set that is to get labels. No series waits for a labeller that is `failing`.
    pub fn apply(
        &self,
        sets: &mut [(String, Arc<MetricSet>)],
        live: &[Arc<Workload>],
        failing: &[String],
        now: Instant,
    ) {
        let mut state = self.0.lock();
        state.find_unseen(live, failing, now);
        let State { labellers, mergers, revision, unseen, .. } = &mut *state;
        for (plugin, set) in sets {
            let own = Vec::from_iter(labellers.iter().filter(|(_, one)| one.labels(plugin)));
            if own.is_empty() {
                continue;
            }
            let change_of = |path: &str| {
                let waiting = unseen.get(path).map_or(&[][..], Vec::as_slice);
                if own.iter().any(|(name, _)| waiting.contains(name)) {
                    return Change::HoldBack;
                }
                Change::Add(own.iter().flat_map(|(_, one)| one.of(path)).cloned().collect())
            };
            let merger = mergers.entry(plugin.clone()).or_default();
            *set = Arc::new(merger.merge(set, *revision, &change_of));
        }
    }
}

impl State {
    fn find_unseen(&mut self, live: &[Arc<Workload>], failing: &[String], now: Instant) {
        let awaited = self.labellers.iter();
        let awaited = awaited.filter(|(name, one)| one.is_awaited(now) && !failing.contains(name));
        let names: Vec<_> = awaited.clone().map(|(name, _)| name.clone()).collect();
        let (known, known_names, revision) = &self.unseen_for;
        if labeller::are_same(known, live) && *known_names == names && *revision == self.revision {
            return;
        }
        let mut unseen = HashMap::<_, Vec<_>>::new();
        for (name, labeller) in awaited {
            for path in live.iter().filter_map(|workload| labeller.unseen_path(workload)) {
                unseen.entry(path.to_owned()).or_default().push(name.clone());
            }
        }
        if unseen != self.unseen {
            self.unseen = unseen;
            self.revision += 1;
        }
        self.unseen_for = (live.to_vec(), names, self.revision);
    }
}
