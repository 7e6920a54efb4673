//! When the daemon asks its registries. A pull has threads of its own, and nothing waits for it.

use std::time::{Duration, Instant};

use gaugelet_util::backoff::Backoff;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::sleep_until;

use crate::config::Reloading;

const MAX_BACKOFF: Duration = Duration::from_secs(300);
/// Each wait is up to this much shorter, so that a fleet that started together spreads out.
const JITTER: f64 = 0.1;

pub struct Pulls {
    due_at: Option<Instant>,
    /// It gives false if any pull has failed.
    under_way: Option<JoinHandle<bool>>,
    backoff: Backoff,
}

impl Pulls {
    /// The first is due at once.
    pub fn new() -> Pulls {
        let backoff = Backoff::up_to(MAX_BACKOFF);
        Pulls { due_at: Some(Instant::now()), under_way: None, backoff }
    }

    pub fn ask_now(&mut self) {
        self.due_at = Some(Instant::now());
    }

    /// Returns when the next round of pulls has ended. The round goes on if this future is dropped.
    pub async fn next(&mut self, reloading: &Reloading) {
        let selection = &reloading.selection;
        let round = match &mut self.under_way {
            Some(round) => round,
            None => {
                let references = selection.references();
                let Some(due_at) = self.due_at.filter(|_| !references.is_empty()) else {
                    return std::future::pending().await;
                };
                sleep_until(due_at.into()).await;
                self.due_at = None;
                let remotes = selection.remotes.clone();
                self.under_way.insert(spawn_blocking(move || remotes.refresh_all(&references)))
            }
        };
        let has_succeeded = round.await.unwrap_or(false);
        self.under_way = None;
        let now = Instant::now();
        let retry_in = (!has_succeeded).then(|| self.backoff.fail(now));
        let wait = retry_in.into_iter().chain(selection.remotes.check_interval).min();
        let due_at = wait.map(|wait| now + wait.mul_f64(1.0 - JITTER * fastrand::f64()));
        self.due_at = self.due_at.or(due_at);
    }
}
