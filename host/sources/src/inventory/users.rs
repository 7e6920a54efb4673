//! Whose a Slurm job is.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::Path;

use super::Inventory;
use super::members::{MAX_EXAMINED_PIDS, pids_in, start_time};
use super::subtree::Allowance;
use super::tracked::Tracked;
use gaugelet_cgroupfs::files::read_text;

/// Lower ones are the system's own, such as that of sshd's helper.
const MIN_LOGIN_UID: u32 = 500;

/// What speaks for a user being the job's. The least wins.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Presence {
    /// The `extern` step adopts login sessions, whose helpers may run as anybody.
    is_only_extern: bool,
    earliest_start: u64,
    processes: Reverse<usize>,
}

impl Inventory {
    /// A job's steps and tasks take its user. A parent comes before its children.
    pub(super) fn name_users(&mut self) {
        let mut names = None;
        let mut allowance = Allowance::default();
        for index in 0..self.workloads.len() {
            let tracked = &self.workloads[index];
            let job = tracked.recognised.get("job.id");
            if tracked.user.is_some() || job.is_none() {
                continue;
            }
            let parent = tracked.parent.and_then(|id| self.workload(id));
            let user = match parent.filter(|parent| parent.recognised.get("job.id") == job) {
                Some(parent) => parent.user.clone(),
                None => self.uid_of(tracked, &mut allowance).map(|uid| {
                    let names = names.get_or_insert_with(|| names_in(&self.root));
                    names.get(&uid).cloned().unwrap_or(uid)
                }),
            };
            if user.is_some() {
                self.workloads[index].user = user;
                self.workloads[index].published = None;
            }
        }
    }

    /// From its path on v1, and from its processes on v2.
    fn uid_of(&self, job: &Tracked, allowance: &mut Allowance) -> Option<String> {
        match job.recognised.get("job.uid") {
            Some(uid) => Some(uid.to_owned()),
            None if self.knows_pids => uid_of_processes(job, &self.root.join("proc"), allowance),
            None => None,
        }
    }
}

/// Root's processes say nothing: Slurm's own are root's, and so is each task's until it has begun.
fn uid_of_processes(job: &Tracked, proc: &Path, allowance: &mut Allowance) -> Option<String> {
    let subtree = allowance.subtree_of(job, &job.directories.iter().flatten().next()?.location);
    let members = subtree.cgroups.iter().filter(|cgroup| !cgroup.path.ends_with("/slurm"));
    let members = members.flat_map(|cgroup| {
        let is_extern = cgroup.path.contains("/step_extern");
        pids_in(&cgroup.location, false).into_iter().map(move |pid| (pid, is_extern))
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

/// By uid. Only the file is read, because asking a directory service can hang.
fn names_in(root: &Path) -> HashMap<String, String> {
    let text = read_text(root.join("etc/passwd")).unwrap_or_default();
    let users = text.lines().filter_map(|line| {
        Some((line.split(':').nth(2)?.to_owned(), line.split(':').next()?.to_owned()))
    });
    users.rev().collect()
}
