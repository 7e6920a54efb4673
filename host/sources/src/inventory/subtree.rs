//! A workload together with the cgroups beneath it. crun and systemd keep a container's processes there.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use super::Inventory;
use super::layouts::container_id;
use super::members::pids_in;
use super::tracked::Tracked;
use gaugelet_cgroupfs::files::{is_absence, read_text};
use gaugelet_cgroupfs::walk::{child_path, is_leaf};
use gaugelet_model::snapshot::{Cell, HierarchyName, Table};

const MAX_CGROUPS: usize = 1024;
/// Of all the subtrees inside one container or unit, whose tenant can make any number of them.
const MAX_SUBGROUPS_PER_TENANT: usize = 4096;

/// How many more subgroups one pass over the workloads may visit, by the tenant's path.
#[derive(Default)]
pub struct Allowance(HashMap<String, usize>);

impl Allowance {
    pub fn subtree_of(&mut self, tracked: &Tracked, location: &Path) -> Subtree {
        let Some(end) = tracked.recognised.tenant_end.filter(|_| !tracked.is_vouched()) else {
            return Subtree::of(tracked, location);
        };
        let left = self.0.entry(tracked.path[..end].to_owned()).or_insert(MAX_SUBGROUPS_PER_TENANT);
        let subtree = Subtree::within(tracked, location, MAX_CGROUPS.min(*left + 1));
        *left -= subtree.cgroups.len() - 1;
        subtree
    }
}

pub struct Subtree {
    /// The workload's own comes first, and then level after level, each in order of name.
    pub cgroups: Vec<Cgroup>,
    /// False if there are too many to list.
    is_whole: bool,
}

pub struct Cgroup {
    pub path: String,
    pub location: PathBuf,
}

impl Subtree {
    /// It leaves out the containers that are nested in the workload, since they are workloads of their own.
    pub fn of(tracked: &Tracked, location: &Path) -> Subtree {
        Subtree::within(tracked, location, MAX_CGROUPS)
    }

    fn within(tracked: &Tracked, location: &Path, max_cgroups: usize) -> Subtree {
        let is_nested = |path: &str| {
            container_id(path).is_some_and(|id| Some(id) != tracked.container_id.as_deref())
        };
        let mut cgroups = vec![Cgroup { path: tracked.path.clone(), location: location.into() }];
        let mut next = 0;
        while let Some(parent) = cgroups.get(next) {
            let children = children_of(&parent.location).filter_map(|location| {
                let path = child_path(&parent.path, location.file_name()?);
                (!is_nested(&path)).then_some(Cgroup { path, location })
            });
            let mut children: Vec<_> = children.take(max_cgroups).collect();
            children.sort_unstable_by(|one, other| one.path.cmp(&other.path));
            cgroups.append(&mut children);
            if cgroups.len() > max_cgroups {
                cgroups.truncate(max_cgroups);
                return Subtree { cgroups, is_whole: false };
            }
            next += 1;
        }
        Subtree { cgroups, is_whole: true }
    }

    /// Those where systemd keeps its own process come first.
    pub fn pids(&self) -> Vec<u32> {
        let mut cgroups: Vec<_> = self.cgroups.iter().collect();
        cgroups.sort_by_key(|cgroup| !cgroup.path.ends_with("/init.scope"));
        cgroups.into_iter().flat_map(|cgroup| pids_in(&cgroup.location, false)).collect()
    }

    fn count_lines(&self, file: &str) -> Cell {
        let lines = |cgroup: &Cgroup| match read_text(cgroup.location.join(file)) {
            Ok(text) => Some(text.lines().count() as u64),
            // It has gone, or it is threaded and its parent lists its processes.
            Err(error) if is_absence(&error) => Some(0),
            Err(_) => None,
        };
        if !self.is_whole {
            // Too many to count is no fault of the machine's, and the own cgroup's count must not stand in.
            Cell::Unlimited
        } else if !self.cgroups[0].location.join(file).exists() {
            Cell::Absent
        } else {
            self.cgroups.iter().map(lines).sum::<Option<u64>>().map_or(Cell::Failed, Cell::Unsigned)
        }
    }
}

pub fn children_of(location: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let is_leaf = fs::metadata(location).is_ok_and(|metadata| is_leaf(&metadata));
    let listing = if is_leaf { None } else { fs::read_dir(location).ok() };
    let entries = listing.into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
}

impl Inventory {
    /// The table `cgroup:subtree`, which has a row for each container that has cgroups beneath it.
    pub fn read_subtrees(&self, columns: &BTreeSet<String>) -> Table {
        let mut table = Table::new(columns);
        let v2 = self.hierarchy(&HierarchyName::V2).map(|(index, _)| (index, "cgroup.threads"));
        // v1 leaves out the members of other pid namespaces.
        let v1 = self.hierarchy(&HierarchyName::V1("cpu".to_owned())).filter(|_| self.knows_pids);
        let v1 = v1.map(|(index, _)| (index, "tasks"));
        let mut allowance = Allowance::default();
        for tracked in self.workloads.iter().filter(|tracked| tracked.container_id.is_some()) {
            let mut choices = v2.into_iter().chain(v1);
            let Some((own, threads_file)) = choices.find_map(|(index, threads_file)| {
                Some((tracked.directories[index].as_ref()?, threads_file))
            }) else {
                continue;
            };
            let subtree = allowance.subtree_of(tracked, &own.location);
            if subtree.cgroups.len() > 1 || !subtree.is_whole {
                let files = [("processes", "cgroup.procs"), ("threads", threads_file)];
                let wanted = files.into_iter().filter(|(key, _)| columns.contains(*key));
                let cells = wanted.map(|(key, file)| (key, subtree.count_lines(file)));
                table.push_named(tracked.id, "", cells);
            }
        }
        table
    }
}
