//! Files that stay open, within a budget. A read through one costs a third of an open, read and close.

use std::fs::File;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit, setrlimit};

/// Each holds about 4.6 kB of kernel memory.
const MAX_KEPT: u64 = 16_384;

pub struct FdBudget {
    most: usize,
    /// Each kept file has a clone.
    count: Arc<()>,
}

pub struct OpenFile {
    pub file: File,
    _counted: Arc<()>,
}

/// A place in the budget, for a file that is yet to be opened.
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
        FdBudget { most: share_of_limit(2), count: Arc::default() }
    }

    pub fn reserve(&self) -> Option<Permit> {
        (Arc::strong_count(&self.count) <= self.most).then(|| Permit(self.count.clone()))
    }

    /// Whether the limit has been lowered, or something else has used it up. Then fewer are kept from now on.
    pub fn shrink_if_exhausted(&mut self) -> bool {
        let is_exhausted =
            File::open("/").is_err_and(|error| Errno::from_io_error(&error) == Some(Errno::MFILE));
        if is_exhausted {
            self.most = share_of_limit(4);
        }
        is_exhausted
    }
}

fn share_of_limit(divisor: u64) -> usize {
    (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / divisor).min(MAX_KEPT) as usize
}
