//! When the plugins see the watched workload: at once, at each tick, between ticks, and at its end.

use std::future::pending;
use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use gaugelet_collector::{Collector, LineSink};
use gaugelet_model::report::{Report, Reporter, Request, Wait};
use gaugelet_outputs::push::Pusher;
use gaugelet_sources::run::{Origin, TargetHandle};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::time::{self, Interval, MissedTickBehavior, sleep_until, timeout};

use super::child::Gate;
use super::event::{Event, Listener};
use super::target::{Look, Target};
use crate::config::Config;
use crate::input::Input;
use crate::startup;

/// The time between samples for peaks doubles from the least to the most, so a short job has some too.
const MIN_SAMPLE_INTERVAL: Duration = Duration::from_millis(50);
const MAX_SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// The time between checks that the target exists grows in the same way.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(100);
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
    run_target: TargetHandle,
    target: Target,
    stop: watch::Receiver<bool>,
    interval: Duration,
    listener: Listener,
    pusher: Option<Arc<Pusher>>,
}

impl Sampling {
    /// Opens the `command`'s gate once the plugins are ready. Returns `None` if `stop` comes first.
    pub(super) async fn run(
        self,
        target: Target,
        command: Option<(u32, Gate)>,
        mut stop: watch::Receiver<bool>,
    ) -> Result<Option<Sampled>> {
        let Sampling { config, interval, count, lines, listener, pusher } = self;
        let has_started = Arc::new(OnceLock::new());
        let lines = once_started(lines, has_started.clone());
        let run_target = TargetHandle::default();
        let input = Input::Run(run_target.clone());
        let (collector, _) = tokio::select! {
            started = startup::start(config, interval, input, lines) => started?,
            () = stopped(&mut stop) => return Ok(None),
        };
        let mut sampler =
            Sampler { collector, run_target, target, stop, interval, listener, pusher };
        let is_found = sampler.take_first_sample().await?;
        if let Some((pid, _)) = &command {
            (sampler.listener)(Event::Starting(*pid))?;
        }
        let started = Instant::now();
        if !has_started.get_or_init(|| command.is_none_or(|(_, gate)| gate.open())) {
            return Ok(Some(Sampled { started, measured: None }));
        }

        if !is_found && !sampler.wait_for_target(started).await {
            _ = (sampler.listener)(Event::NeverFound);
            return Ok(Some(Sampled { started, measured: None }));
        }
        sampler.follow(count).await;
        Ok(Some(Sampled { started, measured: Some(sampler.end().await) }))
    }
}

/// The first sample is taken before the command starts. Its lines wait for that, and are dropped
/// if the command does not start.
fn once_started(lines: LineSink, has_started: Arc<OnceLock<bool>>) -> LineSink {
    Arc::new(move |plugin, written| {
        if *has_started.wait() {
            lines(plugin, written);
        }
    })
}

impl Sampler {
    /// Returns false if the target is not there yet.
    async fn take_first_sample(&mut self) -> Result<bool> {
        if !self.find_target() {
            return Ok(false);
        }
        let first_read = self.collector.collect(Request { wait: Wait::Read, ..Request::FULL });
        _ = timeout(FIRST_SAMPLE_TIMEOUT, first_read).await;
        (self.listener)(Event::FirstSample(&self.run_target))?;
        Ok(true)
    }

    /// Takes the first sample when the target appears. Returns false if it never does.
    async fn wait_for_target(&mut self, since: Instant) -> bool {
        let mut has_warned = false;
        while !*self.stop.borrow() && !self.target.is_given_up(since.elapsed()) {
            match self.take_first_sample().await {
                Ok(false) => {}
                Ok(true) => return true,
                Err(error) => {
                    tracing::warn!("{error:#}");
                    return true;
                }
            }
            if !has_warned && since.elapsed() >= self.interval {
                has_warned = true;
                _ = (self.listener)(Event::Overdue(self.interval));
            }
            let pause = (since.elapsed() / 50).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
            _ = timeout(pause, stopped(&mut self.stop)).await;
        }
        false
    }

    /// Samples until the target goes, `stop` comes or `count` ticks have been taken.
    async fn follow(&mut self, count: Option<NonZeroU32>) {
        let since = Instant::now();
        let next_time = |min, max| time::Instant::now() + since.elapsed().clamp(min, max);
        let next_sample = || next_time(MIN_SAMPLE_INTERVAL, MAX_SAMPLE_INTERVAL);
        let next_poll = || next_time(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
        let mut sample_at = next_sample();
        let mut poll_at = next_poll();
        let mut ticks = time::interval(self.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        ticks.reset();
        let mut ticks_left = count.map_or(u64::MAX, |count| u64::from(count.get()) - 1);
        let mut exit = ExitWatch::default();
        let mut pushes = self.pusher.clone().map(|pusher| (pusher.ticks(), pusher));
        while ticks_left > 0 {
            let may_vanish = self.target.may_vanish();
            let first_process = if may_vanish { self.first_process() } else { None };
            tokio::select! {
                biased;
                () = stopped(&mut self.stop) => break,
                // A container's cgroup is removed moments after its first process ends.
                () = exit.wait(first_process) => {
                    self.collector.collect(Request::FULL).await;
                    if !self.find_target() {
                        return;
                    }
                }
                _ = ticks.tick() => {
                    ticks_left -= 1;
                    if ticks_left == 0 {
                        break;
                    }
                    self.collector.trigger(Request::FULL);
                    sample_at = next_sample() + MIN_SAMPLE_INTERVAL;
                }
                Some(pusher) = next_push(&mut pushes) => pusher.collect_and_push(&self.collector).await,
                () = sleep_until(sample_at) => {
                    self.collector.trigger(Request::SAMPLE);
                    sample_at = next_sample();
                }
                () = sleep_until(poll_at), if may_vanish => {
                    if !self.find_target() {
                        break;
                    }
                    poll_at = next_poll();
                }
            }
        }
        if count != Some(NonZeroU32::MIN) {
            self.take_last_sample().await;
        }
    }

    /// The first process of a target that appeared after the watch began.
    fn first_process(&self) -> Option<u32> {
        self.run_target.get().filter(|target| target.origin == Origin::New)?.pid
    }

    /// Tells the sources where the target is now. Returns false if it is not there.
    fn find_target(&mut self) -> bool {
        let Look::Here(target) = self.target.look() else { return false };
        self.run_target.set(Some(target));
        true
    }

    async fn take_last_sample(&self) {
        // A collection under way would stand in for the one asked for, and it was read too early.
        self.collector.collect(Request::UNDER_WAY).await;
        if self.run_target.get().is_some_and(|target| target.tree.is_some() || target.exists()) {
            self.collector.collect(Request::FULL).await;
        }
    }

    /// Shows the plugins that the target has ended, so that they write their totals. Returns its
    /// cgroup, and the report of its last sample.
    async fn end(&self) -> (String, Report) {
        let scope = self.collector.collect(Request::UNDER_WAY).await;
        let report = self.collector.report(scope);
        let cgroup = self.run_target.get().map(|target| target.path.clone()).unwrap_or_default();
        self.run_target.set(None);
        self.collector.collect(Request::FULL).await;
        (cgroup, report)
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

/// Waits for the exit of a process that is not our child.
#[derive(Default)]
struct ExitWatch {
    pid: Option<u32>,
    /// A pidfd, which is polled just as a pipe is.
    descriptor: Option<pipe::Receiver>,
}

impl ExitWatch {
    /// Returns once for each process, and never for `None`.
    async fn wait(&mut self, pid: Option<u32>) {
        if self.pid != pid {
            self.pid = pid;
            self.descriptor = pid.and_then(open_pidfd);
        }
        match &self.descriptor {
            Some(descriptor) => _ = descriptor.readable().await,
            None => pending().await,
        }
        self.descriptor = None;
    }
}

fn open_pidfd(pid: u32) -> Option<pipe::Receiver> {
    let descriptor = pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok()?;
    pipe::Receiver::from_owned_fd_unchecked(descriptor).ok()
}
