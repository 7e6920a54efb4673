//! When the plugins see the watched workload: at once, at each tick, between ticks, and at its end.

use std::future::pending;
use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::time::{Interval, MissedTickBehavior, interval, sleep_until, timeout};

use super::child::Gate;
use super::target::{Look, Target};
use super::{Event, Listener};
use crate::config::Config;
use crate::input::Input;
use crate::startup::{self};
use gaugelet_collector::{Collector, LineSink, Report};
use gaugelet_outputs::push::Pusher;
use gaugelet_sources::watch::{Origin, Watch};

/// The gap between samples for peaks starts at the first and doubles up to the second, so a short job has some too.
const SAMPLE_INTERVALS: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(1)];
const POLL_INTERVALS: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(100)];
/// The longest that a slow first read keeps the command waiting.
const FIRST_SAMPLE_TIMEOUT: Duration = Duration::from_millis(500);

pub struct Sampling {
    pub config: Config,
    pub interval: Duration,
    /// Stop after this many ticks.
    pub count: Option<NonZeroU32>,
    pub lines: LineSink,
    pub listener: Listener,
    pub pusher: Option<Arc<Pusher>>,
}

pub struct Sampled {
    pub started: Instant,
    pub measured: Option<(String, Report)>,
}

struct Sampler {
    collector: Collector,
    watch: Watch,
    target: Target,
    stop: watch::Receiver<bool>,
    interval: Duration,
    listener: Listener,
    pusher: Option<Arc<Pusher>>,
}

impl Sampling {
    /// Opens the `command`'s gate once the plugins are ready. `None` if it was stopped before that.
    pub(super) async fn run(
        self,
        target: Target,
        command: Option<(u32, Gate)>,
        mut stop: watch::Receiver<bool>,
    ) -> Result<Option<Sampled>> {
        let Sampling { config, interval, count, lines, listener, pusher } = self;
        // The first sample is taken before the command starts, and its lines wait to see that it has.
        let has_started = Arc::new(OnceLock::new());
        let verdict = has_started.clone();
        let lines: LineSink = Arc::new(move |plugin, written| {
            if *verdict.wait() {
                lines(plugin, written);
            }
        });
        let watch = Watch::default();
        let collector = tokio::select! {
            started = startup::start(config, interval, Input::Watched(watch.clone()), lines) => started?.0,
            () = stopped(&mut stop) => return Ok(None),
        };
        let mut sampler = Sampler { collector, watch, target, stop, interval, listener, pusher };
        let mut is_found = sampler.take_first_sample().await?;
        if let Some((pid, _)) = &command {
            (sampler.listener)(Event::Starting(*pid))?;
        }
        let started = Instant::now();
        if !has_started.get_or_init(|| command.is_none_or(|(_, gate)| gate.open())) {
            return Ok(Some(Sampled { started, measured: None }));
        }

        is_found = is_found || sampler.wait_for_target(started).await;
        if !is_found {
            drop((sampler.listener)(Event::NeverFound));
            return Ok(Some(Sampled { started, measured: None }));
        }
        sampler.follow(count).await;
        Ok(Some(Sampled { started, measured: Some(sampler.end().await) }))
    }
}

impl Sampler {
    /// False if the target is not there yet.
    async fn take_first_sample(&mut self) -> Result<bool> {
        let Look::Here(subject) = self.target.look() else { return Ok(false) };
        self.watch.set(Some(subject));
        drop(timeout(FIRST_SAMPLE_TIMEOUT, self.collector.read_first()).await);
        (self.listener)(Event::FirstSample(&self.watch))?;
        Ok(true)
    }

    async fn wait_for_target(&mut self, since: Instant) -> bool {
        let mut is_told = false;
        while !*self.stop.borrow() && !self.target.is_given_up(since.elapsed()) {
            if self
                .take_first_sample()
                .await
                .inspect_err(|error| tracing::warn!("{error:#}"))
                .unwrap_or(true)
            {
                return true;
            }
            if !is_told && since.elapsed() >= self.interval {
                is_told = true;
                drop((self.listener)(Event::Overdue(self.interval)));
            }
            let gap = (since.elapsed() / 50).clamp(POLL_INTERVALS[0], POLL_INTERVALS[1]);
            drop(timeout(gap, stopped(&mut self.stop)).await);
        }
        false
    }

    /// Returns after the last tick.
    async fn follow(&mut self, count: Option<NonZeroU32>) {
        let since = Instant::now();
        let after_gap = |[least, most]: [Duration; 2]| {
            tokio::time::Instant::now() + since.elapsed().clamp(least, most)
        };
        let (mut next_sample, mut next_look) =
            (after_gap(SAMPLE_INTERVALS), after_gap(POLL_INTERVALS));
        let mut ticks = interval(self.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        ticks.reset();
        let mut ticks_left = count.map_or(u64::MAX, |count| u64::from(count.get()) - 1);
        let mut exit = Exit::default();
        let mut pushes = self.pusher.clone().map(|pusher| (pusher.ticks(), pusher));
        while ticks_left > 0 {
            let may_vanish = self.target.may_vanish();
            // A container's cgroup is removed moments after its first process ends.
            let first_process = self
                .watch
                .subject()
                .filter(|subject| may_vanish && subject.origin == Origin::New)
                .and_then(|subject| subject.pid);
            tokio::select! {
                biased;
                () = stopped(&mut self.stop) => break,
                () = exit.of(first_process) => {
                    self.collector.collect_all().await;
                    if !self.is_still_here() {
                        return;
                    }
                }
                _ = ticks.tick() => {
                    ticks_left -= 1;
                    if ticks_left == 0 { break; }
                    self.collector.begin_all();
                    next_sample = after_gap(SAMPLE_INTERVALS) + SAMPLE_INTERVALS[0];
                }
                Some(pusher) = next_push(&mut pushes) => pusher.collect_and_push(&self.collector).await,
                () = sleep_until(next_sample) => {
                    self.collector.begin_sample();
                    next_sample = after_gap(SAMPLE_INTERVALS);
                }
                () = sleep_until(next_look), if may_vanish => {
                    if !self.is_still_here() {
                        break;
                    }
                    next_look = after_gap(POLL_INTERVALS);
                }
            }
        }
        if count != Some(NonZeroU32::MIN) {
            self.take_last_sample().await;
        }
    }

    fn is_still_here(&mut self) -> bool {
        let Look::Here(subject) = self.target.look() else { return false };
        self.watch.set(Some(subject));
        true
    }

    async fn take_last_sample(&self) {
        // A collection under way would stand in for the one asked for, and it was read too early.
        self.collector.settle().await;
        if self.watch.subject().is_some_and(|subject| subject.tree.is_some() || subject.exists()) {
            self.collector.collect_all().await;
        }
    }

    /// Lets the plugins see it end, so that they give their totals.
    async fn end(&self) -> (String, Report) {
        self.collector.settle().await;
        let measured = (
            self.watch.subject().map(|subject| subject.path.clone()).unwrap_or_default(),
            self.collector.report(None),
        );
        self.watch.set(None);
        self.collector.collect_all().await;
        measured
    }
}

async fn next_push(pushes: &mut Option<(Interval, Arc<Pusher>)>) -> Option<&Pusher> {
    let (ticks, pusher) = pushes.as_mut()?;
    ticks.tick().await;
    Some(pusher)
}

async fn stopped(stop: &mut watch::Receiver<bool>) {
    drop(stop.wait_for(|stop| *stop).await);
}

/// Waits for a process that is not our child, once for each.
#[derive(Default)]
struct Exit {
    pid: Option<u32>,
    /// A pidfd, which is polled just as a pipe is.
    descriptor: Option<pipe::Receiver>,
}

impl Exit {
    async fn of(&mut self, pid: Option<u32>) {
        if std::mem::replace(&mut self.pid, pid) != pid {
            let opened = pid
                .and_then(|pid| pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok());
            self.descriptor =
                opened.and_then(|opened| pipe::Receiver::from_owned_fd_unchecked(opened).ok());
        }
        match &self.descriptor {
            Some(descriptor) => drop(descriptor.readable().await),
            None => pending().await,
        }
        self.descriptor = None;
    }
}
