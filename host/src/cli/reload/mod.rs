//! Reloading the daemon's plugins when their files or tags change, and its config too at SIGHUP.

mod pulls;

use std::convert::Infallible;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use gaugelet_collector::Collector;
use gaugelet_model::report::{Reporter, Request};
use gaugelet_oci::Reference;
use tokio::signal::unix::Signal;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use self::pulls::Pulls;
use crate::config::{Candidate, Reloading};
use crate::loader::Loader;

/// Files are polled, because notifications miss network filesystems and a swapped link in their path.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// What changes when a file is written or replaced.
#[derive(Clone, PartialEq)]
struct FileStamp {
    inode: u64,
    size: u64,
    ctime: i64,
    ctime_nsec: i64,
}

impl FileStamp {
    fn of(file: &Path) -> Option<FileStamp> {
        let metadata = fs::metadata(file).ok()?;
        Some(FileStamp {
            inode: metadata.ino(),
            size: metadata.size(),
            ctime: metadata.ctime(),
            ctime_nsec: metadata.ctime_nsec(),
        })
    }
}

pub struct Reloader {
    pub loader: Loader,
    pub reloading: Reloading,
    pub hangups: Signal,
}

impl Reloader {
    /// Loads what is chosen now, calls `when_loaded`, and then reloads at each change.
    pub async fn run(mut self, collector: &Collector, when_loaded: impl FnOnce()) -> Infallible {
        let mut at_last_reload = self.stamp_files().await;
        if !at_last_reload.is_empty() || !self.reloading.selection.references().is_empty() {
            self.reload(collector, false).await;
        }
        when_loaded();
        let mut at_last_poll = at_last_reload.clone();
        let mut has_files = self.reloading.selection.has_files();
        let mut pulls = Pulls::new();
        let mut has_pulled = false;
        loop {
            let is_hangup = tokio::select! {
                _ = self.hangups.recv() => true,
                () = pulls.next(&self.reloading), if !has_pulled => {
                    has_pulled = true;
                    false
                }
                () = sleep(POLL_INTERVAL), if has_files || has_pulled => false,
            };
            let stamps = self.stamp_files().await;
            // A file that is still being copied is left until two polls find it the same.
            if is_hangup || (stamps == at_last_poll && (has_pulled || stamps != at_last_reload)) {
                has_pulled = false;
                self.reload(collector, is_hangup).await;
                at_last_reload = stamps.clone();
                has_files = self.reloading.selection.has_files();
            }
            if is_hangup {
                pulls.ask_now();
            }
            self.loader.settle_clashes().await;
            at_last_poll = stamps;
        }
    }

    async fn stamp_files(&self) -> Vec<(Option<FileStamp>, PathBuf)> {
        let selection = self.reloading.selection.clone();
        let stamp_each = move || {
            selection.files().into_iter().map(|file| (FileStamp::of(&file), file)).collect()
        };
        spawn_blocking(stamp_each).await.unwrap_or_default()
    }

    async fn reload(&mut self, collector: &Collector, is_hangup: bool) {
        let outcome = self.try_reload(collector, is_hangup).await;
        let error = outcome.err().map(|error| format!("{error:#}"));
        self.loader.registry.set_reload_error(error.clone());
        match error {
            Some(cause) => tracing::warn!("nothing is reloaded: {cause}"),
            None if is_hangup => tracing::info!("reloaded"),
            None => {}
        }
    }

    async fn try_reload(&mut self, collector: &Collector, is_hangup: bool) -> Result<()> {
        let mut reloading = self.reloading.clone();
        let choose = move || reloading.choose(is_hangup).map(|candidates| (candidates, reloading));
        let (candidates, reloading) = spawn_blocking(choose).await??;
        if !candidates.iter().any(Candidate::is_refused_label_exporter) {
            self.loader.registry.shared.export_labels(reloading.selection.exported_labels());
        }
        self.loader.registry.set_labellers(reloading.selection.labellers_among(&candidates));
        self.reloading = reloading;
        self.loader.reload(candidates, is_hangup).await;
        collector.collect(Request::FIRST).await;
        self.keep_pulled_plugins().await
    }

    /// Stores the running versions, for a start with the registry down.
    async fn keep_pulled_plugins(&self) -> Result<()> {
        let remotes = self.reloading.selection.remotes.clone();
        let plugins = self.loader.registry.plugins();
        let keep_each = move || {
            for running in plugins.iter().map(|plugin| plugin.prepared()) {
                if let Ok(reference) = Reference::parse(&running.origin) {
                    remotes.keep_running(&reference, &running.sha256);
                }
            }
        };
        Ok(spawn_blocking(keep_each).await?)
    }
}
