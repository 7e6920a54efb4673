//! The process and signal calls that neither std nor rustix has.
#![allow(unsafe_code, reason = "each function is one call into libc")]

use std::io;
use std::mem::MaybeUninit;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use gaugelet_sources::run::ProcessUsage;

#[derive(Clone, Copy)]
pub struct SignalSet(libc::sigset_t);

pub struct Received {
    pub signal: i32,
    /// The sender's pid, or `None` for the kernel, which sends a terminal's signals.
    pub sender: Option<u32>,
}

/// A child that has ended.
pub struct Reaped {
    pub pid: u32,
    pub status: ExitStatus,
    pub usage: ProcessUsage,
}

impl SignalSet {
    pub fn of(signals: impl IntoIterator<Item = i32>) -> SignalSet {
        let mut set = MaybeUninit::uninit();
        // SAFETY: `sigemptyset` fills the set, and `sigaddset` refuses a number that is out of range.
        unsafe {
            libc::sigemptyset(set.as_mut_ptr());
            for signal in signals {
                libc::sigaddset(set.as_mut_ptr(), signal);
            }
            SignalSet(set.assume_init())
        }
    }

    /// Changes this thread's mask as `how` says, and returns the previous mask.
    pub fn mask(&self, how: i32) -> SignalSet {
        let mut before = SignalSet::of([]);
        // SAFETY: both pointers are to valid sets.
        unsafe { libc::pthread_sigmask(how, &self.0, &mut before.0) };
        before
    }

    /// Consumes a pending signal of this set, and returns whether there was one. The set must be blocked.
    pub fn take_pending(&self) -> bool {
        let now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the set and the time are valid, and the call accepts a null pointer for its result.
        unsafe { libc::sigtimedwait(&self.0, std::ptr::null_mut(), &now) > 0 }
    }

    /// Waits for a signal of this set, which must be blocked.
    pub fn wait(&self) -> Received {
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: the call writes only `info`, which is valid when zeroed. Its pid is plain data for any sender.
        unsafe {
            // The call fails only if the process is stopped and continued.
            while libc::sigwaitinfo(&self.0, info.as_mut_ptr()) < 0 {}
            let info = info.assume_init();
            let sender = if info.si_code <= 0 { Some(info.si_pid() as u32) } else { None };
            Received { signal: info.si_signo, sender }
        }
    }
}

/// Sets a signal to be ignored or to its default action, and returns whether it was ignored.
pub fn set_ignored(signal: i32, ignored: bool) -> bool {
    let action = if ignored { libc::SIG_IGN } else { libc::SIG_DFL };
    // SAFETY: neither action runs code of ours.
    unsafe { libc::signal(signal, action) == libc::SIG_IGN }
}

/// Sends any signal, real-time ones too. Does nothing if the process is gone or we may not signal it.
pub fn send_signal(pid: u32, signal: i32) {
    if let Ok(pid @ 1..) = i32::try_from(pid) {
        // SAFETY: the call takes no pointer.
        unsafe { libc::kill(pid, signal) };
    }
}

/// A group or a session that began outside our pid namespace has the id 0, which rustix cannot hold.
pub fn is_in_our_process_group(pid: u32) -> bool {
    // SAFETY: the calls take no pointer.
    unsafe { libc::getpgid(pid as i32) == libc::getpgrp() }
}

pub fn is_session_leader() -> bool {
    // SAFETY: the calls take no pointer.
    unsafe { libc::getsid(0) == libc::getpid() }
}

/// Under `ulimit -v`, makes all threads share one arena, since glibc reserves 64 MiB of addresses for each.
pub fn limit_malloc_arenas() {
    #[cfg(target_env = "gnu")]
    if rustix::process::getrlimit(rustix::process::Resource::As).current.is_some() {
        // SAFETY: the call takes no pointer.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
}

/// Returns the child's pid in the parent, and `None` in the child.
pub fn fork() -> io::Result<Option<u32>> {
    if std::fs::read_dir("/proc/self/task")?.count() != 1 {
        return Err(io::Error::other("a thread was started before the fork"));
    }
    // SAFETY: this is the only thread, so the child inherits no lock that another holds.
    match unsafe { libc::fork() } {
        ..0 => Err(io::Error::last_os_error()),
        0 => Ok(None),
        pid => Ok(Some(pid as u32)),
    }
}

/// Reaps one of this thread's children, if any has ended.
pub fn reap() -> Option<Reaped> {
    let mut status = 0;
    // SAFETY: `rusage` holds only numbers, so it is valid when zeroed.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: the call writes only to `status` and `usage`.
    let pid =
        unsafe { libc::wait4(-1, &mut status, libc::WNOHANG | libc::__WNOTHREAD, &mut usage) };
    if pid <= 0 {
        return None;
    }
    let micros = |time: libc::timeval| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
    let usage = ProcessUsage {
        user_usec: micros(usage.ru_utime),
        system_usec: micros(usage.ru_stime),
        major_faults: usage.ru_majflt as u64,
        read_bytes: usage.ru_inblock as u64 * 512,
        write_bytes: usage.ru_oublock as u64 * 512,
        largest_rss_bytes: Some(usage.ru_maxrss as u64 * 1024),
    };
    Some(Reaped { pid: pid as u32, status: ExitStatus::from_raw(status), usage })
}
