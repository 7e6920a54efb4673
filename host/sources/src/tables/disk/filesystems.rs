//! The host's mounts, and finding them under `--root`, where something else may be in their place.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use gaugelet_cgroupfs::files::read_text;
use gaugelet_cgroupfs::mounts::unescape;
use procfs_core::process::MountInfo;
use rustix::fs::{Dev, Mode, OFlags, fstat, makedev};
use rustix::io::Errno;

/// How the names of the filesystem types that hold files on a disk or a server begin.
const STORAGE_TYPES: [&str; 8] =
    ["ext", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "nfs", "lustre"];
/// The most symbolic links that the kernel follows in one path.
const MAX_LINKS: usize = 40;

#[derive(Clone)]
pub struct Mount {
    /// Such as `/dev/sda1`.
    pub source: String,
    pub is_storage: bool,
    /// Such as `ext4`.
    pub kind: String,
    pub is_read_only: bool,
    pub point: PathBuf,
    /// The filesystem's device number, which is the same in every mount namespace.
    pub device: Dev,
}

fn mounts_of(proc: &Path, process: &str) -> Option<Vec<MountInfo>> {
    let text = read_text(proc.join(process).join("mountinfo")).ok()?;
    Some(text.lines().filter_map(|line| MountInfo::from_line(line).ok()).collect())
}

fn device_of(mount: &MountInfo) -> Option<Dev> {
    let (major, minor) = mount.majmin.split_once(':')?;
    Some(makedev(major.parse().ok()?, minor.parse().ok()?))
}

/// Every mount of the host's, outermost first.
pub fn of_host(proc: &Path) -> Vec<Mount> {
    let mounts = mounts_of(proc, "1").or_else(|| mounts_of(proc, "self")).unwrap_or_default();
    let mounts = mounts.iter().filter_map(|mount| {
        Some(Mount {
            source: unescape(mount.mount_source.as_ref()?),
            is_storage: STORAGE_TYPES.iter().any(|start| mount.fs_type.starts_with(start))
                && mount.fs_type != "nfsd",
            kind: mount.fs_type.clone(),
            is_read_only: mount.mount_options.contains_key("ro")
                || mount.super_options.contains_key("ro"),
            point: unescape(&mount.mount_point.to_string_lossy()).into(),
            device: device_of(mount)?,
        })
    });
    let mut all: Vec<_> = mounts.collect();
    all.sort_by_key(|mount| mount.point.as_os_str().len());
    all
}

/// Where an overlay keeps what the process's container has written.
pub fn upper_directory(proc: &Path, pid: u32) -> Option<PathBuf> {
    let root = mounts_of(proc, &pid.to_string())?
        .into_iter()
        .find(|mount| mount.mount_point == Path::new("/"))?;
    Some(unescape(root.super_options.get("upperdir")?.as_ref()?).into())
}

/// A directory of the host's.
pub struct Directory {
    pub descriptor: OwnedFd,
    /// As the host sees it, with no link in it.
    path: PathBuf,
}

impl Directory {
    pub fn open(root: &Path, path: &Path) -> io::Result<Directory> {
        let resolved = resolve(root, path)?;
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let descriptor = rustix::fs::open(root.join(&resolved), flags, Mode::empty())?;
        Ok(Directory { descriptor, path: Path::new("/").join(resolved) })
    }

    /// Opens a mount point of `source` that really shows its filesystem. A mount point may be
    /// covered by another mount, or be missing under `root`.
    pub fn of_source(root: &Path, source: &str, mounts: &[Mount]) -> io::Result<Directory> {
        let mut failure = Errno::NOENT.into();
        for mount in mounts.iter().filter(|mount| mount.is_storage && mount.source == source) {
            let shown = Directory::open(root, &mount.point)
                .and_then(|directory| Ok(directory.is_on(mount)?.then_some(directory)));
            match shown {
                Ok(Some(directory)) => return Ok(directory),
                Ok(None) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    pub fn is_on(&self, mount: &Mount) -> io::Result<bool> {
        Ok(self.find(std::iter::once(mount))?.is_some())
    }

    /// The mount that the directory lies on, by its device number or else by its path.
    pub fn mount<'a>(&self, mounts: &'a [Mount]) -> io::Result<&'a Mount> {
        let by_device = self.find(mounts.iter().filter(|mount| mount.is_storage))?;
        let by_path = || mounts.iter().rfind(|mount| self.path.starts_with(&mount.point));
        Ok(by_device.or_else(by_path).ok_or(Errno::NOENT)?)
    }

    /// The first of `mounts` whose filesystem holds the directory.
    fn find<'a>(
        &self,
        mounts: impl Iterator<Item = &'a Mount> + Clone,
    ) -> io::Result<Option<&'a Mount>> {
        let with_device = |device| mounts.clone().find(|mount| mount.device == device);
        // btrfs gives `stat` a number for each subvolume, which no mount table has.
        Ok(with_device(fstat(&self.descriptor)?.st_dev)
            .or_else(|| with_device(self.mounted_device()?)))
    }

    /// The device of the mount that the directory was opened through, from our own mount table.
    fn mounted_device(&self) -> Option<Dev> {
        let info = read_text(format!("/proc/self/fdinfo/{}", self.descriptor.as_raw_fd())).ok()?;
        let id = info.lines().find_map(|line| line.strip_prefix("mnt_id:"))?.trim();
        let table = read_text("/proc/self/mountinfo").ok()?;
        let line = table.lines().find(|line| line.split(' ').next() == Some(id))?;
        device_of(&MountInfo::from_line(line).ok()?)
    }
}

/// Resolves `path` as the host would, and returns it relative to `root`. Left to the kernel, an
/// absolute link would lead out of `root`.
fn resolve(root: &Path, path: &Path) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    let mut rest: Vec<OsString> = path.iter().rev().map(Into::into).collect();
    let mut links = 0;
    while let Some(name) = rest.pop() {
        match name.as_encoded_bytes() {
            b"/" => resolved.clear(),
            b"." => {}
            b".." => {
                resolved.pop();
            }
            _ => match std::fs::read_link(root.join(&resolved).join(&name)) {
                Ok(_) if links == MAX_LINKS => return Err(Errno::LOOP.into()),
                Ok(target) => {
                    links += 1;
                    rest.extend(target.iter().rev().map(OsString::from));
                }
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => resolved.push(name),
                Err(error) => return Err(error),
            },
        }
    }
    Ok(resolved)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On any filesystem but btrfs the two agree.
    #[test]
    fn the_mount_table_gives_an_open_directorys_device() {
        let directory = Directory::open(Path::new("/"), Path::new("/proc/self/..")).unwrap();
        assert_eq!(directory.path, Path::new("/proc"));
        assert_eq!(directory.mounted_device(), Some(fstat(&directory.descriptor).unwrap().st_dev));
    }
}
