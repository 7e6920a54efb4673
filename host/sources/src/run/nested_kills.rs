//! Counting the OOM kills in a v1 cgroup and all beneath it. The kernel counts each kill only in the victim's own cgroup.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gaugelet_cgroupfs::directory::{Directory, subtree_of};
use parking_lot::Mutex;

use crate::ooms::v1_kills;

/// Bounds the cost of a sample. The shallowest cgroups come first.
const MAX_CGROUPS: usize = 1000;

/// The last count of each cgroup that has had a kill, by inode, so that it outlasts the cgroup.
#[derive(Default)]
pub struct NestedKills(Mutex<BTreeMap<u64, u64>>);

impl NestedKills {
    /// Reads the subtree at `top`, and returns all the kills that were ever seen in it.
    pub fn count(&self, top: &Path) -> u64 {
        for directory in nested_cgroups(top).iter().filter_map(|location| Directory::at(location)) {
            let kills = v1_kills(&directory.location);
            if kills > 0 {
                let mut known = self.0.lock();
                let last = known.entry(directory.inode).or_default();
                *last = kills.max(*last);
            }
        }
        self.0.lock().values().sum()
    }
}

/// `top` and the directories beneath it, up to [`MAX_CGROUPS`].
pub fn nested_cgroups(top: &Path) -> Vec<PathBuf> {
    subtree_of(top, MAX_CGROUPS)
}
