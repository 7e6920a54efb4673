//! Reloading the daemon's plugins when their files change, and its config too at SIGHUP.

use std::convert::Infallible;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use tokio::signal::unix::Signal;
use tokio::task::spawn_blocking;

use crate::config::{Candidate, Reloading};
use crate::loader::Loader;
use gaugelet_collector::Collector;

/// Files are polled, because notifications miss network filesystems and a link that is swapped above them.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Each file with its inode, size and time of last change.
type Stamps = Vec<(PathBuf, Option<[i64; 4]>)>;

pub struct Reloader {
    pub loader: Loader,
    pub reloading: Reloading,
    pub hangups: Signal,
}

impl Reloader {
    /// Loads what is chosen now, calls `when_loaded`, and goes on for ever.
    pub async fn run(mut self, collector: &Collector, when_loaded: impl FnOnce()) -> Infallible {
        let mut loaded = self.look().await;
        if !loaded.is_empty() {
            self.reload(collector, false).await;
        }
        when_loaded();
        let mut seen = loaded.clone();
        let mut has_files = self.reloading.selection.has_files();
        loop {
            let is_hangup = tokio::select! {
                _ = self.hangups.recv() => true,
                () = tokio::time::sleep(POLL_INTERVAL), if has_files => false,
            };
            let now = self.look().await;
            // A file that is still being copied is left until it has held still.
            if is_hangup || (now == seen && now != loaded) {
                self.reload(collector, is_hangup).await;
                (loaded, has_files) = (now.clone(), self.reloading.selection.has_files());
            }
            self.loader.settle_clashes().await;
            seen = now;
        }
    }

    async fn look(&self) -> Stamps {
        let selection = self.reloading.selection.clone();
        let stamp = |file: PathBuf| {
            let stamp = fs::metadata(&file)
                .ok()
                .map(|now| [now.ino() as i64, now.size() as i64, now.ctime(), now.ctime_nsec()]);
            (file, stamp)
        };
        spawn_blocking(move || selection.files().into_iter().map(stamp).collect())
            .await
            .unwrap_or_default()
    }

    async fn reload(&mut self, collector: &Collector, is_hangup: bool) {
        let mut reloading = self.reloading.clone();
        let choosing =
            spawn_blocking(move || reloading.choose(is_hangup).map(|choices| (choices, reloading)));
        let error = match choosing.await.map_err(Into::into).flatten() {
            Ok((choices, reloading)) => {
                if !choices.iter().any(Candidate::is_refused_label_exporter) {
                    collector.registry.shared.export_labels(reloading.selection.exported_labels());
                }
                self.reloading = reloading;
                self.loader.reconcile(choices, is_hangup).await;
                collector.collect_for_newcomers().await;
                None
            }
            Err(error) => Some(format!("{error:#}")),
        };
        self.loader.registry.reload_error.lock().clone_from(&error);
        match error {
            Some(cause) => tracing::warn!("nothing is reloaded: {cause}"),
            None if is_hangup => tracing::info!("reloaded"),
            None => {}
        }
    }
}
