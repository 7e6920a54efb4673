//! Finding the user who owns a Slurm job.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::Path;

use gaugelet_cgroupfs::directory::pids_in;
use gaugelet_cgroupfs::files::read_text;
use gaugelet_cgroupfs::process::start_time;

use super::net_namespace::MAX_EXAMINED_PIDS;
use super::state::Inventory;
use super::subtree::SubtreeBudget;
use super::tracked::Tracked;

/// Lower uids are the system's own, such as that of sshd's helper.
const MIN_LOGIN_UID: u32 = 500;

/// The evidence that a user owns the job. The least value wins, so the fields are in order of importance.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Presence {
    /// The `extern` step adopts login sessions, whose helpers may run as anybody.
    is_only_extern: bool,
    earliest_start: u64,
    processes: Reverse<usize>,
}

/// Sets `job.user`. A job's steps and tasks inherit it, which works because a parent comes before its children.
pub fn name_users(inventory: &mut Inventory) {
    let mut names = None;
    let mut budget = SubtreeBudget::default();
    for index in 0..inventory.workloads.len() {
        let tracked = &inventory.workloads[index];
        let job = tracked.path_attribute("job.id");
        if tracked.description().user.is_some() || job.is_none() {
            continue;
        }
        let parent = tracked.description().parent.and_then(|id| inventory.workload(id));
        let user = match parent.filter(|parent| parent.path_attribute("job.id") == job) {
            Some(parent) => parent.description().user.clone(),
            None => uid_of(tracked, inventory, &mut budget).map(|uid| {
                let names = names.get_or_insert_with(|| user_names(&inventory.root));
                names.get(&uid).cloned().unwrap_or(uid)
            }),
        };
        if user.is_some() {
            inventory.workloads[index].edit().user = user;
        }
    }
}

/// Sets `job.user` on workloads that no collection saw. With their processes gone, only v1's path names the user.
pub fn name_users_of_ended(ended: &mut [Tracked], root: &Path) {
    let mut names = None;
    for tracked in ended.iter_mut().filter(|tracked| tracked.description().user.is_none()) {
        if let Some(uid) = tracked.path_attribute("job.id").and(tracked.path_attribute("job.uid")) {
            let name = names
                .get_or_insert_with(|| user_names(root))
                .get(uid)
                .map_or(uid, String::as_str)
                .to_owned();
            tracked.edit().user = Some(name);
        }
    }
}

/// The uid is in the job's path on v1, and comes from its processes on v2.
fn uid_of(job: &Tracked, inventory: &Inventory, budget: &mut SubtreeBudget) -> Option<String> {
    match job.path_attribute("job.uid") {
        Some(uid) => Some(uid.to_owned()),
        None if inventory.knows_pids() => uid_of_processes(job, &inventory.proc, budget),
        None => None,
    }
}

/// Root's processes are ignored: Slurm's own run as root, and so does each task until it has begun.
fn uid_of_processes(job: &Tracked, proc: &Path, budget: &mut SubtreeBudget) -> Option<String> {
    let subtree = job.subtree(&job.directories.iter().flatten().next()?.location, budget);
    let members = subtree.cgroups.iter().filter(|cgroup| !cgroup.path.ends_with("/slurm"));
    let members = members.flat_map(|cgroup| {
        let is_extern = cgroup.path.contains("/step_extern");
        pids_in(&cgroup.location).into_iter().map(move |pid| (pid, is_extern))
    });
    let mut users = HashMap::<String, Presence>::new();
    for (pid, is_extern) in members.take(MAX_EXAMINED_PIDS) {
        let Some(uid) = real_uid(proc, pid).filter(|uid| uid != "0") else { continue };
        if is_extern && uid.parse().is_ok_and(|uid: u32| uid < MIN_LOGIN_UID) {
            continue;
        }
        let presence = users.entry(uid).or_insert(Presence {
            is_only_extern: true,
            earliest_start: u64::MAX,
            processes: Reverse(0),
        });
        presence.is_only_extern &= is_extern;
        presence.earliest_start = presence.earliest_start.min(start_time(proc, pid));
        presence.processes.0 += 1;
    }
    users.into_iter().map(|(uid, presence)| (presence, uid)).min().map(|(_, uid)| uid)
}

fn real_uid(proc: &Path, pid: u32) -> Option<String> {
    let status = read_text(proc.join(format!("{pid}/status"))).ok()?;
    Some(status.split_once("\nUid:")?.1.split_whitespace().next()?.to_owned())
}

/// User names by uid. Only the file is read, because asking a directory service can hang.
fn user_names(root: &Path) -> HashMap<String, String> {
    let text = read_text(root.join("etc/passwd")).unwrap_or_default();
    let users = text.lines().filter_map(|line| {
        Some((line.split(':').nth(2)?.to_owned(), line.split(':').next()?.to_owned()))
    });
    users.rev().collect()
}
