//! Passing signals on. They are blocked and waited for, never handled, so the command inherits the
//! dispositions that we did: what `nohup` ignored stays ignored.

use std::cell::Cell;
use std::time::Duration;

use libc::{
    SIG_BLOCK, SIG_SETMASK, SIG_UNBLOCK, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTSTP,
    SIGWINCH,
};
use rustix::process::{
    DumpableBehavior, Pid, getpgid, getpgrp, getpid, getsid, set_dumpable_behavior,
};

use super::STOP_SIGNALS;
use super::system::{self, Received, SignalSet};
use gaugelet_util::stderr;

const STDERR_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Our own faults, and the stops that a terminal gives to the whole of a background job.
const NOT_FORWARDED: [i32; 8] = [
    libc::SIGILL,
    libc::SIGTRAP,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGSEGV,
    libc::SIGSYS,
    libc::SIGTTIN,
    libc::SIGTTOU,
];

pub struct Signals {
    taken: SignalSet,
    inherited_mask: SignalSet,
    inherited_ignoring_children: bool,
    was_told_to_stop: Cell<bool>,
}

impl Signals {
    /// To be called before any thread starts, so that all of them inherit the mask.
    pub fn take() -> Signals {
        let taken =
            SignalSet::of((1..=libc::SIGRTMAX()).filter(|signal| !NOT_FORWARDED.contains(signal)));
        // While this is ignored, the kernel throws away children's statuses.
        let inherited_ignoring_children = system::set_ignored(SIGCHLD, false);
        Signals {
            inherited_mask: taken.mask(SIG_BLOCK),
            taken,
            inherited_ignoring_children,
            was_told_to_stop: Cell::new(false),
        }
    }

    pub fn restore(&self) {
        system::set_ignored(SIGCHLD, self.inherited_ignoring_children);
        self.inherited_mask.mask(SIG_SETMASK);
    }

    /// Waits for the next signal from outside, passes it on to `child` unless that has it already, and returns it.
    pub fn relay(&self, child: Option<u32>) -> i32 {
        loop {
            let received = self.taken.wait();
            // A broken pipe of our own, or a file grown too large, is no news to the command.
            if received.sender == Some(std::process::id()) && received.signal != SIGCHLD {
                continue;
            }
            if let Some(child) =
                child.filter(|child| received.signal != SIGCHLD && !reached_too(*child, &received))
            {
                system::send(child, received.signal);
            }
            if received.signal == SIGTSTP {
                stop_ourselves();
            }
            if STOP_SIGNALS.contains(&received.signal) {
                self.was_told_to_stop.set(true);
            }
            return received.signal;
        }
    }

    /// Gives a slow reader of stderr, such as a pager, all the time that it needs, unless we are told to stop.
    pub fn wait_for_stderr(&self) {
        while !self.was_told_to_stop.get() && !stderr::flush(STDERR_POLL_INTERVAL) {
            self.was_told_to_stop.set(SignalSet::of(STOP_SIGNALS).take_pending());
        }
    }

    /// Ends this process as the command ended, since a shell stops its script only for a child that
    /// died of Ctrl-C. It returns in a container's first process, which cannot signal itself so.
    pub fn exit_by_signal(&self, signal: i32) {
        stderr::flush_at_exit();
        // A core of ours could overwrite the command's. A limit of zero would not stop one that is piped.
        if set_dumpable_behavior(DumpableBehavior::NotDumpable).is_ok() {
            system::set_ignored(signal, false);
            SignalSet::of([signal]).mask(SIG_UNBLOCK);
            system::send(std::process::id(), signal);
        }
    }

    /// Makes [`relay`](Signals::relay) return, from another thread.
    pub fn wake() {
        system::send(std::process::id(), SIGCHLD);
    }
}

/// A terminal signals its whole foreground group, except that a hang-up goes to the session's leader alone.
fn reached_too(child: u32, received: &Received) -> bool {
    let is_for_group = match received.signal {
        SIGINT | SIGQUIT | SIGTSTP | SIGWINCH => true,
        SIGHUP | SIGCONT => getsid(None) != Ok(getpid()),
        _ => false,
    };
    received.sender.is_none()
        && is_for_group
        && getpgid(Pid::from_raw(child as i32)) == Ok(getpgrp())
}

/// The shell waits for us, so it learns of Ctrl-Z only if we stop too.
fn stop_ourselves() {
    let stop = SignalSet::of([SIGTSTP]);
    system::send(std::process::id(), SIGTSTP);
    stop.mask(SIG_UNBLOCK);
    stop.mask(SIG_BLOCK);
}
