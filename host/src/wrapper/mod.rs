//! Runs a command, and runs plugins on the workload that the command is or starts. `run` and
//! `crunchstat` both use this.
//!
//! The main thread only relays signals and reaps children, so no plugin or full pipe can delay
//! those. Sampling happens on other threads.

mod child;
mod event;
mod sampling;
mod signals;
mod system;
mod target;

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail};
use gaugelet_model::report::Report;
use gaugelet_sources::run::ProcessTree;
use rustix::process::{getpid, set_child_subreaper};
use tokio::sync::watch;

use self::child::Child;
pub use self::child::OWN_FAILURE;
pub use self::event::{Event, Listener};
pub use self::sampling::Sampling;
use self::signals::STOP_SIGNALS;
pub use self::signals::Signals;
pub use self::system::send_signal;
pub use self::target::{Awaited, Target};
use crate::control::Job;
use crate::startup;

/// How long the command's leftover processes get to die. Only one stuck in the kernel needs longer.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Plan {
    /// Empty to watch with no command.
    pub command: Vec<OsString>,
    pub target: Target,
    /// The cgroups that the command starts in.
    pub job: Option<Job>,
    pub sampling: Sampling,
}

pub struct Outcome {
    /// `None` with no command.
    pub status: Option<ExitStatus>,
    /// Why the command did not start.
    pub start_error: Option<String>,
    pub started_at: SystemTime,
    pub wall: Duration,
    pub leftovers_killed: usize,
    /// A command such as `docker run` that was seen among the job's processes.
    pub engine_client: Option<String>,
    /// The target's cgroup, and the plugins' sets at its last sample. `None` if it never appeared.
    pub measured: Option<(String, Report)>,
}

impl Outcome {
    /// The command's status as a shell gives it, where death by signal N is 128 + N.
    pub fn shell_status(&self) -> Option<u8> {
        let status = self.status?;
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        Some(code.map_or(OWN_FAILURE, |code| code as u8))
    }
}

/// The process must have no other thread yet, because this forks.
pub fn run(plan: Plan, signals: &Signals) -> Result<Outcome> {
    let Plan { command, mut target, job, sampling } = plan;
    let tree = target.track_process_tree();
    if tree.is_some() {
        set_child_subreaper(Some(getpid()))?;
    }
    let mut child = None;
    let mut gate = None;
    if let [program, arguments @ ..] = command.as_slice() {
        let (forked, its_gate) = Child::fork(program, arguments, job.as_ref(), signals)?;
        target.set_command_pid(forked.pid);
        child = Some(forked);
        gate = Some(its_gate);
    }
    let pid = child.as_ref().map(|child| child.pid);
    system::limit_malloc_arenas();
    if let Some(job) = &job
        && let Some(kills) = target.nested_kills()
    {
        job.follow_oom_kills(kills);
    }

    let listener = sampling.listener.clone();
    let (stop_sender, stop_receiver) = watch::channel(false);
    let sampling_ended = Arc::new(AtomicBool::new(false));
    let sampler = thread::Builder::new().name("sampler".to_owned()).spawn({
        let sampling_ended = sampling_ended.clone();
        move || {
            let sampled = startup::block_on(sampling.run(target, pid.zip(gate), stop_receiver));
            sampling_ended.store(true, Ordering::Release);
            Signals::wake();
            sampled
        }
    })?;

    let status = wait_for_end(pid, tree.as_deref(), signals, &listener, &sampling_ended);
    let ended = Instant::now();
    let leftovers_killed = tree.as_ref().map_or(0, |tree| kill_leftovers(job.as_ref(), tree));
    stop_sender.send_replace(true);
    let sampled = match sampler.join() {
        Ok(sampled) => sampled?,
        // A panic in the sampler must not cost the caller the command's status.
        Err(_) if status.is_some() => None,
        Err(_) => bail!("sampling failed"),
    };
    let started = sampled.as_ref().map_or(ended, |sampled| sampled.started);
    Ok(Outcome {
        status,
        start_error: child.and_then(Child::start_error),
        started_at: SystemTime::now() - started.elapsed(),
        wall: ended.saturating_duration_since(started),
        leftovers_killed,
        engine_client: tree.and_then(|tree| tree.engine_client()),
        measured: sampled.and_then(|sampled| sampled.measured),
    })
}

/// Relays signals until the command ends, and returns its status. With no command, returns `None`
/// at a signal to stop, or when sampling ends.
fn wait_for_end(
    command: Option<u32>,
    tree: Option<&ProcessTree>,
    signals: &Signals,
    listener: &Listener,
    sampling_ended: &AtomicBool,
) -> Option<ExitStatus> {
    loop {
        let signal = signals.relay(command);
        let status = reap_all(command, tree);
        if signal != libc::SIGCHLD {
            drop(listener(Event::Signal(signal)));
        }
        if status.is_some() {
            return status;
        }
        let is_over = STOP_SIGNALS.contains(&signal) || sampling_ended.load(Ordering::Acquire);
        if command.is_none() && is_over {
            return None;
        }
    }
}

/// Reaps every child that has ended. Returns the command's status, if it is among them.
fn reap_all(command: Option<u32>, tree: Option<&ProcessTree>) -> Option<ExitStatus> {
    let mut status = None;
    while let Some(reaped) = system::reap() {
        if let Some(tree) = tree {
            tree.add_reaped(reaped.pid, reaped.usage);
        }
        if Some(reaped.pid) == command {
            status.get_or_insert(reaped.status);
        }
    }
    status
}

/// Kills the members of the job's cgroups, or with no job the command's descendants. Returns how
/// many there were.
fn kill_leftovers(job: Option<&Job>, tree: &ProcessTree) -> usize {
    let remaining = || job.map_or_else(|| tree.pids(), |job| job.cgroup.pids());
    let mut pids = remaining();
    let count = pids.len();
    let started = Instant::now();
    if let Some(job) = job
        && count > 0
    {
        job.begin_killing();
    }
    while !pids.is_empty() {
        if started.elapsed() > KILL_TIMEOUT {
            tracing::warn!(
                "{} of the command's processes cannot be killed, such as pid {}",
                pids.len(),
                pids[0]
            );
            break;
        }
        for pid in pids {
            send_signal(pid, libc::SIGKILL);
        }
        thread::sleep(Duration::from_millis(1));
        reap_all(None, Some(tree));
        pids = remaining();
    }
    count
}
