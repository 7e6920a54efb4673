//! Merging labels into one plugin's series. The results are kept, so a scrape in which no workload
//! has changed only copies the values.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use gaugelet_model::metrics::{LabelSet, MetricSet, SeriesLabels};

use super::labeller::Pairs;

/// What is to happen to the series of a workload.
#[derive(PartialEq)]
pub enum Change {
    Add(Pairs),
    HoldBack,
}

/// Both maps are keyed by the address of an original, which each entry keeps alive.
#[derive(Default)]
pub struct Merger {
    /// Families with the same series as at the last collection have the same list of labels.
    lists: HashMap<usize, MergedList>,
    sets: HashMap<usize, MergedSet>,
}

struct MergedList {
    _original: SeriesLabels,
    revision: u64,
    labels: SeriesLabels,
    /// The indexes of the series that stay, unless all do.
    kept: Option<Vec<usize>>,
}

struct MergedSet {
    original: Arc<LabelSet>,
    /// `None` if the series is of no workload.
    path: Option<String>,
    revision: Option<u64>,
    change: Change,
    /// `None` while that would be the original.
    merged: Option<Arc<LabelSet>>,
}

impl Merger {
    /// `change_of` takes a workload's path, and gives the same for as long as `revision` stays.
    pub fn merge(
        &mut self,
        set: &MetricSet,
        revision: u64,
        change_of: &dyn Fn(&str) -> Change,
    ) -> MetricSet {
        let mut earlier = std::mem::take(&mut self.lists);
        let mut families = Vec::new();
        for samples in &set.families {
            let original = samples.labels();
            let address = Arc::as_ptr(original).addr();
            let known = earlier.remove(&address).filter(|list| list.revision == revision);
            let list = known.unwrap_or_else(|| self.merge_list(original, revision, change_of));
            families.push(samples.relabelled(list.labels.clone(), list.kept.as_deref()));
            self.lists.insert(address, list);
        }
        if !earlier.is_empty() {
            drop(earlier);
            self.sets.retain(|_, set| Arc::strong_count(&set.original) > 1);
        }
        families.retain(|samples| !samples.is_empty());
        MetricSet { families, lines: set.lines.clone() }
    }

    fn merge_list(
        &mut self,
        original: &SeriesLabels,
        revision: u64,
        change_of: &dyn Fn(&str) -> Change,
    ) -> MergedList {
        let mut labels = Vec::with_capacity(original.len());
        let mut kept = Vec::with_capacity(original.len());
        // Two series that differed only in having such a label of their own can become one.
        let mut seen = HashSet::with_capacity(original.len());
        for (index, own) in original.iter().enumerate() {
            let set = self.sets.entry(Arc::as_ptr(own).addr());
            let set = set.or_insert_with(|| MergedSet::new(own));
            if let Some(merged) = set.at(revision, change_of)
                && seen.insert(merged.clone())
            {
                labels.push(merged.clone());
                kept.push(index);
            }
        }
        let kept = (kept.len() < original.len()).then_some(kept);
        MergedList { _original: original.clone(), revision, labels: Arc::new(labels), kept }
    }
}

impl MergedSet {
    fn new(original: &Arc<LabelSet>) -> MergedSet {
        MergedSet {
            original: original.clone(),
            path: original.workload_path(),
            revision: None,
            change: Change::Add(Vec::new()),
            merged: None,
        }
    }

    /// `None` if the series is held back.
    fn at(&mut self, revision: u64, change_of: &dyn Fn(&str) -> Change) -> Option<&Arc<LabelSet>> {
        if self.revision.replace(revision) != Some(revision)
            && let Some(change) = self.path.as_deref().map(change_of)
            && change != self.change
        {
            self.merged = match &change {
                Change::Add(added) if !added.is_empty() => Some(with(&self.original, added)),
                _ => None,
            };
            self.change = change;
        }
        (self.change != Change::HoldBack).then(|| self.merged.as_ref().unwrap_or(&self.original))
    }
}

/// A series' own label wins.
fn with(own: &LabelSet, added: &Pairs) -> Arc<LabelSet> {
    let mut pairs: Vec<(&str, String)> = own.pairs().collect();
    for (name, value) in added {
        if pairs.iter().all(|(taken, _)| taken != name) {
            pairs.push((name, value.clone()));
        }
    }
    Arc::new(LabelSet::new(&pairs).expect("each name was checked when it was declared"))
}
