//! The machine's processes, each with its workload.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use gaugelet_cgroupfs::blocking::is_blocked;
use gaugelet_cgroupfs::files::read_texts;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::WorkloadId;

use crate::inventory::Join;
use crate::source::Collection;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Process {
    pub workload: WorkloadId,
    pub pid: u32,
}

/// The entries of a directory whose names are numbers.
pub fn pids(directory: &Path) -> Vec<u32> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Sorted, and without the processes of workloads that are left out.
pub fn list(collection: &Collection, health: &Health) -> Vec<Process> {
    let proc = collection.root.join("proc");
    let pids = pids(&proc);
    health.set_up(!pids.is_empty());
    let paths: Vec<_> = pids.iter().map(|pid| proc.join(format!("{pid}/cgroup"))).collect();
    let join = Join::new(&collection.inventory);
    let mut processes = Vec::with_capacity(pids.len());
    for (pid, memberships) in pids.into_iter().zip(read_texts(&paths, health)) {
        // Its workload is unknown and may be hidden, so it must not show as the machine's.
        if memberships.as_ref().is_err_and(is_blocked) {
            continue;
        }
        let workload = join.owner_of(&memberships.unwrap_or_default());
        processes.extend(workload.map(|workload| Process { workload, pid }));
    }
    processes.sort_unstable();
    processes
}

/// Each workload's first process, then each one's second, and so on. If a bound then cuts the
/// reading short, it cuts only the workloads that have the most.
pub fn in_turns(processes: &[Process]) -> Vec<Process> {
    let mut counts = HashMap::<WorkloadId, usize>::new();
    let mut turns = Vec::with_capacity(processes.len());
    for process in processes {
        let count = counts.entry(process.workload).or_default();
        turns.push((*count, *process));
        *count += 1;
    }
    turns.sort_unstable();
    turns.into_iter().map(|(_, process)| process).collect()
}
