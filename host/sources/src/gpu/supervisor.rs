//! Keeping one NVML child running for as long as a plugin wants it, and sampling through it.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use gaugelet_util::backoff::Backoff;
use tokio::time::{sleep, timeout};

use super::connection::Connection;
use super::protocol::{Fault, Request};
use super::reporter::Reporter;
use super::shared::Shared;

const MAX_RESTART_DELAY: Duration = Duration::from_secs(60);
/// While a card is down, the child is restarted now and then to look for it. Restarts become rare, because no XID
/// event is received while a child starts.
const MAX_RESCAN_DELAY: Duration = Duration::from_secs(300);
/// The first sample gets this many times the usual timeout. Without persistence mode, NVML's start wakes each card in turn.
const FIRST_SAMPLE_TIMEOUT_FACTOR: u32 = 6;
/// The extra time that the child gets to say which cards are hung, before it counts as hung itself.
const MIN_REPLY_MARGIN: Duration = Duration::from_secs(1);
/// The pause even after a slow sample. The driver needs time for its own sampling, about six times a second.
const MIN_PAUSE: Duration = Duration::from_millis(250);
/// How long the child is kept when nothing is wanted, because a plugin wants nothing while it restarts.
const RELEASE_DELAY: Duration = Duration::from_secs(2);

/// Starts the supervisor on its own thread. A child dies with the thread that started it, and Tokio ends idle threads.
pub fn start(shared: Arc<Shared>) -> io::Result<()> {
    let runtime = shared.runtime.clone();
    let supervisor = Supervisor {
        reporter: Reporter::new(shared.clone()),
        restart_backoff: Backoff::up_to(MAX_RESTART_DELAY),
        rescan_backoff: Backoff::up_to(MAX_RESCAN_DELAY),
        shared,
    };
    let thread = thread::Builder::new().name("nvml".to_owned());
    thread.spawn(move || runtime.block_on(supervisor.run())).map(drop)
}

struct Supervisor {
    shared: Arc<Shared>,
    reporter: Reporter,
    restart_backoff: Backoff,
    rescan_backoff: Backoff,
}

impl Supervisor {
    async fn run(mut self) {
        loop {
            self.reporter.scan_bus();
            if !self.run_one_child().await {
                sleep(self.restart_backoff.fail(Instant::now())).await;
            }
            self.refresh_wanted();
            let mut wanted = self.shared.wanted.lock();
            if wanted.is_empty() {
                wanted.is_supervised = false;
                self.shared.state.lock().forget_cards();
                return;
            }
        }
    }

    /// Runs one child until it has ended. Returns false if it ended in a fault.
    async fn run_one_child(&mut self) -> bool {
        let mut connection = match Connection::open(&self.shared) {
            Ok(connection) => connection,
            Err(error) => {
                let message = format!("cannot start a process: {error}");
                self.reporter.report_fault(Fault::new("error", message));
                return false;
            }
        };
        let fault = self.keep_sampling(&mut connection).await.err();
        let mut closing = pin!(connection.close());
        // The child may never end, so the fault is reported in each period. That also reads new XIDs from the kernel's log.
        let closed = loop {
            if let Some(fault) = &fault {
                self.reporter.report_fault(fault.clone());
            }
            if let Ok(closed) = timeout(self.shared.settings.period, &mut closing).await {
                break closed;
            }
        };
        if let Err(error) = closed {
            self.shared.health.error(format_args!("cannot end the NVML process: {error}"));
        }
        fault.is_none()
    }

    /// Returns when nothing is wanted, or when it is time for a new child. Only a new child finds a card that came back.
    async fn keep_sampling(&mut self, connection: &mut Connection) -> Result<(), Fault> {
        let card_timeout = self.shared.settings.deadline;
        let mut sample_timeout = card_timeout * FIRST_SAMPLE_TIMEOUT_FACTOR;
        let margin = (card_timeout / 2).max(MIN_REPLY_MARGIN);
        let mut rescan_at = None;
        loop {
            let started = Instant::now();
            let keys = self.shared.wanted.lock().keys.clone();
            let request = Request { keys, card_timeout, timeout: sample_timeout };
            let reply = timeout(sample_timeout + margin, connection.sample(&request)).await;
            let sample = reply.map_err(|_| Fault::hung(sample_timeout))??;
            self.reporter.report_sample(sample, started.elapsed());
            sample_timeout = card_timeout;

            if !self.needs_rescan() {
                rescan_at = None;
            } else if started >= *rescan_at.get_or_insert_with(|| self.next_rescan()) {
                return Ok(());
            }
            let pause = self.shared.settings.period.saturating_sub(started.elapsed());
            sleep(pause.max(MIN_PAUSE)).await;
            if !self.refresh_wanted() {
                sleep(RELEASE_DELAY).await;
                if !self.refresh_wanted() {
                    return Ok(());
                }
            }
        }
    }

    /// Whether a card is down and none is hung. A child with a hung call may be unkillable, so an attempt to replace it
    /// would take the other cards down too.
    fn needs_rescan(&self) -> bool {
        let cards = &self.shared.state.lock().cards;
        cards.iter().any(|card| card.fault.is_some())
            && !cards.iter().any(|card| card.is_down_as(Fault::HUNG))
    }

    fn next_rescan(&mut self) -> Instant {
        let now = Instant::now();
        now + self.rescan_backoff.fail(now)
    }

    /// Drops the keys that no plugin wants any more. Returns whether any key is left.
    fn refresh_wanted(&self) -> bool {
        let demand = self.shared.settings.current_demand.as_ref().map(|current| current());
        let mut wanted = self.shared.wanted.lock();
        if let Some(demand) = demand {
            wanted.replace(&demand);
        }
        !wanted.is_empty()
    }
}
