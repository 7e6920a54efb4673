//! What a workload's processes tell about it: its network namespace, and where it really is in
//! each hierarchy.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::namespaces::{Pin, Search};
use super::subtree::children_of;
use super::tracked::Tracked;
use crate::network::Namespace;
use crate::processes::parse_stat;
use gaugelet_cgroupfs::files::{is_within, read_text};
use gaugelet_cgroupfs::mounts::{Hierarchy, cgroups_in};
use gaugelet_cgroupfs::walk::Directory;
use gaugelet_model::health::Health;

const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(100);
const MAX_REFRESH_INTERVAL: Duration = Duration::from_secs(60);
/// For a container whose runtime tells of changes.
const BETWEEN_LOOKS_IF_FOLLOWED: Duration = Duration::from_secs(600);
/// The first process may be a launcher without the job's environment, so a few are kept.
const MAX_KEPT_PIDS: usize = 8;
/// For finding a workload's network namespace or its user.
pub const MAX_EXAMINED_PIDS: usize = 256;

pub struct Members {
    pub pids: Vec<u32>,
    pub namespace: Option<Namespace>,
    /// Whether it has no process in `namespace`, and has that as a pod's stand-in.
    pub(super) borrows_namespace: bool,
    pub(super) pin: Option<Pin>,
    pub elsewhere: Vec<Elsewhere>,
    first_seen: Instant,
    next_look: Instant,
}

/// A container's cgroup in a hierarchy where its path differs from the container's own.
pub struct Elsewhere {
    pub hierarchy: usize,
    pub directory: Directory,
    pub shared: bool,
}

impl Members {
    pub fn new(now: Instant) -> Members {
        Members {
            pids: Vec::new(),
            namespace: None,
            borrows_namespace: false,
            pin: None,
            elsewhere: Vec::new(),
            first_seen: now,
            next_look: now,
        }
    }

    pub fn refresh(&mut self) {
        self.next_look = self.first_seen;
    }

    /// Closes what keeps its network namespace alive.
    pub fn close(&mut self) {
        self.namespace.iter_mut().for_each(|namespace| namespace.kept = None);
    }

    /// Whether it is new, or something is known to have changed.
    pub fn is_urgent(&self) -> bool {
        self.next_look == self.first_seen
    }

    pub fn is_due(&self, now: Instant) -> bool {
        now >= self.next_look
    }
}

pub fn look(
    tracked: &Tracked,
    proc: &Path,
    hierarchies: &[Hierarchy],
    knows_pids: bool,
    health: &Health,
    now: Instant,
) -> Members {
    let mut members = Members::new(tracked.members.first_seen);
    // A young workload is still being set up, so the wait starts short and doubles.
    members.next_look =
        now + (now - members.first_seen).clamp(MIN_REFRESH_INTERVAL, MAX_REFRESH_INTERVAL);
    if tracked.is_root() {
        members.namespace = Namespace::of_host(proc);
        return members;
    }

    let mut pids = if knows_pids { tracked.current_pids() } else { Vec::new() };
    let main_pid = tracked.container.as_ref().and_then(|container| container.pid);
    pids.sort_by_key(|pid| Some(*pid) != main_pid);

    if let Some(id) = &tracked.container_id {
        // Seen from another pid namespace, the runtime's pid names nothing or a stranger.
        let candidates = main_pid.into_iter().chain(pids.first().copied());
        let mut placed = candidates.map(|pid| (pid, cgroups_of(proc, pid, hierarchies, health)));
        if let Some((pid, paths)) =
            placed.find(|(_, paths)| paths.iter().any(|(_, path)| path.contains(id)))
        {
            if !pids.contains(&pid) {
                pids.insert(0, pid);
            }
            let (own, strays): (Vec<_>, Vec<_>) =
                paths.iter().partition(|(_, path)| path.contains(id));
            let strays = strays.into_iter().filter_map(|(index, path)| {
                let directory = locate(&hierarchies[*index], path)?;
                let is_ancestor = own.iter().any(|(_, own)| is_within(own, path));
                let shared = is_ancestor || !holds_only(&directory.location, &pids);
                Some(Elsewhere { hierarchy: *index, directory, shared })
            });
            members.elsewhere = strays.collect();
        }
    }
    let search = Search {
        proc,
        hosts: Namespace::of_host(proc).map(|hosts| hosts.id),
        pids: &pids,
        runtime_pid: main_pid.filter(|pid| pids.contains(pid)),
        is_container: tracked.container_id.is_some(),
    };
    members.pin = tracked.members.pin;
    members.namespace = search.run(&mut members.pin);
    pids.truncate(MAX_KEPT_PIDS);
    pids.shrink_to_fit();
    if tracked.is_followed() && members.namespace.is_some() && main_pid == pids.first().copied() {
        members.next_look = now + BETWEEN_LOOKS_IF_FOLLOWED;
    }
    members.pids = pids;
    members
}

/// The processes of a cgroup, lowest first. With `descend`, those of the first cgroup beneath that has any.
pub fn pids_in(location: &Path, descend: bool) -> Vec<u32> {
    let text = read_text(location.join("cgroup.procs")).unwrap_or_default();
    // A process of another pid namespace is listed as 0.
    let mut pids: Vec<u32> =
        text.lines().filter_map(|line| line.parse().ok()).filter(|pid| *pid != 0).collect();
    pids.sort_unstable();
    if !pids.is_empty() || !descend {
        return pids;
    }
    let mut children: Vec<_> = children_of(location).collect();
    children.sort_by_cached_key(|child| (!child.ends_with("init.scope"), child.clone()));
    let mut lists = children.iter().map(|child| pids_in(child, true));
    lists.find(|pids| !pids.is_empty()).unwrap_or_default()
}

/// In clock ticks since the boot. A process that has gone counts as the youngest.
pub fn start_time(proc: &Path, pid: u32) -> u64 {
    let stat = read_text(proc.join(format!("{pid}/stat"))).ok().and_then(|text| parse_stat(&text));
    stat.map_or(u64::MAX, |stat| stat.starttime)
}

/// A process's cgroup path in each hierarchy, from lines such as `4:cpu,cpuacct:/docker/ID`.
fn cgroups_of(
    proc: &Path,
    pid: u32,
    hierarchies: &[Hierarchy],
    health: &Health,
) -> Vec<(usize, String)> {
    let file = proc.join(format!("{pid}/cgroup"));
    let text = read_text(&file).unwrap_or_default();
    cgroups_in(&text, hierarchies, |line| {
        health.error(format_args!("{}: malformed line `{line}`", file.display()))
    })
}

fn locate(hierarchy: &Hierarchy, path: &str) -> Option<Directory> {
    // An exiting process lands in the root for a moment, and `..` leads out of the mount.
    if path == "/" || path.split('/').any(|part| part == "..") {
        return None;
    }
    let location = hierarchy.directory.join(Path::new(path).strip_prefix(&hierarchy.top).ok()?);
    Some(Directory { inode: fs::metadata(&location).ok()?.ino(), location })
}

/// Whether a cgroup is seen to hold nothing but some of these processes.
fn holds_only(location: &Path, pids: &[u32]) -> bool {
    let held = pids_in(location, false);
    !held.is_empty()
        && held.iter().all(|pid| pids.contains(pid))
        && children_of(location).next().is_none()
}
