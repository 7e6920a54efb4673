//! What a plugin has been refused. It is refused in any case; this tells the operator.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use gaugelet_util::text::excerpt;

/// Containers choose the keys, so only this many are named.
const MAX_NAMED_LABELS: usize = 200;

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
    /// By kind.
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

    pub(super) fn note(&self, kind: Denied, what: &str) {
        let Record { plugin, counts, .. } = &*self.0;
        if counts[kind as usize].fetch_add(1, Ordering::Relaxed) == 0 {
            tracing::warn!(
                "plugin {plugin} was denied {what}; more such attempts are only counted"
            );
        }
    }

    /// By kind.
    pub fn counts(&self) -> impl Iterator<Item = (&'static str, u64)> {
        ["file", "socket", "secret"]
            .into_iter()
            .zip(self.0.counts.iter().map(|count| count.load(Ordering::Relaxed)))
    }

    /// Labels arrive unasked, so a withheld one is no attempt and is not counted.
    pub(super) fn note_label(&self, key: &str) {
        let key = excerpt(key);
        let mut labels = self.0.labels.lock();
        if labels.keys.len() < MAX_NAMED_LABELS && !labels.keys.contains(&*key) {
            labels.keys.insert(key.to_string());
            labels.unlogged.push(format!("`{key}`"));
        }
    }

    /// Names each withheld key once.
    pub(super) fn log_new_labels(&self) {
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

    /// For when the plugin's grants have changed.
    pub fn forget_labels(&self) {
        *self.0.labels.lock() = WithheldLabels::default();
    }
}
