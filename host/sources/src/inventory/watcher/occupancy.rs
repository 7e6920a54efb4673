//! Whether a cgroup has any process, and whether it has had one.
//!
//! ```text
//! populated 1
//! frozen 0
//! ```
//! <https://docs.kernel.org/admin-guide/cgroup-v2.html#un-populated-notification>

use std::path::Path;

use gaugelet_cgroupfs::directory::subtree_of;
use gaugelet_cgroupfs::files::{is_absence, read_text};

/// A larger subtree is not searched to its end, and so is never known to be empty.
const MAX_SEARCHED: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Occupancy {
    Empty,
    /// With one of its processes, if that was looked for and is in our pid namespace.
    Occupied(Option<u32>),
    Unknown,
}

/// From the text of `cgroup.events`.
pub fn parse_events(text: &str) -> Occupancy {
    match text.lines().find_map(|line| line.strip_prefix("populated ")) {
        Some("0") => Occupancy::Empty,
        Some("1") => Occupancy::Occupied(None),
        _ => Occupancy::Unknown,
    }
}

/// From the lists of members, in the cgroup and beneath it. The lowest pid most often lives longest.
pub fn search_members(top: &Path) -> Occupancy {
    let own = members_of(top);
    if own != Occupancy::Empty {
        return own;
    }
    let subtree = subtree_of(top, MAX_SEARCHED);
    let mut beneath = subtree[1..].iter().map(|location| members_of(location));
    let otherwise =
        if subtree.len() < MAX_SEARCHED { Occupancy::Empty } else { Occupancy::Unknown };
    beneath.find(|found| *found != Occupancy::Empty).unwrap_or(otherwise)
}

fn members_of(location: &Path) -> Occupancy {
    match read_text(location.join("cgroup.procs")) {
        Ok(text) if text.is_empty() => Occupancy::Empty,
        Ok(text) => {
            let pids = text.lines().filter_map(|line| line.parse().ok());
            Occupancy::Occupied(pids.filter(|pid| *pid != 0).min())
        }
        Err(error) if is_absence(&error) => Occupancy::Empty,
        Err(_) => Occupancy::Unknown,
    }
}

/// The CPU time that a cgroup of v2, or of v1's `cpuacct`, has used.
pub fn cpu_nanos(location: &Path, is_v2: bool) -> Option<u64> {
    if !is_v2 {
        return read_text(location.join("cpuacct.usage")).ok()?.trim().parse().ok();
    }
    let text = read_text(location.join("cpu.stat")).ok()?;
    let micros: u64 =
        text.lines().find_map(|line| line.strip_prefix("usage_usec "))?.parse().ok()?;
    micros.checked_mul(1000)
}
