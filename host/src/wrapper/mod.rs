//! Running plugins on one workload, beside the command that is or starts that workload.
//!
//! The main thread looks after the command, and nothing that a plugin or a full pipe does can hold it
//! up. Everything else happens on other threads.

mod child;
mod sampling;
mod signals;
mod system;
mod target;

use std::ffi::OsString;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow};
use rustix::process::{getpid, set_child_subreaper};
use tokio::sync::watch;

use self::child::Child;
pub use self::child::OWN_FAILURE;
pub use self::sampling::Sampling;
pub use self::signals::Signals;
pub use self::system::send as send_signal;
pub use self::target::{Awaited, Target};
use crate::control::Job;
use crate::startup;
use gaugelet_model::report::Report;
use gaugelet_sources::watch::{ProcessTree, Watch};

/// How long what is left gets to die. Only a process stuck in the kernel needs longer.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);
/// With no command to pass them on to, these end the watch.
const STOP_SIGNALS: [i32; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];

pub struct Plan {
    /// Empty to watch with no command.
    pub command: Vec<OsString>,
    pub target: Target,
    /// The cgroups that the command starts in.
    pub job: Option<Job>,
    pub sampling: Sampling,
}

/// What a command line may want to act on or tell of. An error keeps the command from starting, if it has not.
pub enum Event<'a> {
    /// The command is about to start, with this pid.
    Starting(u32),
    Signal(i32),
    FirstSample(&'a Watch),
    /// The target has not appeared in this long.
    Overdue(Duration),
    NeverFound,
}

pub type Listener = Arc<dyn Fn(Event<'_>) -> Result<()> + Send + Sync>;

pub struct Outcome {
    /// `None` with no command.
    pub status: Option<ExitStatus>,
    /// Why the command did not start.
    pub complaint: Option<String>,
    pub started_at: SystemTime,
    pub wall: Duration,
    pub leftovers_killed: usize,
    /// A command such as `docker run` that was seen among the job's processes.
    pub engine_client: Option<String>,
    /// The target's cgroup, and the plugins' sets at its last sample. `None` if it never appeared.
    pub measured: Option<(String, Report)>,
}

pub fn run(plan: Plan, signals: &Signals) -> Result<Outcome> {
    let Plan { command, mut target, job, sampling } = plan;
    let tree = target.follow_own_processes();
    if tree.is_some() {
        set_child_subreaper(Some(getpid()))?;
    }
    let forked = command
        .split_first()
        .map(|(program, arguments)| Child::fork(program, arguments, job.as_ref(), signals));
    let (child, gate) = forked.transpose()?.unzip();
    let pid = child.as_ref().map(|child| child.pid);
    pid.inspect(|pid| target.learn_child(*pid));
    system::spare_address_space();
    if let Some((job, kills)) = job.as_ref().zip(target.nested_kills()) {
        job.follow_oom_kills(kills);
    }

    let (listener, stop, is_done) =
        (sampling.listener.clone(), watch::Sender::new(false), Arc::new(AtomicBool::new(false)));
    let (stopped, done) = (stop.subscribe(), is_done.clone());
    let sampler = thread::Builder::new().name("sampler".to_owned()).spawn(move || {
        let sampled = startup::block_on(sampling.run(target, pid.zip(gate), stopped));
        done.store(true, Ordering::Release);
        Signals::wake();
        sampled
    })?;

    let mut status = None;
    while status.is_none() {
        let signal = signals.relay(pid);
        status = reap_all(pid, tree.as_deref());
        if signal != libc::SIGCHLD {
            drop(listener(Event::Signal(signal)));
        }
        if pid.is_none() && (STOP_SIGNALS.contains(&signal) || is_done.load(Ordering::Acquire)) {
            break;
        }
    }
    let ended = Instant::now();
    let leftovers_killed = tree.as_ref().map_or(0, |tree| kill_leftovers(job.as_ref(), tree));
    stop.send_replace(true);
    let sampled = match sampler.join() {
        Ok(sampled) => sampled?,
        Err(_) if status.is_some() => None,
        Err(_) => return Err(anyhow!("sampling failed")),
    };
    let (started, measured) =
        sampled.map_or((ended, None), |sampled| (sampled.started, sampled.measured));
    Ok(Outcome {
        status,
        complaint: child.and_then(Child::complaint),
        started_at: SystemTime::now() - started.elapsed(),
        wall: ended.saturating_duration_since(started),
        leftovers_killed,
        engine_client: tree.and_then(|tree| tree.engine_client()),
        measured,
    })
}

/// Returns the command's status, if it is among those that have ended.
fn reap_all(command: Option<u32>, tree: Option<&ProcessTree>) -> Option<ExitStatus> {
    let mut found = None;
    while let Some((pid, status, usage)) = system::reap() {
        tree.inspect(|tree| tree.add_reaped(pid, usage));
        found = found.or((Some(pid) == command).then_some(status));
    }
    found
}

/// Kills the members of the job's cgroups, or with none the command's descendants. Returns how many there were.
fn kill_leftovers(job: Option<&Job>, tree: &ProcessTree) -> usize {
    let left = || job.map_or_else(|| tree.pids(), |job| job.cgroup.pids());
    let (mut pids, started) = (left(), Instant::now());
    let count = pids.len();
    job.filter(|_| count > 0).inspect(|job| job.begin_killing());
    while !pids.is_empty() {
        if started.elapsed() > KILL_TIMEOUT {
            tracing::warn!(
                "{} of the command's processes cannot be killed, such as pid {}",
                pids.len(),
                pids[0]
            );
            break;
        }
        pids.iter().for_each(|pid| system::send(*pid, libc::SIGKILL));
        thread::sleep(Duration::from_millis(1));
        reap_all(None, Some(tree));
        pids = left();
    }
    count
}
