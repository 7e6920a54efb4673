//! A record of what a plugin has been denied, for the operator. Other modules do the denying.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use gaugelet_util::text::excerpt;
use parking_lot::Mutex;

/// Containers choose the keys, so only this many are remembered.
const MAX_WITHHELD_LABELS: usize = 200;

#[derive(Clone, Copy)]
pub enum Denied {
    File,
    Socket,
    Secret,
}

#[derive(Clone)]
pub struct Denials(Arc<Record>);

#[derive(Default)]
struct Record {
    plugin: String,
    /// Indexed by [`Denied`].
    counts: [AtomicU64; 3],
    labels: Mutex<WithheldLabels>,
}

#[derive(Default)]
struct WithheldLabels {
    keys: BTreeSet<String>,
    unlogged: Vec<String>,
}

impl Denials {
    pub fn new(plugin: &str) -> Denials {
        Denials(Arc::new(Record { plugin: plugin.to_owned(), ..Record::default() }))
    }

    pub(crate) fn note(&self, kind: Denied, what: &str) {
        let Record { plugin, counts, .. } = &*self.0;
        if counts[kind as usize].fetch_add(1, Ordering::Relaxed) == 0 {
            tracing::warn!(
                "plugin {plugin} was denied {what}; more such attempts are only counted"
            );
        }
    }

    /// The number of attempts of each kind.
    pub fn counts(&self) -> impl Iterator<Item = (&'static str, u64)> {
        ["file", "socket", "secret"]
            .into_iter()
            .zip(self.0.counts.iter().map(|count| count.load(Ordering::Relaxed)))
    }

    /// Notes a withheld label. A plugin does not ask for labels, so this is not counted as an attempt.
    pub(crate) fn note_label(&self, key: &str) {
        let key = excerpt(key);
        let mut labels = self.0.labels.lock();
        if labels.keys.len() < MAX_WITHHELD_LABELS && !labels.keys.contains(&*key) {
            labels.keys.insert(key.to_string());
            labels.unlogged.push(format!("`{key}`"));
        }
    }

    /// Names each withheld key once.
    pub(crate) fn log_new_labels(&self) {
        let keys = std::mem::take(&mut self.0.labels.lock().unlogged);
        if !keys.is_empty() {
            let plugin = &self.0.plugin;
            tracing::info!(
                "plugin {plugin} is not given these labels, which plugins.{plugin}.grants.labels can add: {}",
                keys.join(", ")
            );
        }
    }

    /// The keys of the labels that workloads have had, and the plugin was not given.
    pub fn withheld_labels(&self) -> Vec<String> {
        self.0.labels.lock().keys.iter().cloned().collect()
    }

    /// Call this when the plugin's grants have changed.
    pub fn forget_labels(&self) {
        *self.0.labels.lock() = WithheldLabels::default();
    }
}
