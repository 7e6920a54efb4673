//! What `run` shares with the sources: the current target, and which of its files were read.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::target::RunTarget;

/// `run` sets the target when it appears, and clears it when it ends.
#[derive(Clone, Default)]
pub struct TargetHandle(Arc<Mutex<Shared>>);

#[derive(Default)]
struct Shared {
    target: Option<Arc<RunTarget>>,
    files: FilesTried,
}

/// The cgroup files that were looked for.
#[derive(Clone, Default)]
pub struct FilesTried {
    pub used: BTreeSet<PathBuf>,
    pub missing: BTreeSet<PathBuf>,
}

impl TargetHandle {
    pub fn set(&self, target: Option<RunTarget>) {
        self.0.lock().target = target.map(Arc::new);
    }

    pub fn get(&self) -> Option<Arc<RunTarget>> {
        self.0.lock().target.clone()
    }

    pub fn files_tried(&self) -> FilesTried {
        self.0.lock().files.clone()
    }

    pub(crate) fn was_used(&self, file: &Path) -> bool {
        self.0.lock().files.used.contains(file)
    }

    pub(crate) fn record_used(&self, file: PathBuf) {
        self.0.lock().files.used.insert(file);
    }

    pub(crate) fn record_missing(&self, file: PathBuf) {
        self.0.lock().files.missing.insert(file);
    }
}
