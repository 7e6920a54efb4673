//! Opening the machine's files so that no link, mount or race leads to another than the one named.
//!
//! Every open is one `openat2` from the top of its area, and all later checks are on the descriptor.
//! <https://man7.org/linux/man-pages/man2/openat2.2.html>

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use gaugelet_manifest::files::why_forbidden;
use gaugelet_manifest::glob;
use gaugelet_model::snapshot::Cell;
use rustix::fs::{
    AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags, Stat, fstat, fstatfs, openat2, readlinkat,
    statat,
};
use rustix::io::Errno;

use crate::buffer::PAGE_BYTES;
use crate::file_rows::{Contents, Wanted};
use crate::files::is_absence;

pub const MAX_FILE_BYTES: usize = 4 << 20;
/// For the files that a pattern matches, and for the entries of a directory on the way.
const MAX_MATCHES: usize = 32_768;

/// `f_type` of procfs and sysfs.
const KERNEL_FILESYSTEMS: [u32; 2] = [0x9fa0, 0x6265_6572];
/// `f_type` of debugfs, tracefs, cgroup v1 and cgroup v2.
const FORBIDDEN_FILESYSTEMS: [u32; 4] = [0x6462_6720, 0x7472_6163, 0x0027_e0eb, 0x6367_7270];
/// The system's own link, which most distributions have.
const OS_RELEASE: &str = "etc/os-release";
/// The link through which the kubelet swaps all the files of a ConfigMap at once.
const CONFIG_MAP_LINK: &str = "..data";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Proc,
    /// sysfs is made of links, and only the kernel can make one.
    Sys,
    Other,
}

/// `/proc`, `/sys`, or all the rest.
pub struct Area {
    kind: Kind,
    top: OwnedFd,
    device: u64,
}

impl Kind {
    fn top(self) -> &'static str {
        match self {
            Kind::Proc => "proc",
            Kind::Sys => "sys",
            Kind::Other => "",
        }
    }
}

impl Area {
    /// The area that holds all the matches of `pattern`.
    pub fn of(root: &Path, pattern: &str) -> io::Result<Area> {
        let kind = match pattern.split('/').nth(1) {
            Some("proc") => Kind::Proc,
            Some("sys") => Kind::Sys,
            _ => Kind::Other,
        };
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let top = rustix::fs::open(root.join(kind.top()), flags, Mode::empty())?;
        Ok(Area { kind, device: fstat(&top)?.st_dev, top })
    }

    /// Whether a failed read is ordinary. Many sysfs files are for root alone, or have no value now.
    pub fn expects(&self, error: &io::Error) -> bool {
        let errno = Errno::from_io_error(error);
        self.kind == Kind::Sys && errno.is_some_and(|errno| errno != Errno::MFILE)
    }

    /// The paths that may match, without those that no plugin may read. Only a read shows whether one exists.
    pub fn expand(&self, pattern: &str) -> io::Result<Vec<String>> {
        let mut matches = vec![String::new()];
        let mut is_listed = false;
        for part in pattern.split('/').skip(1) {
            let choices = glob::alternatives(part);
            let mut next = Vec::new();
            for parent in matches.iter().filter(|parent| why_forbidden(parent).is_none()) {
                let names = match part.contains('*').then(|| self.list(parent, &choices)) {
                    None => choices.clone(),
                    Some(Ok(names)) => names,
                    // One bad entry must not hide the others of its directory.
                    Some(Err(error)) if is_listed || is_absence(&error) => continue,
                    Some(Err(error)) => return Err(error),
                };
                next.extend(names.iter().map(|name| format!("{parent}/{name}")));
                if next.len() > MAX_MATCHES {
                    return Err(io::Error::other(format!("it has over {MAX_MATCHES} matches")));
                }
            }
            is_listed |= part.contains('*');
            matches = next;
        }
        matches.retain(|path| why_forbidden(path).is_none());
        Ok(matches)
    }

    pub fn read(&self, path: &str, wanted: Wanted) -> io::Result<Contents> {
        let link = if wanted.link { self.link(path)? } else { None };
        let opened = match (wanted.text || wanted.modified).then(|| self.contents(path, wanted)) {
            None => Contents::default(),
            // The link is a fact, wherever it leads.
            Some(Err(_)) if link.is_some() => Contents::failed(),
            Some(outcome) => outcome?,
        };
        Ok(Contents { link: link.map_or(Cell::Absent, Cell::text), ..opened })
    }

    fn list(&self, directory: &str, choices: &[String]) -> io::Result<Vec<String>> {
        let (descriptor, _) = self.open(directory, OFlags::RDONLY | OFlags::DIRECTORY)?;
        let mut names = Vec::new();
        for (count, entry) in Dir::new(descriptor)?.enumerate() {
            if count == MAX_MATCHES {
                return Err(io::Error::other(format!("it has over {MAX_MATCHES} entries")));
            }
            let entry = entry?;
            let Ok(name) = entry.file_name().to_str() else { continue };
            let is_match = choices.iter().any(|choice| glob::matches_name(choice, name));
            names.extend((is_match && name != "." && name != "..").then(|| name.to_owned()));
        }
        names.sort_unstable();
        Ok(names)
    }

    /// `None` if the path is something else than a link.
    fn link(&self, path: &str) -> io::Result<Option<String>> {
        let (parent, name) = path.rsplit_once('/').ok_or(Errno::NOENT)?;
        let (parent, _) = self.open(parent, OFlags::PATH | OFlags::DIRECTORY)?;
        match readlinkat(parent, name, Vec::new()) {
            Ok(target) => Ok(Some(target.to_string_lossy().into_owned())),
            Err(Errno::INVAL) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }

    fn contents(&self, path: &str, wanted: Wanted) -> io::Result<Contents> {
        // Opening a device or a FIFO can have an effect, and only the kernel's areas hold none.
        let is_opened_twice = self.kind == Kind::Other;
        let readable = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
        let flags = if is_opened_twice { OFlags::PATH } else { readable };
        let (descriptor, status) = match self.open(path, flags) {
            Err(error) if is_opened_twice && error.kind() == io::ErrorKind::InvalidInput => {
                self.open(&self.in_config_map(path).ok_or(error)?, flags)?
            }
            outcome => outcome?,
        };
        let modified = Cell::Signed(status.st_mtime);
        let modified = u64::try_from(status.st_mtime).map_or(modified, Cell::Unsigned);
        let file = match FileType::from_raw_mode(status.st_mode) {
            FileType::RegularFile if wanted.text && is_opened_twice => {
                File::open(format!("/proc/self/fd/{}", descriptor.as_raw_fd()))?
            }
            FileType::RegularFile if wanted.text => descriptor.into(),
            FileType::RegularFile | FileType::Directory => {
                return Ok(Contents { modified, ..Contents::default() });
            }
            _ => return Err(io::Error::other("it is not a regular file")),
        };
        Ok(Contents { modified, ..read_whole(file)? })
    }

    /// The real path of a file that the kubelet has laid out as `NAME -> ..data/NAME`.
    fn in_config_map(&self, path: &str) -> Option<String> {
        let (directory, name) = path.rsplit_once('/')?;
        let version = self.link(&format!("{directory}/{CONFIG_MAP_LINK}")).ok()??;
        let is_kubelets = self.link(path).ok()?? == format!("{CONFIG_MAP_LINK}/{name}")
            && version.strip_prefix("..").is_some_and(|rest| !rest.is_empty())
            && !version.contains('/');
        is_kubelets.then(|| format!("{directory}/{version}/{name}"))
    }

    fn open(&self, path: &str, flags: OFlags) -> io::Result<(OwnedFd, Stat)> {
        let inner = path.trim_start_matches('/').strip_prefix(self.kind.top()).unwrap_or_default();
        let inner = inner.trim_start_matches('/');
        let open = |inner: &str, resolve| {
            let inner = if inner.is_empty() { "." } else { inner };
            openat2(&self.top, inner, flags | OFlags::CLOEXEC, Mode::empty(), resolve)
        };
        let no_links = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        let opened = match self.kind {
            Kind::Sys => {
                retried(|| open(inner, ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS))
            }
            Kind::Other if inner == OS_RELEASE => {
                retried(|| open(inner, ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS))
            }
            Kind::Proc if inner.split('/').next() == Some("net") => {
                open(&format!("{}{inner}", self.network_process()), no_links)
            }
            _ => open(inner, no_links),
        };
        let descriptor = opened.map_err(explain)?;
        let status = fstat(&descriptor)?;
        if self.kind == Kind::Other || status.st_dev != self.device {
            self.check_filesystem(&descriptor)?;
        }
        Ok((descriptor, status))
    }

    /// `/proc/net` leads to the reader's own namespace, and the machine's is that of pid 1. Ours stands
    /// in where `hidepid` hides that. Returns what to put before `net`.
    fn network_process(&self) -> String {
        let link = |name| readlinkat(&self.top, name, Vec::new());
        if link("net").is_err() {
            String::new()
        } else if statat(&self.top, "1/net", AtFlags::empty()).is_ok() {
            "1/".to_owned()
        } else {
            format!("{}/", link("self").unwrap_or_default().to_string_lossy())
        }
    }

    /// A second mount of the kernel's filesystems would be a way round the rules for their paths.
    fn check_filesystem(&self, descriptor: &OwnedFd) -> io::Result<()> {
        let magic = fstatfs(descriptor)?.f_type as u32;
        let is_misplaced = self.kind == Kind::Other && KERNEL_FILESYSTEMS.contains(&magic);
        if is_misplaced || FORBIDDEN_FILESYSTEMS.contains(&magic) {
            return Err(io::Error::other("it is on a filesystem that no plugin can read"));
        }
        Ok(())
    }
}

/// The kernel gives up on a link with `..` in it whenever anything on the machine is renamed or mounted.
fn retried(open: impl Fn() -> Result<OwnedFd, Errno>) -> Result<OwnedFd, Errno> {
    const TRIES: usize = 32;
    let mut outcomes = std::iter::repeat_with(open).take(TRIES);
    outcomes.find(|outcome| !matches!(outcome, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))
}

fn explain(errno: Errno) -> io::Error {
    match errno {
        Errno::LOOP | Errno::XDEV => io::Error::new(
            io::ErrorKind::InvalidInput,
            "its path has a symbolic link, which is not followed; name the real path",
        ),
        Errno::NOSYS => io::Error::other(
            "this needs openat2, which comes with Linux 5.6 and which systemd's RestrictSUIDSGID blocks",
        ),
        errno => errno.into(),
    }
}

/// A file over the limit is an error, since a part of it would give wrong figures.
pub fn read_whole(file: File) -> io::Result<Contents> {
    // Kernel files report no size, so an empty vector would grow through many tiny reads.
    let mut bytes = Vec::with_capacity(2 * PAGE_BYTES);
    file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is over {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(Contents::of_text(&String::from_utf8_lossy(&bytes)))
}
