//! What inotify has said of the cgroup trees.

use std::collections::HashSet;

use crate::directory::Directory;

/// Past this many dirty cgroups, all count as dirty.
const MAX_DIRTY: usize = 65_536;

pub enum Change {
    /// The cgroup is there. It may have been listed before. It `is_new` if its `mkdir` was seen.
    Listed { hierarchy: usize, path: String, directory: Directory, is_new: bool },
    /// The cgroup is no longer followed, which most often means that it was removed.
    Unlisted { hierarchy: usize, path: String },
    /// The cgroup was made, and removed before it could be listed.
    Missed { hierarchy: usize, path: String },
    /// A process was moved into the cgroup.
    Joined { path: String },
    /// Events were lost, or none was taken yet. Every cgroup is listed again, by a new inotify instance.
    Reset,
}

/// The cgroups whose limits, or set of files, may have changed.
#[derive(Clone, Default)]
pub struct DirtyCgroups {
    all: bool,
    /// By hierarchy and inode.
    some: HashSet<(usize, u64)>,
}

impl DirtyCgroups {
    pub fn is_empty(&self) -> bool {
        !self.all && self.some.is_empty()
    }

    pub fn contains(&self, hierarchy: usize, inode: u64) -> bool {
        self.all || self.some.contains(&(hierarchy, inode))
    }

    pub(crate) fn all() -> DirtyCgroups {
        DirtyCgroups { all: true, some: HashSet::new() }
    }

    pub(crate) fn add(&mut self, hierarchy: usize, inode: u64) {
        if self.some.len() >= MAX_DIRTY {
            *self = DirtyCgroups::all();
        } else if !self.all {
            self.some.insert((hierarchy, inode));
        }
    }
}
