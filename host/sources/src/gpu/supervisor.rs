//! Keeping one NVML child running for as long as a plugin wants it, and sampling through it.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use tokio::time::{sleep, timeout};

use super::Shared;
use super::connection::Connection;
use super::protocol::{Fault, Request};
use super::reporter::Reporter;
use gaugelet_util::backoff::Backoff;

const MAX_RESTART_DELAY: Duration = Duration::from_secs(60);
/// Between the new children that look for a card that is down. No event is heard while one starts.
const MAX_SEARCH_DELAY: Duration = Duration::from_secs(300);
/// Without persistence mode, starting NVML wakes each card in turn.
const START_DEADLINES: u32 = 6;
/// For the child to say which cards are hung, before it counts as hung itself.
const MIN_REPLY_MARGIN: Duration = Duration::from_secs(1);
/// Even after a slow sample, the driver needs time to take its own, which it does about six times a second.
const MIN_PAUSE: Duration = Duration::from_millis(250);
/// A plugin wants nothing while it restarts.
const RELEASE_DELAY: Duration = Duration::from_secs(2);

/// On a thread of its own, because a child dies with the thread that started it, and Tokio ends idle ones.
pub fn start(shared: Arc<Shared>) -> io::Result<()> {
    let runtime = shared.runtime.clone();
    let supervisor = Supervisor {
        reporter: Reporter::new(shared.clone()),
        restarts: Backoff::up_to(MAX_RESTART_DELAY),
        searches: Backoff::up_to(MAX_SEARCH_DELAY),
        shared,
    };
    let thread = thread::Builder::new().name("nvml".to_owned());
    thread.spawn(move || runtime.block_on(supervisor.run())).map(drop)
}

struct Supervisor {
    shared: Arc<Shared>,
    reporter: Reporter,
    restarts: Backoff,
    searches: Backoff,
}

impl Supervisor {
    async fn run(mut self) {
        loop {
            self.reporter.scan_bus();
            if !self.run_one_child().await {
                sleep(self.restarts.fail(Instant::now())).await;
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

    /// False if it ended in a fault.
    async fn run_one_child(&mut self) -> bool {
        let mut connection = match Connection::open(&self.shared) {
            Ok(connection) => connection,
            Err(error) => {
                let message = format!("cannot start a process: {error}");
                self.reporter.fault(Fault::new("error", message));
                return false;
            }
        };
        let fault = self.keep_sampling(&mut connection).await.err();
        let mut closing = pin!(connection.close());
        // The child may be stuck for good. Each report reads the kernel's log, which then has the XID.
        let closed = loop {
            if let Some(fault) = &fault {
                self.reporter.fault(fault.clone());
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

    /// Returns when nothing is wanted, or when it is time for a new child: only that finds a card that came back.
    async fn keep_sampling(&mut self, connection: &mut Connection) -> Result<(), Fault> {
        let card_timeout = self.shared.settings.deadline;
        let mut sample_timeout = card_timeout * START_DEADLINES;
        let margin = (card_timeout / 2).max(MIN_REPLY_MARGIN);
        let mut search_at = None;
        loop {
            let started = Instant::now();
            let keys = self.shared.wanted.lock().keys.clone();
            let request = Request { keys, card_timeout, timeout: sample_timeout };
            let reply = timeout(sample_timeout + margin, connection.ask(&request)).await;
            let sample = reply.map_err(|_| Fault::hung(sample_timeout))??;
            self.reporter.sample(sample, started.elapsed());
            sample_timeout = card_timeout;

            if !self.needs_search() {
                search_at = None;
            } else if started >= *search_at.get_or_insert_with(|| self.next_search()) {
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

    /// A child with a hung call may be beyond any kill, and the other cards would go down with it.
    fn needs_search(&self) -> bool {
        let cards = &self.shared.state.lock().cards;
        cards.iter().any(|card| card.fault.is_some())
            && !cards.iter().any(|card| card.is_down_as(Fault::HUNG))
    }

    fn next_search(&mut self) -> Instant {
        let now = Instant::now();
        now + self.searches.fail(now)
    }

    /// Drops what no plugin wants any more, and says whether anything is left.
    fn refresh_wanted(&self) -> bool {
        let demand = self.shared.settings.current_demand.as_ref().map(|current| current());
        let mut wanted = self.shared.wanted.lock();
        if let Some(demand) = demand {
            wanted.replace(&demand);
        }
        !wanted.is_empty()
    }
}
