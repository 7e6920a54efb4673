//! A record of what a plugin has been denied, for the operator. Other modules do the denying.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use gaugelet_manifest::{Grants, files};
use gaugelet_util::text::excerpt;
use parking_lot::Mutex;

const MAX_WITHHELD_FILES: usize = 32;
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
    /// The files that it subscribed to without a grant, and that its manifest does not name.
    files: Mutex<BTreeSet<String>>,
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

    /// Notes a file that the plugin's settings name and that the operator has not granted.
    pub(crate) fn note_file(&self, entry: String, granted: &Grants) {
        let mut files = self.0.files.lock();
        let is_new = files.len() < MAX_WITHHELD_FILES && files.insert(entry);
        drop(files);
        if is_new && let Some(line) = self.files_grant(granted) {
            let plugin = &self.0.plugin;
            tracing::warn!(
                "plugin {plugin} runs without a file that it asks for; this config line gives it: {line}"
            );
        }
    }

    /// The config line that adds the noted files to those that are `granted`, if any is lacking.
    pub fn files_grant(&self, granted: &Grants) -> Option<String> {
        let mut files = granted.files.clone();
        let noted = self.0.files.lock();
        files.extend(noted.iter().filter(|one| !files::is_given(one, &granted.files)).cloned());
        let is_lacking = files.len() > granted.files.len();
        let line = Grants { files, ..Grants::default() }.as_toml().pop().filter(|_| is_lacking)?;
        Some(format!("plugins.{}.grants.{line}", self.0.plugin))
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
