//! Reading a v1 job's nested OOM kills as they happen, since a cgroup's count is lost with the cgroup.
//! <https://docs.kernel.org/admin-guide/cgroup-v1/memory.html#oom-control>

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use gaugelet_cgroupfs::layout::Node;
use gaugelet_sources::run::{NestedKills, nested_cgroups};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

/// How often new cgroups are looked for. inotify would tell at once, but closing it delays our exit.
const SEARCH_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// The alarm comes before the kill, so the counts are read repeatedly for this long.
const READ_DURATION: Duration = Duration::from_millis(250);
const MIN_READ_INTERVAL: Duration = Duration::from_millis(1);

/// Starts a thread that updates `kills` until the job's cgroup is removed.
pub fn start(job: Node, kills: Arc<NestedKills>) -> io::Result<()> {
    let alarm = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
    thread::Builder::new().name("oom-alarm".to_owned()).spawn(move || {
        let mut armed = BTreeSet::new();
        while job.directory.exists() {
            armed = arm_new_cgroups(&job.directory, &armed, &alarm);
            if wait_for_alarm(&alarm) {
                poll_kill_counts(&job.directory, &kills);
            }
        }
    })?;
    Ok(())
}

/// Arms each cgroup whose inode is not in `armed`. Returns the inodes of all that exist now.
fn arm_new_cgroups(top: &Path, armed: &BTreeSet<u64>, alarm: &OwnedFd) -> BTreeSet<u64> {
    let mut inodes = BTreeSet::new();
    for directory in nested_cgroups(top) {
        let Ok(metadata) = fs::metadata(&directory) else { continue };
        if !armed.contains(&metadata.ino())
            && let Err(error) = arm(&directory, alarm)
        {
            tracing::debug!("no OOM alarm for {}: {error}", directory.display());
        }
        inodes.insert(metadata.ino());
    }
    inodes
}

fn arm(cgroup: &Path, alarm: &OwnedFd) -> io::Result<()> {
    let control = File::open(cgroup.join("memory.oom_control"))?;
    let request = format!("{} {}", alarm.as_raw_fd(), control.as_raw_fd());
    fs::write(cgroup.join("cgroup.event_control"), request)
}

/// Returns whether the alarm fired within [`SEARCH_INTERVAL`]. Removing an armed cgroup fires it too.
fn wait_for_alarm(alarm: &OwnedFd) -> bool {
    _ = poll(&mut [PollFd::new(alarm, PollFlags::IN)], Some(&SEARCH_INTERVAL));
    rustix::io::read(alarm, &mut [0_u8; 8]).is_ok()
}

fn poll_kill_counts(top: &Path, kills: &NestedKills) {
    let started = Instant::now();
    while started.elapsed() < READ_DURATION {
        let read_at = Instant::now();
        kills.count(top);
        // A job with many cgroups must not keep a CPU busy.
        thread::sleep(MIN_READ_INTERVAL.max(10 * read_at.elapsed()));
    }
}
