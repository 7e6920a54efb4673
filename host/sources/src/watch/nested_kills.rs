//! OOM kills in a v1 cgroup and all beneath it. The kernel counts each only in the victim's own.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use gaugelet_cgroupfs::files::read_text;

pub(super) const FILE: &str = "memory.oom_control";
pub(super) const KEY: &str = "oom_kill";
/// Bounds the cost of a sample. The shallowest cgroups come first.
const MAX_CGROUPS: usize = 1000;

/// The last count of each cgroup that has had a kill, by inode, so that it outlasts the cgroup.
#[derive(Default)]
pub struct NestedKills(Mutex<BTreeMap<u64, u64>>);

impl NestedKills {
    /// Reads the subtree at `top`, and gives all the kills that it has been seen to have.
    pub fn count(&self, top: &Path) -> u64 {
        let found: Vec<_> = nested_cgroups(top).iter().filter_map(|one| own_kills(one)).collect();
        let mut known = self.0.lock();
        for (inode, kills) in found {
            let last = known.entry(inode).or_default();
            *last = kills.max(*last);
        }
        known.values().sum()
    }
}

/// With the cgroup's inode. `None` if it has had none.
fn own_kills(cgroup: &Path) -> Option<(u64, u64)> {
    let inode = fs::metadata(cgroup).ok()?.ino();
    let text = read_text(cgroup.join(FILE)).ok()?;
    let (_, kills) =
        text.lines().filter_map(|line| line.split_once(' ')).find(|(key, _)| *key == KEY)?;
    Some((inode, kills.parse().ok().filter(|kills| *kills > 0)?))
}

/// `top` and the directories beneath it, up to [`MAX_CGROUPS`].
pub fn nested_cgroups(top: &Path) -> Vec<PathBuf> {
    let mut directories = vec![top.to_owned()];
    let mut next = 0;
    while let Some(directory) = directories.get(next).filter(|_| directories.len() < MAX_CGROUPS) {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let room = MAX_CGROUPS - directories.len();
        directories.extend(children.map(|entry| entry.path()).take(room));
        next += 1;
    }
    directories
}
