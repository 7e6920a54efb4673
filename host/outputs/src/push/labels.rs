//! The labels that are added to what is pushed.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::families;
use gaugelet_collector::Report;
use gaugelet_model::metrics::{LabelSet, MetricSet, Samples};

/// One with an empty value is not added.
pub struct ExtraLabels(BTreeMap<String, String>);

impl ExtraLabels {
    pub fn new(mut labels: BTreeMap<String, String>) -> ExtraLabels {
        labels.retain(|_, value| !value.is_empty());
        ExtraLabels(labels)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn text_bytes(&self) -> usize {
        self.0.iter().map(|(name, value)| name.len() + value.len()).sum()
    }

    /// As in a scrape, a series' own label gives way and gets `exported_` before its name. So no plugin
    /// can write another machine's series.
    pub fn added_to(&self, own: &LabelSet) -> BTreeMap<String, String> {
        let (clashing, clear): (Vec<_>, Vec<_>) = own
            .pairs()
            .map(|(name, value)| (name.to_owned(), value))
            .partition(|(name, _)| self.0.contains_key(name));
        let mut all = self.0.clone();
        all.extend(clear);
        for (mut name, value) in clashing {
            while all.contains_key(&name) {
                name.insert_str(0, "exported_");
            }
            all.insert(name, value);
        }
        all
    }

    pub fn added_to_all(&self, report: &Report) -> Report {
        let relabel = |own: &Samples| {
            let mut samples = Samples::new(own.family.clone());
            for (labels, values) in own.iter() {
                let labels = LabelSet::new(&Vec::from_iter(self.added_to(labels)))
                    .expect("the names were checked, and are distinct");
                samples.push(&Arc::new(labels), values).expect("they were accepted once");
            }
            samples
        };
        let families = families(report).map(relabel).collect();
        Report { sets: Vec::new(), own: MetricSet { families, lines: Vec::new() } }
    }
}
