//! Passing signals on to the command. They are blocked and waited for, and never handled, so the
//! command inherits our caller's dispositions: what `nohup` ignored stays ignored.

use std::cell::Cell;
use std::process;
use std::time::Duration;

use gaugelet_util::stderr;
use libc::{
    SIG_BLOCK, SIG_SETMASK, SIG_UNBLOCK, SIGBUS, SIGCHLD, SIGCONT, SIGFPE, SIGHUP, SIGILL, SIGINT,
    SIGQUIT, SIGSEGV, SIGSYS, SIGTERM, SIGTRAP, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH,
};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use super::system::{
    Received, SignalSet, is_in_our_process_group, is_session_leader, send_signal, set_ignored,
};

/// These end a watch that has no command to pass them on to.
pub const STOP_SIGNALS: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// Our own faults, and the two signals with which a terminal stops a whole background job.
const NOT_FORWARDED: [i32; 8] =
    [SIGILL, SIGTRAP, SIGBUS, SIGFPE, SIGSEGV, SIGSYS, SIGTTIN, SIGTTOU];
const STDERR_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Signals {
    blocked: SignalSet,
    inherited_mask: SignalSet,
    was_sigchld_ignored: bool,
    got_stop_signal: Cell<bool>,
}

impl Signals {
    /// Call this before any thread starts, so that all threads inherit the mask.
    pub fn block() -> Signals {
        let blocked =
            SignalSet::of((1..=libc::SIGRTMAX()).filter(|signal| !NOT_FORWARDED.contains(signal)));
        // While SIGCHLD is ignored, the kernel throws away children's statuses.
        let was_sigchld_ignored = set_ignored(SIGCHLD, false);
        let inherited_mask = blocked.mask(SIG_BLOCK);
        Signals { blocked, inherited_mask, was_sigchld_ignored, got_stop_signal: Cell::new(false) }
    }

    /// Undoes [`Signals::block`], in the forked child.
    pub fn restore(&self) {
        set_ignored(SIGCHLD, self.was_sigchld_ignored);
        self.inherited_mask.mask(SIG_SETMASK);
    }

    /// Waits for the next signal and returns it. Sends it to `child` too, unless the terminal has.
    pub fn relay(&self, child: Option<u32>) -> i32 {
        loop {
            let received = self.blocked.wait();
            let signal = received.signal;
            if signal == SIGCHLD {
                return signal;
            }
            // Our own SIGPIPE or SIGXFSZ does not concern the command.
            if received.sender == Some(process::id()) {
                continue;
            }
            if let Some(child) = child
                && !terminal_also_signalled(child, &received)
            {
                send_signal(child, signal);
            }
            if signal == SIGTSTP {
                suspend_self();
            }
            if STOP_SIGNALS.contains(&signal) {
                self.got_stop_signal.set(true);
            }
            return signal;
        }
    }

    /// Waits for a slow reader of stderr, such as a pager, until it is done or we are told to stop.
    pub fn wait_for_stderr(&self) {
        while !self.got_stop_signal.get() && !stderr::flush(STDERR_POLL_INTERVAL) {
            self.got_stop_signal.set(SignalSet::of(STOP_SIGNALS).take_pending());
        }
    }

    /// Kills this process with the signal that killed the command, because a shell stops its script
    /// only if a child died of Ctrl-C. Returns in a container's first process, which is immune.
    pub fn exit_by_signal(&self, signal: i32) {
        stderr::flush_at_exit();
        // Our core dump could overwrite the command's, and RLIMIT_CORE does not stop a piped one.
        if set_dumpable_behavior(DumpableBehavior::NotDumpable).is_ok() {
            set_ignored(signal, false);
            SignalSet::of([signal]).mask(SIG_UNBLOCK);
            send_signal(process::id(), signal);
        }
    }

    /// Makes [`relay`](Signals::relay) return, from another thread.
    pub fn wake() {
        send_signal(process::id(), SIGCHLD);
    }
}

/// A terminal signals its whole foreground group, except that a hang-up goes only to the session's leader.
fn terminal_also_signalled(child: u32, received: &Received) -> bool {
    let is_for_group = match received.signal {
        SIGINT | SIGQUIT | SIGTSTP | SIGWINCH => true,
        SIGHUP | SIGCONT => !is_session_leader(),
        _ => false,
    };
    received.sender.is_none() && is_for_group && is_in_our_process_group(child)
}

/// Stops this process until SIGCONT. The shell waits for us, so it notices Ctrl-Z only if we stop too.
fn suspend_self() {
    let stop = SignalSet::of([SIGTSTP]);
    send_signal(process::id(), SIGTSTP);
    stop.mask(SIG_UNBLOCK);
    stop.mask(SIG_BLOCK);
}
