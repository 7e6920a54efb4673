//! The loop that polls a CRI runtime or the kubelet, and reports whether its socket answers.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use gaugelet_model::health::Health;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::runtimes::first_attempt::FirstAttempt;

const POLL_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Socket {
    pub path: PathBuf,
    /// Whether the operator named the socket. A default socket's errors count only after it has answered once,
    /// because Docker's own containerd has a socket and has CRI switched off.
    pub is_named: bool,
}

pub struct Poller {
    pub socket: Socket,
    pub health: Health,
    pub first_attempt: FirstAttempt,
    error: Mutex<Option<String>>,
    poll_requested: Notify,
}

impl Poller {
    pub fn new(source: &'static str, socket: Socket) -> Poller {
        Poller {
            socket,
            health: Health::new(source),
            first_attempt: FirstAttempt::default(),
            error: Mutex::new(Some("no answer yet".to_owned())),
            poll_requested: Notify::new(),
        }
    }

    /// Why the socket does not answer. `None` if the last poll succeeded.
    pub fn error(&self) -> Option<String> {
        self.error.lock().clone()
    }

    pub fn poll_soon(&self) {
        self.poll_requested.notify_one();
    }

    /// Calls `poll` for ever, with at least `min_interval` between calls. `outage_effect` tells the operator what
    /// is lost while the socket does not answer.
    pub async fn run<F>(&self, min_interval: Duration, outage_effect: &str, poll: impl Fn() -> F)
    where
        F: Future<Output = Result<()>>,
    {
        let source = self.health.report().name;
        let path = self.socket.path.display();
        let mut should_answer = self.socket.is_named;
        let mut is_outage_logged = false;
        loop {
            let error = poll().await.err().map(|error| error.root_cause().to_string());
            self.error.lock().clone_from(&error);
            match error {
                None => {
                    self.health.set_up(true);
                    should_answer = true;
                    if is_outage_logged {
                        tracing::info!("{source}: {path} answers");
                    }
                    is_outage_logged = false;
                }
                Some(cause) if should_answer => {
                    self.health.set_up(false);
                    self.health.count_error(format_args!("{path}: {cause}"));
                    if !is_outage_logged {
                        tracing::warn!(
                            "{source}: no answer at {path} ({cause}); {outage_effect} until there is"
                        );
                    }
                    is_outage_logged = true;
                }
                Some(_) => {}
            }
            self.first_attempt.finish();
            sleep(min_interval).await;
            _ = timeout(POLL_INTERVAL, self.poll_requested.notified()).await;
        }
    }
}
