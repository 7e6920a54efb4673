//! Writing a cgroup's files.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use gaugelet_cgroupfs::layout::Node;
use rustix::fs::{Access, AtFlags, CWD, accessat};
use rustix::io::Errno;

pub fn write(node: &Node, file: &str, value: &str) -> Result<()> {
    let path = node.directory.join(file);
    OpenOptions::new()
        .write(true)
        .open(&path)
        .and_then(|mut file| file.write_all(value.as_bytes()))
        .with_context(|| format!("cannot write `{value}` to {}", path.display()))
}

/// The kernel's reason for an error of [`write`].
pub fn errno_of(error: &anyhow::Error) -> Option<Errno> {
    error.downcast_ref().and_then(Errno::from_io_error)
}

/// Fails unless we may make a cgroup beneath `node` and move a process into it.
pub fn ensure_writable(node: &Node) -> Result<()> {
    let check = |path: &Path| {
        accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS)
            .map_err(io::Error::from)
            .with_context(|| format!("cannot write to {}", node.directory.display()))
    };
    check(&node.directory)?;
    // On v2, moving a process needs write access to this file in the common ancestor of both cgroups.
    if node.hierarchy.is_v2() {
        check(&node.directory.join("cgroup.procs"))?;
    }
    Ok(())
}
