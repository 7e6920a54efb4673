//! Getting the text of one cgroup file, from the kernel or from what is known of it.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

use crate::blocking::{self, Blocked, Late};
use crate::descriptors::{FdBudget, OpenFile, Permit};
use crate::files::Buffer;

/// With many dying cgroups beneath it, a `memory.stat` can take seconds.
const SLOW_READ: Duration = Duration::from_millis(500);
/// A slow file is left alone for this many times as long as it took, up to a limit.
const REST_FACTOR: u32 = 20;
/// One slow read may be an accident, so the first rest is short.
const MAX_FIRST_REST: Duration = Duration::from_secs(10);
const MAX_REST: Duration = Duration::from_secs(120);
/// How long after its rest a slow file's last text stands in for a read that has not returned.
const MAX_OVERDUE: Duration = Duration::from_secs(60);

/// What is known of one workload's file.
#[derive(Default)]
pub enum Known {
    #[default]
    Nothing,
    Open(OpenFile),
    Missing,
    /// A setting's text, which stands until its cgroup is written to.
    Unchanged(Box<str>),
    Slow(Box<Slow>),
}

#[derive(Default)]
pub struct Slow {
    /// What its last slow read gave.
    text: Option<String>,
    rests_until: Duration,
    /// A read that was given up on.
    pending: Option<Late<Fetched>>,
}

/// What may be remembered of a file.
#[derive(Clone, Copy)]
pub struct Policy {
    pub descriptor: bool,
    pub absence: bool,
    pub text: bool,
}

pub enum Text {
    Fresh(String),
    /// From an earlier collection.
    Stale(String),
}

pub enum Plan {
    Known(io::Result<Text>),
    Read(Fetch),
}

/// A read that another thread can make.
pub enum Fetch {
    OpenFile(OpenFile),
    /// With a permit, the file stays open.
    Path(PathBuf, Option<Permit>),
}

pub struct Fetched {
    text: io::Result<String>,
    kept: Option<OpenFile>,
    started: Duration,
    ended: Duration,
}

impl Fetch {
    pub fn run(self, buffer: &mut Buffer) -> Fetched {
        let started = rough_time();
        let mut kept = None;
        let mut read = |file: &File| buffer.read(file).map(|text| text.into_owned());
        let text = match self {
            Fetch::OpenFile(open) => read(&open.file).inspect(|_| kept = Some(open)),
            Fetch::Path(path, permit) => File::open(path).and_then(|file| {
                read(&file).inspect(|_| kept = permit.map(|permit| permit.keep(file)))
            }),
        };
        Fetched { text, kept, started, ended: rough_time() }
    }
}

impl Fetched {
    pub fn has_failed(&self) -> bool {
        self.text.is_err()
    }

    pub fn is_slow(&self) -> bool {
        self.ended - self.started > SLOW_READ
    }
}

impl Known {
    pub fn stands_until_a_write(&self) -> bool {
        matches!(self, Known::Missing | Known::Unchanged(_))
    }

    /// Takes the result of a read that was given up on, if it has come. True if the file now rests.
    pub fn take_late_result(&mut self) -> bool {
        let Known::Slow(slow) = self else { return false };
        let Some(fetched) = slow.pending.as_ref().and_then(Late::take) else { return false };
        let rests = fetched.is_slow() && !fetched.has_failed();
        *self = if rests { self.resting(&fetched) } else { Known::Nothing };
        rests
    }

    pub fn plan(
        &mut self,
        policy: Policy,
        path: impl FnOnce() -> PathBuf,
        budget: &FdBudget,
    ) -> Plan {
        match self {
            Known::Missing if policy.absence => return Plan::Known(Err(Errno::NOENT.into())),
            Known::Unchanged(text) if policy.text => {
                return Plan::Known(Ok(Text::Fresh(text.to_string())));
            }
            Known::Slow(slow) if rough_time() < slow.rests_until => {
                let text = slow.text.clone().map(Text::Stale);
                return Plan::Known(
                    text.ok_or_else(|| io::Error::other("it was slow, and failed")),
                );
            }
            Known::Slow(_) => return Plan::Read(Fetch::Path(path(), None)),
            _ => {}
        }
        Plan::Read(match std::mem::take(self) {
            Known::Open(kept) if !policy.text => Fetch::OpenFile(kept),
            _ if policy.descriptor && !policy.text => Fetch::Path(path(), budget.reserve()),
            _ => Fetch::Path(path(), None),
        })
    }

    /// Remembers what it may of a planned read, and gives the text.
    pub fn learn(
        &mut self,
        result: Result<Fetched, Blocked<Fetched>>,
        policy: Policy,
    ) -> io::Result<Text> {
        let mut fetched = match result {
            Ok(fetched) => fetched,
            Err(blocked) => return self.wait_for(blocked),
        };
        *self = match &fetched.text {
            _ if fetched.is_slow() => self.resting(&fetched),
            Ok(text) if policy.text => Known::Unchanged(text.as_str().into()),
            Err(error) if policy.absence && error.kind() == io::ErrorKind::NotFound => {
                Known::Missing
            }
            _ => fetched.kept.take().map_or(Known::Nothing, Known::Open),
        };
        fetched.text.map(Text::Fresh)
    }

    fn resting(&self, fetched: &Fetched) -> Known {
        let was_slow = matches!(self, Known::Slow(slow) if !slow.rests_until.is_zero());
        let limit = if was_slow { MAX_REST } else { MAX_FIRST_REST };
        let rest = ((fetched.ended - fetched.started) * REST_FACTOR).min(limit);
        let text = fetched.text.as_ref().ok().cloned();
        Known::Slow(Box::new(Slow { text, rests_until: fetched.ended + rest, pending: None }))
    }

    fn wait_for(&mut self, blocked: Blocked<Fetched>) -> io::Result<Text> {
        let mut slow = match std::mem::take(self) {
            Known::Slow(slow) => slow,
            _ => Box::default(),
        };
        slow.pending = blocked.late.or(slow.pending.take());
        let is_recent = rough_time() < slow.rests_until + MAX_OVERDUE;
        let text = if is_recent { slow.text.clone() } else { None };
        *self = Known::Slow(slow);
        text.map(Text::Stale).ok_or_else(blocking::error)
    }
}

/// Right to a few milliseconds, and far cheaper than the exact clock.
fn rough_time() -> Duration {
    let now = clock_gettime(ClockId::MonotonicCoarse);
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}
