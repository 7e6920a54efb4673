//! The size of a container's writable layer. The container decides what is in there, so no link is ever followed.

use std::collections::HashSet;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use gaugelet_cgroupfs::files::is_absence;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, SeekFrom, Stat, fstat, openat, statat};

/// A directory that lies deeper is closed while those beneath it are walked, and found again through `..`.
const MAX_OPEN_DIRECTORIES: usize = 32;
/// Each level takes 16 bytes here, and an inode on the disk.
const MAX_DEPTH: usize = 1_000_000;
/// Files with several names are remembered so that each counts once. Past this many, each name counts for its share.
const MAX_REMEMBERED_FILES: usize = 1_000_000;

/// The bytes that a directory takes up, as `du -x` counts them.
pub fn size_of(directory: impl AsFd) -> io::Result<u64> {
    let top = open(directory, c".")?;
    let own = fstat(&top)?;
    let mut walk = Walk { current: Dir::new(top)?, open: Vec::new(), closed: Vec::new() };
    let mut linked = HashSet::new();
    let mut bytes = bytes_of(&own);
    loop {
        let Some(entry) = walk.current.read().transpose()? else {
            if walk.ascend()? {
                continue;
            }
            return Ok(bytes);
        };
        let name = entry.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        let stat = statat(walk.current.fd()?, name, AtFlags::SYMLINK_NOFOLLOW);
        let Some(stat) = unless_gone(stat.map_err(Into::into))? else { continue };
        if FileType::from_raw_mode(stat.st_mode) != FileType::Directory {
            bytes += share_of_file(&stat, &mut linked);
        } else if stat.st_dev == own.st_dev {
            bytes += bytes_of(&stat);
            walk.descend(name, entry.offset())?;
        }
    }
}

struct Walk {
    current: Dir,
    /// The directories above the current one, outermost first. The closed ones follow the open ones.
    open: Vec<Dir>,
    closed: Vec<Bookmark>,
}

struct Bookmark {
    inode: u64,
    /// Where the listing goes on.
    offset: i64,
}

impl Walk {
    fn descend(&mut self, name: &CStr, offset: i64) -> io::Result<()> {
        let Some(inner) = unless_gone(open(self.current.fd()?, name))? else { return Ok(()) };
        let parent = std::mem::replace(&mut self.current, Dir::new(inner)?);
        if self.open.len() < MAX_OPEN_DIRECTORIES {
            self.open.push(parent);
        } else if self.closed.len() < MAX_DEPTH {
            self.closed.push(Bookmark { inode: parent.stat()?.st_ino, offset });
        } else {
            return Err(io::Error::other(format!("it is over {MAX_DEPTH} directories deep")));
        }
        Ok(())
    }

    /// Goes back to the parent directory. Returns false at the top.
    fn ascend(&mut self) -> io::Result<bool> {
        if let Some(bookmark) = self.closed.pop() {
            if let Some(parent) = unless_gone(open(self.current.fd()?, c".."))?
                && fstat(&parent)?.st_ino == bookmark.inode
            {
                rustix::fs::seek(&parent, SeekFrom::Start(bookmark.offset as u64))?;
                self.current = Dir::new(parent)?;
                return Ok(true);
            }
            // The directory has been moved meanwhile, and going on upwards could lead out of the layer.
            self.closed.clear();
        }
        let Some(parent) = self.open.pop() else { return Ok(false) };
        self.current = parent;
        Ok(true)
    }
}

fn bytes_of(stat: &Stat) -> u64 {
    stat.st_blocks as u64 * 512
}

/// A file with several names counts once.
fn share_of_file(stat: &Stat, linked: &mut HashSet<u64>) -> u64 {
    if stat.st_nlink <= 1 {
        bytes_of(stat)
    } else if linked.contains(&stat.st_ino) {
        0
    } else if linked.len() < MAX_REMEMBERED_FILES {
        linked.insert(stat.st_ino);
        bytes_of(stat)
    } else {
        (bytes_of(stat) as f64 / stat.st_nlink as f64) as u64
    }
}

fn open(parent: impl AsFd, name: &CStr) -> io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat(parent, name, flags, Mode::empty())?)
}

/// An entry may be removed or replaced after it is listed. Passing over any other failure would give too small a size.
fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if is_absence(&error) || error.raw_os_error() == Some(libc::ELOOP) => Ok(None),
        other => other.map(Some),
    }
}
