//! A budget for files that stay open. Reading an open file costs a third of an open, read and close.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit, setrlimit};

/// Each open file holds about 4.6 kB of kernel memory.
const MAX_OPEN_FILES: u64 = 16_384;

pub struct FdBudget {
    max_open: AtomicUsize,
    /// Each permit and open file holds a clone, so the reference count is the number in use.
    count: Arc<()>,
}

pub struct OpenFile {
    pub file: File,
    _counted: Arc<()>,
}

/// The right to keep one file open.
pub struct Permit(Arc<()>);

impl Permit {
    pub fn keep(self, file: File) -> OpenFile {
        OpenFile { file, _counted: self.0 }
    }
}

impl FdBudget {
    /// Raises the soft limit on open files to the hard one, and takes half.
    pub fn claim() -> FdBudget {
        let mut limit = getrlimit(Resource::Nofile);
        limit.current = limit.maximum;
        if let Err(error) = setrlimit(Resource::Nofile, limit) {
            tracing::debug!("cannot raise the limit on open files: {error}");
        }
        FdBudget { max_open: share_of_limit(2).into(), count: Arc::default() }
    }

    pub fn reserve(&self) -> Option<Permit> {
        self.reserve_within(self.max_open.load(Ordering::Relaxed))
    }

    /// For a file that must be open to be of any use. These have a quarter more, which cached files cannot take.
    pub fn reserve_for_watch(&self) -> Option<Permit> {
        self.reserve_within(self.max_open.load(Ordering::Relaxed) / 4 * 5)
    }

    fn reserve_within(&self, max_open: usize) -> Option<Permit> {
        (Arc::strong_count(&self.count) <= max_open).then(|| Permit(self.count.clone()))
    }

    /// Halves the budget's share if the process is out of descriptors, and says whether it was.
    /// The limit may have been lowered, or something else may have used it up.
    pub fn shrink_if_exhausted(&self) -> bool {
        let is_exhausted =
            File::open("/").is_err_and(|error| Errno::from_io_error(&error) == Some(Errno::MFILE));
        if is_exhausted {
            self.max_open.store(share_of_limit(4), Ordering::Relaxed);
        }
        is_exhausted
    }
}

fn share_of_limit(divisor: u64) -> usize {
    (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / divisor).min(MAX_OPEN_FILES) as usize
}
