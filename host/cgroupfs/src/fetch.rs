//! Getting the text of one cgroup file, from the kernel or from what an earlier read cached.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

use crate::blocking::{self, Blocked, LateResult};
use crate::buffer::Buffer;
use crate::descriptors::{FdBudget, OpenFile, Permit};

/// With many dying cgroups beneath it, a `memory.stat` can take seconds.
const SLOW_READ: Duration = Duration::from_millis(500);
/// A slow file is not read again for this many times as long as its read took, up to a limit.
const BACKOFF_FACTOR: u32 = 20;
/// One slow read may be an accident, so the first back-off is short.
const MAX_FIRST_BACKOFF: Duration = Duration::from_secs(10);
const MAX_BACKOFF: Duration = Duration::from_secs(120);
/// How long after its back-off a slow file's last text stands in for a read that has not returned.
const MAX_OVERDUE: Duration = Duration::from_secs(60);

/// What is kept of one workload's file between reads.
#[derive(Default)]
pub enum CachedRead {
    #[default]
    Nothing,
    Open(OpenFile),
    Missing,
    /// A limit's text, which is valid until its cgroup is written to.
    Limit(Box<str>),
    Slow(Box<SlowFile>),
}

#[derive(Default)]
pub struct SlowFile {
    last_text: Option<String>,
    /// By [`coarse_now`]. Zero until a slow read has returned.
    retry_at: Duration,
    /// A read that timed out.
    pending: Option<LateResult<Fetched>>,
}

/// What may be kept of a file. The default keeps nothing.
#[derive(Clone, Copy, Default)]
pub struct CachePolicy<'a> {
    /// With a budget, the file may stay open.
    pub descriptors: Option<&'a FdBudget>,
    pub keeps_absence: bool,
    pub keeps_text: bool,
    pub backs_off_if_slow: bool,
}

pub struct FileText {
    pub text: String,
    /// The text is from an earlier collection.
    pub is_stale: bool,
}

pub enum Plan {
    Cached(io::Result<FileText>),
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
    open_file: Option<OpenFile>,
    duration: Duration,
    ended: Duration,
}

impl Fetch {
    pub fn run(self, buffer: &mut Buffer) -> Fetched {
        let started = coarse_now();
        let mut open_file = None;
        let text = self.read(buffer, &mut open_file);
        let ended = coarse_now();
        Fetched { text, open_file, duration: ended - started, ended }
    }

    /// Sets `kept` if the read succeeded and the file may stay open.
    fn read(self, buffer: &mut Buffer, kept: &mut Option<OpenFile>) -> io::Result<String> {
        let text;
        match self {
            Fetch::OpenFile(open) => {
                text = buffer.read(&open.file)?;
                *kept = Some(open);
            }
            Fetch::Path(path, permit) => {
                let file = File::open(path)?;
                text = buffer.read(&file)?;
                *kept = permit.map(|permit| permit.keep(file));
            }
        }
        Ok(text.into_owned())
    }
}

impl Fetched {
    pub fn has_failed(&self) -> bool {
        self.text.is_err()
    }

    pub fn is_slow(&self) -> bool {
        self.duration > SLOW_READ
    }
}

impl CachedRead {
    pub fn is_valid_until_write(&self) -> bool {
        matches!(self, CachedRead::Missing | CachedRead::Limit(_))
    }

    /// Takes the result of a read that timed out, if it has come. True if that starts a back-off.
    pub fn take_late_result(&mut self) -> bool {
        let CachedRead::Slow(slow) = self else { return false };
        let Some(fetched) = slow.pending.as_ref().and_then(LateResult::take) else { return false };
        let backs_off = fetched.is_slow() && !fetched.has_failed();
        *self = if backs_off { self.backed_off(&fetched) } else { CachedRead::Nothing };
        backs_off
    }

    /// Decides whether the cache can answer, or else how to read the file.
    pub fn plan(&mut self, policy: CachePolicy<'_>, path: impl FnOnce() -> PathBuf) -> Plan {
        match self {
            CachedRead::Missing if policy.keeps_absence => Plan::Cached(Err(Errno::NOENT.into())),
            CachedRead::Limit(text) if policy.keeps_text => {
                Plan::Cached(Ok(FileText { text: text.to_string(), is_stale: false }))
            }
            CachedRead::Slow(slow) if coarse_now() < slow.retry_at => Plan::Cached(
                slow.stale_text().ok_or_else(|| io::Error::other("it was slow, and failed")),
            ),
            CachedRead::Slow(_) => Plan::Read(Fetch::Path(path(), None)),
            _ => Plan::Read(match std::mem::take(self) {
                CachedRead::Open(file) if policy.descriptors.is_some() => Fetch::OpenFile(file),
                _ => Fetch::Path(path(), policy.descriptors.and_then(FdBudget::reserve)),
            }),
        }
    }

    /// Keeps what the policy allows of a planned read, and returns the text.
    pub fn store(
        &mut self,
        result: Result<Fetched, Blocked<Fetched>>,
        policy: CachePolicy<'_>,
    ) -> io::Result<FileText> {
        let mut fetched = match result {
            Ok(fetched) => fetched,
            Err(blocked) => return self.store_blocked(blocked),
        };
        *self = match &fetched.text {
            _ if fetched.is_slow() && policy.backs_off_if_slow => self.backed_off(&fetched),
            Ok(text) if policy.keeps_text => CachedRead::Limit(text.as_str().into()),
            Err(error) if policy.keeps_absence && error.kind() == io::ErrorKind::NotFound => {
                CachedRead::Missing
            }
            _ => fetched.open_file.take().map_or(CachedRead::Nothing, CachedRead::Open),
        };
        fetched.text.map(|text| FileText { text, is_stale: false })
    }

    fn backed_off(&self, fetched: &Fetched) -> CachedRead {
        let was_slow = matches!(self, CachedRead::Slow(slow) if !slow.retry_at.is_zero());
        let limit = if was_slow { MAX_BACKOFF } else { MAX_FIRST_BACKOFF };
        CachedRead::Slow(Box::new(SlowFile {
            last_text: fetched.text.as_ref().ok().cloned(),
            retry_at: fetched.ended + (fetched.duration * BACKOFF_FACTOR).min(limit),
            pending: None,
        }))
    }

    fn store_blocked(&mut self, blocked: Blocked<Fetched>) -> io::Result<FileText> {
        let mut slow = match std::mem::take(self) {
            CachedRead::Slow(slow) => slow,
            _ => Box::default(),
        };
        slow.pending = blocked.late.or(slow.pending.take());
        let is_recent = coarse_now() < slow.retry_at + MAX_OVERDUE;
        let text = if is_recent { slow.stale_text() } else { None };
        *self = CachedRead::Slow(slow);
        text.ok_or_else(blocking::error)
    }
}

impl SlowFile {
    fn stale_text(&self) -> Option<FileText> {
        Some(FileText { text: self.last_text.clone()?, is_stale: true })
    }
}

/// Monotonic time, right to a few milliseconds, and far cheaper than the exact clock.
fn coarse_now() -> Duration {
    let now = clock_gettime(ClockId::MonotonicCoarse);
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}
