//! An inotify instance, for following cgroup trees and OOM kills.
//! <https://man7.org/linux/man-pages/man7/inotify.7.html>

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, Event, WatchFlags};
use rustix::io::Errno;

pub type WatchId = i32;

pub struct Inotify(OwnedFd);

impl Inotify {
    pub fn new(flags: CreateFlags) -> io::Result<Inotify> {
        Ok(Inotify(inotify::init(flags | CreateFlags::CLOEXEC)?))
    }

    pub fn add(&self, path: &Path, flags: WatchFlags) -> io::Result<WatchId> {
        Ok(inotify::add_watch(&self.0, path, flags)?)
    }

    pub fn remove(&self, watch: WatchId) {
        // The kernel has already removed the watch of a deleted file.
        _ = inotify::remove_watch(&self.0, watch);
    }

    /// Calls `on_event` for each queued event. A blocking instance waits for more, and returns only an error.
    pub fn read_events(&self, mut on_event: impl FnMut(&Event<'_>)) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut events = inotify::Reader::new(&self.0, &mut buffer);
        loop {
            match events.next() {
                Ok(event) => on_event(&event),
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => return Ok(()),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

/// The sysctl that ran out, if that is why [`Inotify::new`] or [`Inotify::add`] failed.
pub fn exhausted_sysctl(error: &io::Error) -> Option<&'static str> {
    match Errno::from_io_error(error)? {
        Errno::MFILE => Some("fs.inotify.max_user_instances"),
        Errno::NOSPC => Some("fs.inotify.max_user_watches"),
        _ => None,
    }
}
