//! A cgroup that we made in one hierarchy. Its directory is locked for its whole life, so that a
//! later run can tell it from an orphan, which a killed wrapper leaves behind.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use gaugelet_cgroupfs::layout::Node;
use gaugelet_sources::run::NestedKills;
use gaugelet_util::lock;

use super::names;

const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
/// A process that has ended can keep its cgroup busy for a moment longer.
const MAX_REMOVAL_TRIES: u32 = 200;
const REMOVAL_RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// Dropping this removes the cgroup.
pub struct OwnedCgroup {
    pub node: Node,
    _lock: File,
}

impl OwnedCgroup {
    /// Removes the empty orphans under `parent`, and makes a cgroup there.
    pub fn create(parent: &Node, name: &str) -> Result<OwnedCgroup> {
        // The parent is locked so that no run mistakes a new, still unlocked cgroup for an orphan.
        let parent_lock = lock::open(&parent.directory.join("cgroup.procs"), LOCK_TIMEOUT);
        match &parent_lock {
            Ok(_) => remove_orphans(parent),
            Err(error) => {
                tracing::debug!("orphans in {} are left: {error}", parent.directory.display())
            }
        }
        let node = parent.child(name);
        let context = || format!("cannot make a cgroup in {}", parent.directory.display());
        fs::create_dir(&node.directory).with_context(context)?;
        match lock::open(&node.directory, LOCK_TIMEOUT) {
            Ok(lock) => Ok(OwnedCgroup { node, _lock: lock }),
            Err(error) => {
                remove(&node).with_context(context)?;
                Err(error).with_context(context)
            }
        }
    }
}

impl Drop for OwnedCgroup {
    fn drop(&mut self) {
        if !is_kept_for_outer_job(&self.node)
            && let Err(error) = remove_with_retries(&self.node)
            && error.kind() != ErrorKind::NotFound
        {
            let directory = self.node.directory.display();
            tracing::warn!("cannot remove {directory}: {error}; a later run will");
        }
    }
}

/// v1 counts an OOM kill only in the victim's own cgroup, so that cgroup must stay until each enclosing
/// job has read the count. The outermost job removes it with its own.
fn is_kept_for_outer_job(node: &Node) -> bool {
    node.hierarchy.holds("memory")
        && node.and_ancestors().skip(1).any(|outer| names::is_job(outer.name()))
        && NestedKills::default().count(&node.directory) > 0
}

fn remove_with_retries(node: &Node) -> io::Result<()> {
    for _ in 1..MAX_REMOVAL_TRIES {
        match remove(node) {
            Err(error) if error.kind() == ErrorKind::ResourceBusy && node.pids().is_empty() => {
                thread::sleep(REMOVAL_RETRY_INTERVAL);
            }
            other => return other,
        }
    }
    remove(node)
}

/// Removes a cgroup, with any that the job made beneath it.
fn remove(node: &Node) -> io::Result<()> {
    fs::remove_dir(&node.directory)
        .or_else(|_| node.subtree().iter().rev().try_for_each(fs::remove_dir))
}

fn remove_orphans(parent: &Node) {
    let Ok(entries) = fs::read_dir(&parent.directory) else { return };
    let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    for name in names.filter(|name| names::is_ours(name)) {
        let node = parent.child(&name);
        if is_unlocked(&node.directory)
            && node.pids().is_empty()
            && node.subtree().iter().all(|directory| is_unlocked(directory))
            && !is_kept_for_outer_job(&node)
            && let Err(error) = remove(&node)
        {
            tracing::debug!("cannot remove the orphan {}: {error}", node.directory.display());
        }
    }
}

fn is_unlocked(directory: &Path) -> bool {
    File::open(directory).is_ok_and(|file| file.try_lock().is_ok())
}
