//! The machine's filesystems, and the size of a directory on one.

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use procfs_core::process::MountInfo;
use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, fstat, openat, statat};

use crate::sources::cgroup::mounts::unescape;
use crate::sources::files::{is_absence, read_text};

/// The start of each type that holds files on a disk, or over the network.
const TYPES: [&str; 8] = ["ext", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "nfs", "lustre"];
/// Each level holds a descriptor.
const DEEPEST: usize = 128;

#[derive(Clone)]
pub struct Filesystem {
    /// Such as `/dev/sda1`.
    pub device: String,
    pub mount_point: PathBuf,
}

fn mounts_of(proc: &Path, process: &str) -> Option<Vec<MountInfo>> {
    let text = read_text(proc.join(process).join("mountinfo")).ok()?;
    Some(text.lines().filter_map(|line| MountInfo::from_line(line).ok()).collect())
}

/// Every mount of the host's that has a known type, outermost first.
pub fn of_host(proc: &Path) -> Vec<Filesystem> {
    let mounts = mounts_of(proc, "1").or_else(|| mounts_of(proc, "self")).unwrap_or_default();
    let known = mounts.into_iter().filter(|mount| {
        TYPES.iter().any(|start| mount.fs_type.starts_with(start)) && mount.fs_type != "nfsd"
    });
    let known = known.filter_map(|mount| {
        Some(Filesystem {
            device: unescape(&mount.mount_source?),
            mount_point: unescape(&mount.mount_point.to_string_lossy()).into(),
        })
    });
    let mut all: Vec<_> = known.collect();
    all.sort_by_key(|filesystem| filesystem.mount_point.as_os_str().len());
    all
}

/// Where an overlay keeps what the process's container has written.
pub fn upper_directory(proc: &Path, pid: u32) -> Option<PathBuf> {
    let root = mounts_of(proc, &pid.to_string())?
        .into_iter()
        .find(|mount| mount.mount_point == Path::new("/"))?;
    Some(unescape(root.super_options.get("upperdir")?.as_ref()?).into())
}

/// The bytes that a directory takes up, as `du -x` counts them.
pub fn size_of(directory: &Path) -> io::Result<u64> {
    let top = open(CWD, directory)?;
    let own = fstat(&top)?;
    Ok(own.st_blocks as u64 * 512 + size_within(top, own.st_dev, &mut HashSet::new(), 0)?)
}

/// A container decides what is in there, so no link is ever followed.
fn open(parent: impl AsFd, name: impl rustix::path::Arg) -> io::Result<OwnedFd> {
    Ok(openat(
        parent,
        name,
        OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
    )?)
}

/// An entry may be removed or replaced after it is listed. Passing over any other failure would give too small a size.
fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if is_absence(&error) || error.raw_os_error() == Some(libc::ELOOP) => Ok(None),
        other => other.map(Some),
    }
}

fn size_within(
    directory: OwnedFd,
    device: u64,
    linked: &mut HashSet<u64>,
    depth: usize,
) -> io::Result<u64> {
    if depth > DEEPEST {
        return Err(io::Error::other(format!("it is over {DEEPEST} directories deep")));
    }
    let (mut entries, mut bytes) = (Dir::new(directory)?, 0);
    while let Some(entry) = entries.read().transpose()? {
        let name = entry.file_name();
        let stat = statat(entries.fd()?, name, AtFlags::SYMLINK_NOFOLLOW).map_err(Into::into);
        let Some(stat) = unless_gone(stat)? else { continue };
        let is_directory = FileType::from_raw_mode(stat.st_mode) == FileType::Directory;
        if name == c"."
            || name == c".."
            || (is_directory && stat.st_dev != device)
            || (!is_directory && stat.st_nlink > 1 && !linked.insert(stat.st_ino))
        {
            continue;
        }
        bytes += stat.st_blocks as u64 * 512;
        if is_directory && let Some(inner) = unless_gone(open(entries.fd()?, name))? {
            bytes += size_within(inner, device, linked, depth + 1)?;
        }
    }
    Ok(bytes)
}
