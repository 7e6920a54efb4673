//! The cgroup that crunchstat's flags name.

use std::path::{Path, PathBuf};
use std::time::Duration;

use gaugelet_cgroupfs::layout::Layout;
use gaugelet_sources::run::RunTarget;

use super::flags::{Flags, Version, non_empty};
use crate::wrapper::{Awaited, Target};

const DEFAULT_CIDFILE_TIMEOUT: Duration = Duration::from_secs(5);

/// The parts of the cgroup's directory that the flags give.
struct Location {
    root: Option<PathBuf>,
    parent: Option<PathBuf>,
    path: Option<PathBuf>,
}

pub fn choose_target(flags: &Flags, layout: Layout) -> Target {
    let cidfile_timeout = match flags.behaviour() {
        Version::Current => return Target::inherited(layout),
        Version::Of2014 => Some(flags.wait.unwrap_or(DEFAULT_CIDFILE_TIMEOUT)),
        Version::Standalone => None,
    };
    let owned = |flag| non_empty(flag).map(Path::to_owned);
    let location = Location {
        root: owned(&flags.cgroup_root),
        parent: owned(&flags.cgroup_parent),
        path: owned(&flags.cgroup_path),
    };
    let awaited = Awaited {
        cidfile: owned(&flags.cgroup_cid),
        cidfile_timeout,
        ends_when_empty: false,
        locate: Box::new(move |_, id| {
            RunTarget::in_directories(|controller| location.candidates(id, controller))
        }),
    };
    Target::awaited(layout, awaited)
}

impl Location {
    /// The directories that may hold a controller's files: `ROOT/CONTROLLER/PARENT/LEAF`, and then
    /// `ROOT/PARENT/LEAF`. The leaf is the id from the cid file, or else `-cgroup-path`.
    fn candidates(&self, id: &str, controller: Option<&str>) -> Vec<PathBuf> {
        let leaf = if id.is_empty() { self.path.as_deref() } else { Some(Path::new(id)) };
        let parent = if leaf.is_some() { self.parent.as_deref() } else { None };
        let root = self.root.as_deref();
        let mut candidates = Vec::new();
        if root.is_some() && controller.is_some() {
            candidates.push(join_as_go_does(&[root, controller.map(Path::new), parent, leaf]));
        }
        candidates.push(join_as_go_does(&[root, parent, leaf]));
        candidates
    }
}

/// Unlike [`Path::join`], Go's `filepath.Join` does not start over at an absolute part.
fn join_as_go_does(parts: &[Option<&Path>]) -> PathBuf {
    let mut parts = parts.iter().flatten();
    let mut joined = parts.next().map(PathBuf::from).unwrap_or_default();
    for part in parts {
        joined.push(part.strip_prefix("/").unwrap_or(part));
    }
    joined
}
