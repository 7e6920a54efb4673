//! Listing the cgroups of a hierarchy.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::mounts::Hierarchy;
use crate::sources::files::is_absence;
use crate::sources::health::Health;

/// One cgroup in one hierarchy.
#[derive(Clone, Debug, PartialEq)]
pub struct Directory {
    pub location: PathBuf,
    /// Tells a cgroup from an earlier one of the same path.
    pub inode: u64,
}

#[derive(Default)]
pub struct Listing {
    pub cgroups: Vec<(String, Directory)>,
    /// Cgroups whose children could not be listed. They may still be there.
    pub unlisted: Vec<String>,
}

impl Directory {
    pub fn new(location: &Path, metadata: &fs::Metadata) -> Directory {
        Directory { location: location.to_owned(), inode: metadata.ino() }
    }
}

pub fn walk(hierarchy: &Hierarchy, health: &Health) -> Listing {
    let (mut cgroups, mut unlisted) = (Vec::new(), Vec::new());
    let look = |path: &str, location: &Path| {
        fs::metadata(location)
            .inspect(|metadata| cgroups.push((path.to_owned(), Directory::new(location, metadata))))
    };
    walk_from(&hierarchy.top, &hierarchy.directory, look, |path, location, error| {
        health.error(format_args!("cannot list {}: {error}", location.display()));
        unlisted.push(path.to_owned());
    });
    Listing { cgroups, unlisted }
}

/// Gives `look` each cgroup from `path` down, before its children are listed. One that has vanished is no failure.
pub fn walk_from(
    path: &str,
    location: &Path,
    mut look: impl FnMut(&str, &Path) -> io::Result<fs::Metadata>,
    mut failed: impl FnMut(&str, &Path, io::Error),
) {
    let mut pending = vec![(path.to_owned(), location.to_owned())];
    while let Some((path, location)) = pending.pop() {
        let mut visit = || -> io::Result<()> {
            if is_leaf(&look(&path, &location)?) {
                return Ok(());
            }
            for entry in fs::read_dir(&location)? {
                let entry = entry?;
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    pending.push((child_path(&path, &entry.file_name()), entry.path()));
                }
            }
            Ok(())
        };
        if let Err(error) = visit()
            && !is_absence(&error)
        {
            failed(&path, &location, error);
        }
    }
}

/// Two links mean no subdirectory, which spares listing a leaf's many files. Filesystems that do not
/// count subdirectories report one link.
pub fn is_leaf(directory: &fs::Metadata) -> bool {
    directory.nlink() == 2
}

/// Bytes that are not UTF-8 become `\xNN`, so that such names stay apart.
pub fn child_path(parent: &str, name: &OsStr) -> String {
    let mut path = String::with_capacity(parent.len() + 1 + name.len());
    path.push_str(parent.trim_end_matches('/'));
    path.push('/');
    for chunk in name.as_bytes().utf8_chunks() {
        path.push_str(chunk.valid());
        for byte in chunk.invalid() {
            write!(path, "\\x{byte:02x}").expect("a String takes any text");
        }
    }
    path
}
