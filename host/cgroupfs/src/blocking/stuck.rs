//! The reads that have not returned. Each holds a thread, so their number is bounded.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use gaugelet_model::health::Health;
use parking_lot::Mutex;
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

const TIMEOUT: Duration = Duration::from_secs(1);
const MIN_TIMEOUT: Duration = Duration::from_millis(10);
/// Each read that got stuck this recently halves the timeout, so that many together delay a collection little.
const RECENT: Duration = Duration::from_secs(5);
/// When this many of a source's files of one name block, the rest most likely wait for the same lock.
const MAX_PER_NAME: usize = 4;
const MAX_THREADS: usize = 128;
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
const CHECK_TIMEOUT: Duration = Duration::from_millis(20);

static STUCK: Mutex<Vec<StuckRead>> = Mutex::new(Vec::new());

struct StuckRead {
    path: PathBuf,
    source: Health,
    /// The first answer of a check. It holds `None` if there was no such file.
    inode: Option<Option<u64>>,
    /// A check that has not returned.
    check: Option<Receiver<Option<u64>>>,
    thread: JoinHandle<()>,
    since: Instant,
    checked_at: Instant,
    /// The file has been removed or replaced, so its path may be read again.
    is_replaced: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("it blocks, so it is left out until the read returns")]
pub struct BlockedError;

/// Why a file is not read.
#[derive(Debug, thiserror::Error)]
pub enum Reason {
    #[error("cannot read {}: {}", .0.display(), BlockedError)]
    Blocked(PathBuf),
    #[error("{} files named {} block, so no other is read until one returns", MAX_PER_NAME, .0.display())]
    TooManyOfName(OsString),
    #[error("{} reads block, so no file is read until one returns", MAX_THREADS)]
    TooMany,
}

pub struct Refusal {
    pub position: usize,
    pub reason: Reason,
}

pub fn add(path: PathBuf, source: Health, thread: JoinHandle<()>) {
    let now = Instant::now();
    let mut read = StuckRead {
        path,
        source,
        inode: None,
        check: None,
        thread,
        since: now,
        checked_at: now,
        is_replaced: false,
    };
    read.check_if_replaced();
    STUCK.lock().push(read);
}

/// How long the next read may take.
pub fn timeout() -> Duration {
    let recent = STUCK.lock().iter().filter(|read| read.since.elapsed() < RECENT).count();
    (TIMEOUT / 2u32.saturating_pow(recent as u32)).max(MIN_TIMEOUT)
}

/// The first of `paths` that must not be read now. While nothing is stuck, `paths` is not iterated.
pub fn first_refusal(
    paths: impl IntoIterator<Item = impl AsRef<Path>>,
    source: &Health,
) -> Option<Refusal> {
    let mut stuck = STUCK.lock();
    stuck.retain(|read| !read.thread.is_finished());
    if stuck.is_empty() {
        return None;
    }
    for read in stuck.iter_mut().filter(|read| read.checked_at.elapsed() > CHECK_INTERVAL) {
        read.check_if_replaced();
    }
    paths.into_iter().enumerate().find_map(|(position, path)| {
        Some(Refusal { position, reason: reason_against(path.as_ref(), source, &stuck)? })
    })
}

fn reason_against(path: &Path, source: &Health, stuck: &[StuckRead]) -> Option<Reason> {
    let name = path.file_name()?;
    let same_name =
        stuck.iter().filter(|read| !read.is_replaced && read.path.file_name() == Some(name));
    if same_name.clone().any(|read| read.path == path) {
        Some(Reason::Blocked(path.to_owned()))
    } else if same_name.filter(|read| read.source == *source).count() >= MAX_PER_NAME {
        Some(Reason::TooManyOfName(name.to_owned()))
    } else if stuck.len() >= MAX_THREADS {
        Some(Reason::TooMany)
    } else {
        None
    }
}

impl StuckRead {
    /// The way to the file may be what blocks, as on a dead mount, so another thread looks at it.
    fn check_if_replaced(&mut self) {
        self.checked_at = Instant::now();
        let wait = if self.check.is_some() { Duration::ZERO } else { CHECK_TIMEOUT };
        let Some(check) = self.check.take().or_else(|| start_check(self.path.clone())) else {
            return;
        };
        match check.recv_timeout(wait) {
            Ok(inode) => self.is_replaced = *self.inode.get_or_insert(inode) != inode,
            Err(_) => self.check = Some(check),
        }
    }
}

fn start_check(path: PathBuf) -> Option<Receiver<Option<u64>>> {
    let (sender, receiver) = channel();
    let builder = thread::Builder::new().name("files".to_owned());
    builder.spawn(move || sender.send(inode_of(&path))).ok().map(|_| receiver)
}

/// Takes the inode from the kernel's cache, because asking a hung FUSE server such as LXCFS would block too.
fn inode_of(path: &Path) -> Option<u64> {
    statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::INO).ok().map(|status| status.stx_ino)
}
