//! Reading the many files of one table, within bounds on its time and size.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use gaugelet_cgroupfs::blocking;
use gaugelet_cgroupfs::file_rows::Contents;
use gaugelet_cgroupfs::files::is_absence;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::Cell;

/// Longer than all the waits for files that block, so that those cost no other file its turn.
const TABLE_TIMEOUT: Duration = Duration::from_millis(2500);
const MAX_TABLE_BYTES: usize = 32 << 20;

/// What one table may still use. Its time runs from its first file. Clones share it.
#[derive(Clone)]
pub struct Budget {
    deadline: Arc<OnceLock<Instant>>,
    bytes: Arc<AtomicUsize>,
}

impl Budget {
    pub fn new() -> Budget {
        Budget { deadline: Arc::default(), bytes: Arc::default() }
    }

    pub fn check(&self) -> io::Result<()> {
        let now = Instant::now();
        if now > *self.deadline.get_or_init(|| now + TABLE_TIMEOUT) {
            return Err(io::Error::other(format!("its table has taken over {TABLE_TIMEOUT:?}")));
        }
        if self.bytes.load(Ordering::Relaxed) > MAX_TABLE_BYTES {
            return Err(io::Error::other(format!(
                "its table is over {} MiB",
                MAX_TABLE_BYTES >> 20
            )));
        }
        Ok(())
    }

    pub fn charge(&self, contents: Contents) -> Contents {
        if let Cell::Text(text) = &contents.text {
            self.bytes.fetch_add(text.len(), Ordering::Relaxed);
        }
        contents
    }

    /// Calls `read` on each input, on a thread that is left behind if the call blocks.
    pub fn read_each<I, T, F>(
        &self,
        inputs: &[I],
        path_of: impl Fn(&I) -> PathBuf,
        health: &Health,
        read: F,
    ) -> Vec<io::Result<T>>
    where
        I: Clone + Send + 'static,
        T: Send + 'static,
        F: Fn(I, &Budget) -> io::Result<T> + Send + Sync + 'static,
    {
        let jobs = inputs.iter().map(|input| (input.clone(), self.clone())).collect();
        read_each(jobs, |index| path_of(&inputs[index]), health, read)
    }
}

/// As [`Budget::read_each`], with a budget for each input. `path_of` takes an input's index.
pub fn read_each<I, T, F>(
    inputs: Vec<(I, Budget)>,
    path_of: impl Fn(usize) -> PathBuf,
    health: &Health,
    read: F,
) -> Vec<io::Result<T>>
where
    I: Send + 'static,
    T: Send + 'static,
    F: Fn(I, &Budget) -> io::Result<T> + Send + Sync + 'static,
{
    let read = Arc::new(read);
    let jobs = inputs.into_iter().map(|(input, budget)| (input, budget, read.clone())).collect();
    let run = |(input, budget, read): (I, Budget, Arc<F>), _: &mut _| {
        budget.check().and_then(|()| read(input, &budget))
    };
    let results = blocking::read_each(jobs, path_of, run, health).into_iter();
    results.map(|result| result.unwrap_or_else(|_| Err(blocking::error()))).collect()
}

/// Reports a failed read. Returns whether it is one, rather than a file that does not exist.
pub fn note_failure(error: &io::Error, path: impl FnOnce() -> PathBuf, health: &Health) -> bool {
    if !is_absence(error) && !blocking::is_blocked(error) {
        health.unreadable(&path(), error);
    }
    !is_absence(error)
}
