//! Listing the cgroups of a hierarchy.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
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

pub fn walk(hierarchy: &Hierarchy, health: &Health) -> Listing {
    let mut listing = Listing::default();
    let top =
        (hierarchy.top.clone(), hierarchy.directory.clone(), fs::metadata(&hierarchy.directory));
    let mut pending = vec![top];
    while let Some((path, location, metadata)) = pending.pop() {
        let visit = || -> io::Result<()> {
            let metadata = metadata?;
            let directory = Directory { location: location.clone(), inode: metadata.ino() };
            listing.cgroups.push((path.clone(), directory));
            if is_leaf(&metadata) {
                return Ok(());
            }
            for entry in fs::read_dir(&location)? {
                let entry = entry?;
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    pending.push((
                        child_path(&path, &entry.file_name()),
                        entry.path(),
                        entry.metadata(),
                    ));
                }
            }
            Ok(())
        };
        if let Err(error) = { visit }()
            && !is_absence(&error)
        {
            health.error(format_args!("cannot list {}: {error}", location.display()));
            listing.unlisted.push(path);
        }
    }
    listing
}

/// Two links mean no subdirectory, which spares listing a leaf's many files. Filesystems that do not
/// count subdirectories report one link.
pub fn is_leaf(directory: &fs::Metadata) -> bool {
    directory.nlink() == 2
}

/// Bytes that are not UTF-8 become `\xNN`, so that such names stay apart.
fn child_path(parent: &str, name: &OsStr) -> String {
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
