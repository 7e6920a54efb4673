//! An inotify instance, for following cgroup trees.
//! <https://man7.org/linux/man-pages/man7/inotify.7.html>

use std::io;
use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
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

    /// Calls `on_event` for each queued event.
    /// If `on_event` breaks, some of the events that follow may be lost.
    pub fn read_events(
        &self,
        mut on_event: impl FnMut(&Event<'_>) -> ControlFlow<()>,
    ) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut events = inotify::Reader::new(&self.0, &mut buffer);
        loop {
            match events.next() {
                Ok(event) => {
                    if on_event(&event).is_break() {
                        return Ok(());
                    }
                }
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => return Ok(()),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

impl AsFd for Inotify {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_break_ends_the_read_while_events_keep_coming() {
        let directory = tempfile::tempdir().unwrap();
        let inotify = Inotify::new(CreateFlags::NONBLOCK).unwrap();
        inotify.add(directory.path(), WatchFlags::CREATE).unwrap();
        std::fs::create_dir(directory.path().join("0")).unwrap();
        let mut seen = 0;
        let outcome = inotify.read_events(|_| {
            seen += 1;
            assert!(seen <= 3, "an event came after the break");
            std::fs::create_dir(directory.path().join(seen.to_string())).unwrap();
            if seen == 3 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        outcome.unwrap();
        assert_eq!(seen, 3);
    }
}
