//! The threads that wait for the kernel's notifications and for timers, all on one epoll instance.
//!
//! The thread that wakes does the work itself, since a handover would lose the race with `rmdir`.
//! Another thread is always left waiting, so a file that blocks delays no other cgroup.
//! <https://man7.org/linux/man-pages/man7/epoll.7.html>

use std::collections::{BTreeSet, HashMap};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use gaugelet_model::snapshot::monotonic_nanos;
use parking_lot::Mutex;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;
use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, clock_gettime,
    timerfd_create, timerfd_settime,
};

/// One for inotify, one for a visit, and one that waits.
const KEPT_THREADS: usize = 3;
const MAX_THREADS: usize = 16;
const STACK_BYTES: usize = 256 << 10;
const HIGHEST_PRIORITY: i32 = -20;
/// In a storm of new cgroups, the threads use this much of one CPU for them, after a burst.
const CPU_SHARE: f64 = 0.2;
const BURST_SECONDS: f64 = 2.0;

// The keys of epoll's events. A life's two keys are made from its id, which starts at 1.
const STOP: u64 = u64::MAX;
const TIMER: u64 = 0;
const INOTIFY: u64 = 1;

pub type LifeId = u64;
pub type Handler = Arc<dyn Fn(Event) + Send + Sync>;

pub enum Event {
    Inotify,
    Life(LifeId, Cause),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    /// `cgroup.events` has changed.
    Notified,
    /// A process has exited, or `memory.events` has changed.
    Other,
    Timer,
}

pub struct Poller {
    epoll: OwnedFd,
    timer: OwnedFd,
    stop: OwnedFd,
    timers: Mutex<Timers>,
    threads: AtomicUsize,
    waiting_threads: AtomicUsize,
    cpu: Mutex<CpuCredit>,
}

/// Each life has at most one timer. The times are monotonic nanoseconds.
#[derive(Default)]
struct Timers {
    by_time: BTreeSet<(u64, LifeId)>,
    by_life: HashMap<LifeId, u64>,
}

/// A token bucket of CPU time.
struct CpuCredit {
    seconds: f64,
    refilled_at: Instant,
}

impl Poller {
    pub fn new() -> io::Result<Poller> {
        let poller = Poller {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            timer: timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?,
            stop: eventfd(0, EventfdFlags::CLOEXEC)?,
            timers: Mutex::default(),
            threads: AtomicUsize::new(0),
            waiting_threads: AtomicUsize::new(0),
            cpu: Mutex::new(CpuCredit { seconds: BURST_SECONDS, refilled_at: Instant::now() }),
        };
        poller.add(&poller.timer, TIMER, EventFlags::IN | EventFlags::ET)?;
        poller.add(&poller.stop, STOP, EventFlags::IN)?;
        Ok(poller)
    }

    pub fn start(self: &Arc<Self>, handler: Handler) -> io::Result<()> {
        (0..KEPT_THREADS).try_for_each(|_| self.add_thread(&handler)).inspect_err(|_| self.stop())
    }

    pub fn stop(&self) {
        _ = rustix::io::write(&self.stop, &1u64.to_ne_bytes());
    }

    /// Asks for one [`Event::Inotify`], so that only one thread follows the trees at a time.
    pub fn watch_inotify(&self, inotify: impl AsFd, is_new: bool) -> io::Result<()> {
        let flags = EventFlags::IN | EventFlags::ONESHOT;
        if is_new {
            return self.add(inotify, INOTIFY, flags);
        }
        Ok(epoll::modify(&self.epoll, inotify, EventData::new_u64(INOTIFY), flags)?)
    }

    /// Reports each change of a cgroup file until it is closed. The kernel wakes a poll sooner than inotify.
    pub fn watch_file(&self, file: impl AsFd, life: LifeId, cause: Cause) -> io::Result<()> {
        self.add(file, key_of(life, cause), EventFlags::PRI | EventFlags::ET)
    }

    pub fn watch_exit(&self, pidfd: impl AsFd, life: LifeId) -> io::Result<()> {
        self.add(pidfd, key_of(life, Cause::Other), EventFlags::IN | EventFlags::ONESHOT)
    }

    /// Raises an event for the life after `delay`, unless one is due sooner.
    pub fn schedule(&self, life: LifeId, delay: Duration) {
        let at = monotonic_nanos() + delay.as_nanos() as u64;
        let timers = &mut *self.timers.lock();
        match timers.by_life.get(&life) {
            Some(&known) if known <= at => return,
            Some(&known) => _ = timers.by_time.remove(&(known, life)),
            None => {}
        }
        timers.by_life.insert(life, at);
        timers.by_time.insert((at, life));
        if timers.by_time.first() == Some(&(at, life)) {
            self.set_timer(at);
        }
    }

    /// Sleeps if the threads have used more than their share.
    pub fn keep_to_share_of_cpu(&self) {
        let debt = -self.spend(0.0);
        if debt > 0.0 {
            thread::sleep(Duration::from_secs_f64(debt.min(BURST_SECONDS) / CPU_SHARE));
        }
    }

    /// Returns the credit that is left.
    fn spend(&self, seconds: f64) -> f64 {
        let mut cpu = self.cpu.lock();
        let earned = cpu.refilled_at.elapsed().as_secs_f64() * CPU_SHARE;
        cpu.refilled_at = Instant::now();
        cpu.seconds = (cpu.seconds + earned - seconds).clamp(-BURST_SECONDS, BURST_SECONDS);
        cpu.seconds
    }

    fn add(&self, source: impl AsFd, key: u64, flags: EventFlags) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, source, EventData::new_u64(key), flags)?)
    }

    fn set_timer(&self, at: u64) {
        let it_value =
            Timespec { tv_sec: (at / 1_000_000_000) as _, tv_nsec: (at % 1_000_000_000) as _ };
        let time = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &time).expect("the time is valid");
    }

    /// Takes one life that is due. The timer then fires for the next, which may go to another thread.
    fn take_due(&self) -> Option<LifeId> {
        let timers = &mut *self.timers.lock();
        let is_due = timers.by_time.first()?.0 <= monotonic_nanos();
        let due = if is_due { timers.by_time.pop_first() } else { None };
        if let Some((next, _)) = timers.by_time.first() {
            self.set_timer(*next);
        }
        let (_, life) = due?;
        timers.by_life.remove(&life);
        Some(life)
    }

    fn add_thread(self: &Arc<Self>, handler: &Handler) -> io::Result<()> {
        let (poller, handler) = (self.clone(), handler.clone());
        let builder = thread::Builder::new().name("endings".to_owned()).stack_size(STACK_BYTES);
        self.threads.fetch_add(1, Ordering::Relaxed);
        self.waiting_threads.fetch_add(1, Ordering::Relaxed);
        builder.spawn(move || poller.run(&handler)).map(drop).inspect_err(|_| {
            self.threads.fetch_sub(1, Ordering::Relaxed);
            self.waiting_threads.fetch_sub(1, Ordering::Relaxed);
        })
    }

    fn run(self: Arc<Self>, handler: &Handler) {
        // This needs CAP_SYS_NICE or RLIMIT_NICE. Without it, more races are lost on a busy machine.
        _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), HIGHEST_PRIORITY);
        let mut used = 0.0;
        while let Some(event) = self.next_event() {
            let was_last = self.waiting_threads.fetch_sub(1, Ordering::Relaxed) == 1;
            if was_last && self.threads.load(Ordering::Relaxed) < MAX_THREADS {
                // If no thread can be had, events wait for those that there are.
                _ = self.add_thread(handler);
            }
            // A cgroup at its memory limit notifies 100 times a second. If that counted, a few
            // dozen of them would keep every new cgroup from being noticed.
            let counts = matches!(event, Event::Inotify | Event::Life(_, Cause::Timer));
            handler(event);
            let before = std::mem::replace(&mut used, thread_cpu_seconds());
            if counts {
                self.spend(used - before);
            }
            if self.waiting_threads.fetch_add(1, Ordering::Relaxed) >= KEPT_THREADS {
                break;
            }
        }
        self.waiting_threads.fetch_sub(1, Ordering::Relaxed);
        self.threads.fetch_sub(1, Ordering::Relaxed);
    }

    /// `None` once the poller has stopped.
    fn next_event(&self) -> Option<Event> {
        loop {
            let mut room = [MaybeUninit::uninit(); 1];
            let key = match epoll::wait(&self.epoll, &mut room, None) {
                Ok(([event], _)) => event.data.u64(),
                Ok(_) | Err(Errno::INTR) => continue,
                Err(error) => {
                    tracing::warn!("cgroups are no longer watched: {error}");
                    return None;
                }
            };
            return Some(match key {
                STOP => return None,
                INOTIFY => Event::Inotify,
                TIMER => match self.take_due() {
                    Some(life) => Event::Life(life, Cause::Timer),
                    None => continue,
                },
                _ if key == key_of(key / 2, Cause::Notified) => {
                    Event::Life(key / 2, Cause::Notified)
                }
                _ => Event::Life(key / 2, Cause::Other),
            });
        }
    }
}

fn key_of(life: LifeId, cause: Cause) -> u64 {
    life * 2 + u64::from(cause == Cause::Notified)
}

fn thread_cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}
