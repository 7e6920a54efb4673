//! The process and signal calls that neither std nor rustix has.
#![allow(unsafe_code, reason = "each function is one call into libc")]

use std::io;
use std::mem::MaybeUninit;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use gaugelet_sources::watch::Usage;

#[derive(Clone, Copy)]
pub struct SignalSet(libc::sigset_t);

pub struct Received {
    pub signal: i32,
    /// `None` if it came from the kernel, as a terminal's do.
    pub sender: Option<u32>,
}

impl SignalSet {
    pub fn of(signals: impl IntoIterator<Item = i32>) -> SignalSet {
        let mut set = MaybeUninit::uninit();
        // SAFETY: `sigemptyset` fills the set, and `sigaddset` refuses a number that is out of range.
        unsafe {
            libc::sigemptyset(set.as_mut_ptr());
            signals.into_iter().for_each(|signal| _ = libc::sigaddset(set.as_mut_ptr(), signal));
            SignalSet(set.assume_init())
        }
    }

    /// Changes this thread's mask as `how` says, and returns the one before.
    pub fn mask(&self, how: i32) -> SignalSet {
        let mut before = SignalSet::of([]);
        // SAFETY: both are valid sets.
        unsafe { libc::pthread_sigmask(how, &self.0, &mut before.0) };
        before
    }

    /// Takes one of these, which must be blocked, if it has come.
    pub fn take_pending(&self) -> bool {
        let now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: it reads a valid set and time, and writes nothing where the pointer is null.
        unsafe { libc::sigtimedwait(&self.0, std::ptr::null_mut(), &now) > 0 }
    }

    /// Waits for one of these, which must be blocked.
    pub fn wait(&self) -> Received {
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: it writes only `info`, which is valid when zeroed, and whose pid is plain data whoever the sender is.
        unsafe {
            // It fails only when a stop interrupts it.
            while libc::sigwaitinfo(&self.0, info.as_mut_ptr()) < 0 {}
            let info = info.assume_init();
            Received {
                signal: info.si_signo,
                sender: (info.si_code <= 0).then(|| info.si_pid() as u32),
            }
        }
    }
}

/// Sets a signal to be ignored or to its default action, and returns whether it was ignored.
pub fn set_ignored(signal: i32, ignored: bool) -> bool {
    // SAFETY: neither action runs code of ours.
    unsafe {
        libc::signal(signal, if ignored { libc::SIG_IGN } else { libc::SIG_DFL }) == libc::SIG_IGN
    }
}

/// Any signal, real-time ones too. A process that has ended, or that we may not signal, is passed over.
pub fn send(pid: u32, signal: i32) {
    if let Ok(pid @ 1..) = i32::try_from(pid) {
        // SAFETY: it takes two numbers.
        unsafe { libc::kill(pid, signal) };
    }
}

/// glibc reserves 64 MiB of addresses for each thread's heap. Under `ulimit -v`, all threads share one.
pub fn spare_address_space() {
    #[cfg(target_env = "gnu")]
    if rustix::process::getrlimit(rustix::process::Resource::As).current.is_some() {
        // SAFETY: it takes two numbers.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
}

/// The child's pid in the parent, and `None` in the child.
pub fn fork() -> io::Result<Option<u32>> {
    if std::fs::read_dir("/proc/self/task")?.count() != 1 {
        return Err(io::Error::other("a thread was started before the fork"));
    }
    // SAFETY: this is the only thread, so the child inherits no lock that another holds.
    match unsafe { libc::fork() } {
        ..0 => Err(io::Error::last_os_error()),
        pid => Ok((pid > 0).then_some(pid as u32)),
    }
}

/// Reaps one of this thread's children, if any has ended.
pub fn reap() -> Option<(u32, ExitStatus, Usage)> {
    let (mut status, mut usage) = (0, MaybeUninit::<libc::rusage>::zeroed());
    // SAFETY: it writes only to these two, and a zeroed `rusage` is valid.
    let (pid, usage) = unsafe {
        (
            libc::wait4(-1, &mut status, libc::WNOHANG | libc::__WNOTHREAD, usage.as_mut_ptr()),
            usage.assume_init(),
        )
    };
    let micros = |time: libc::timeval| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
    let usage = Usage {
        counters: [
            micros(usage.ru_utime),
            micros(usage.ru_stime),
            usage.ru_majflt as u64,
            usage.ru_inblock as u64 * 512,
            usage.ru_oublock as u64 * 512,
        ],
        largest_rss_bytes: Some(usage.ru_maxrss as u64 * 1024),
    };
    (pid > 0).then(|| (pid as u32, ExitStatus::from_raw(status), usage))
}
