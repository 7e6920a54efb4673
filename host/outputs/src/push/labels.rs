//! The labels that are added to what is pushed.

use std::collections::BTreeMap;
use std::sync::Arc;

use gaugelet_model::metrics::{LabelSet, MetricSet, Samples};
use gaugelet_model::report::Report;

pub struct ExtraLabels(BTreeMap<String, String>);

impl ExtraLabels {
    /// Leaves out the labels whose value is empty.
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

    /// If a series has a label of the same name, that label is renamed to `exported_NAME`, as in a scrape.
    /// This keeps a plugin from writing another machine's series.
    pub fn added_to(&self, own: &LabelSet) -> BTreeMap<String, String> {
        let mut all = self.0.clone();
        let mut clashing = Vec::new();
        for (name, value) in own.pairs() {
            if self.0.contains_key(name) {
                clashing.push((name.to_owned(), value));
            } else {
                all.insert(name.to_owned(), value);
            }
        }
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
        let families = report.families().map(relabel).collect();
        Report { own: MetricSet { families, lines: Vec::new() }, ..Report::default() }
    }
}
