//! A cgroup that we made in one hierarchy. Its directory is locked for its whole life, which is how a
//! later run tells it from the orphan of a wrapper that was killed.

use std::fs::{self, File};
use std::io;
use std::time::Duration;

use anyhow::{Context, Result};

use super::names;
use gaugelet_cgroupfs::layout::Node;
use gaugelet_sources::watch::NestedKills;
use gaugelet_util::lock;

const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
/// A process that has ended can hold its cgroup for a moment longer.
const REMOVAL_TRIES: u32 = 200;

pub struct Owned {
    pub node: Node,
    _lock: File,
}

impl Owned {
    /// Removes the empty orphans under `parent`, and makes a cgroup there.
    pub fn make(parent: &Node, name: &str) -> Result<Owned> {
        // Runs take turns here, so that none sees another's cgroup between its making and its locking.
        let turn = File::open(parent.directory.join("cgroup.procs"))
            .and_then(|file| lock::within(&file, LOCK_TIMEOUT).map(|()| file));
        match &turn {
            Ok(_) => remove_orphans(parent),
            Err(error) => {
                tracing::debug!("orphans in {} are left: {error}", parent.directory.display())
            }
        }
        let node = parent.child(name);
        let cannot = || format!("cannot make a cgroup in {}", parent.directory.display());
        fs::create_dir(&node.directory).with_context(cannot)?;
        match File::open(&node.directory)
            .and_then(|file| lock::within(&file, LOCK_TIMEOUT).map(|()| file))
        {
            Ok(lock) => Ok(Owned { node, _lock: lock }),
            Err(error) => Err(remove(&node).err().unwrap_or(error)).with_context(cannot),
        }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if is_kept_for_outer_job(&self.node) {
            return;
        }
        for tries_left in (0..REMOVAL_TRIES).rev() {
            match remove(&self.node) {
                Err(error)
                    if error.kind() == io::ErrorKind::ResourceBusy
                        && tries_left > 0
                        && self.node.pids().is_empty() =>
                {
                    std::thread::sleep(Duration::from_millis(5));
                }
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return tracing::warn!(
                        "cannot remove {}: {error}; a later run will",
                        self.node.directory.display()
                    );
                }
                _ => return,
            }
        }
    }
}

/// v1 counts an OOM kill only in the victim's own cgroup, so that has to last until each job around it
/// has read it. The outermost job removes it with its own.
fn is_kept_for_outer_job(node: &Node) -> bool {
    node.hierarchy.holds("memory")
        && node.and_ancestors().skip(1).any(|outer| names::is_job(outer.name()))
        && NestedKills::default().count(&node.directory) > 0
}

fn remove(node: &Node) -> io::Result<()> {
    fs::remove_dir(&node.directory)
        .or_else(|_| node.subtree().iter().rev().try_for_each(fs::remove_dir))
}

fn remove_orphans(parent: &Node) {
    let entries = fs::read_dir(&parent.directory).into_iter().flatten().flatten();
    for name in entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| names::is_ours(name))
    {
        let node = parent.child(&name);
        let is_free =
            |directory: &_| File::open(directory).is_ok_and(|file: File| file.try_lock().is_ok());
        if is_free(&node.directory)
            && node.pids().is_empty()
            && node.subtree().iter().all(is_free)
            && !is_kept_for_outer_job(&node)
            && let Err(error) = remove(&node)
        {
            tracing::debug!("cannot remove the orphan {}: {error}", node.directory.display());
        }
    }
}
