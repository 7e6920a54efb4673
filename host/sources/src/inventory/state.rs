//! The inventory as sources see it: plain data, which does not change during a collection.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gaugelet_cgroupfs::changes::DirtyCgroups;
use gaugelet_cgroupfs::mounts::Hierarchy;
use gaugelet_model::snapshot::{HierarchyName, WorkloadId};

use super::selection::Selection;
use super::tracked::Tracked;
use super::uid::Uids;
use crate::run::RunTarget;

#[derive(Clone)]
pub struct Inventory {
    pub(super) root: PathBuf,
    pub(super) proc: PathBuf,
    pub(super) hierarchies: Vec<Hierarchy>,
    /// The indexes of the hierarchies whose cgroups are workloads.
    pub(super) listed: BTreeSet<usize>,
    /// The indexes of the hierarchies that inotify follows.
    pub(super) with_inotify: Vec<usize>,
    pub(super) dirty: DirtyCgroups,
    /// Sorted by id.
    pub(super) workloads: Vec<Tracked>,
    /// The workloads that the selection leaves out.
    pub(super) hidden: Vec<Tracked>,
    pub(super) selection: Selection,
    pub(super) run_target: Option<Arc<RunTarget>>,
    pub(super) last_id: WorkloadId,
    pub(super) uids: Uids,
    /// Under `run`, the job has ended and its cgroup is empty.
    pub(super) is_run_over: bool,
    knows_pids: bool,
}

impl Inventory {
    pub(super) fn new(root: &Path, selection: Selection) -> Inventory {
        let own_pid = PathBuf::from(std::process::id().to_string());
        Inventory {
            root: root.to_owned(),
            proc: root.join("proc"),
            hierarchies: Vec::new(),
            listed: BTreeSet::new(),
            with_inotify: Vec::new(),
            dirty: DirtyCgroups::default(),
            workloads: Vec::new(),
            hidden: Vec::new(),
            selection,
            run_target: None,
            last_id: 0,
            uids: Uids::new(root),
            is_run_over: false,
            knows_pids: fs::read_link(root.join("proc/self")).map_or(true, |pid| pid == own_pid),
        }
    }

    /// The workloads that are read, sorted by id.
    pub fn workloads(&self) -> &[Tracked] {
        &self.workloads
    }

    pub fn workload(&self, id: WorkloadId) -> Option<&Tracked> {
        let index = self.workloads.binary_search_by_key(&id, Tracked::id).ok()?;
        Some(&self.workloads[index])
    }

    pub fn hierarchies(&self) -> &[Hierarchy] {
        &self.hierarchies
    }

    /// The hierarchy of this name, with its index.
    pub fn hierarchy(&self, name: &HierarchyName) -> Option<(usize, &Hierarchy)> {
        self.hierarchies.iter().enumerate().find(|(_, hierarchy)| hierarchy.names.contains(name))
    }

    pub fn selection(&self) -> &Selection {
        &self.selection
    }

    /// Whether the pids in `cgroup.procs`, which are of our own namespace, are those of `proc/` too.
    pub fn knows_pids(&self) -> bool {
        self.knows_pids
    }

    /// Under `run`, what the only workload stands for.
    pub fn run_target(&self) -> Option<&RunTarget> {
        self.run_target.as_deref()
    }

    /// Under `run`, whether the job's counters can rise no further.
    pub fn is_run_over(&self) -> bool {
        self.is_run_over
    }

    /// The cgroups that were written to between the last two reads.
    pub fn dirty_cgroups(&self) -> &DirtyCgroups {
        &self.dirty
    }

    pub fn has_inotify(&self, hierarchy: usize) -> bool {
        self.with_inotify.contains(&hierarchy)
    }

    /// Whether the workload's end is noticed even if no collection comes.
    pub fn will_notice_end_of(&self, tracked: &Tracked) -> bool {
        tracked.description().is_running()
            && self.with_inotify.iter().any(|index| tracked.own_directory(*index).is_some())
    }

    /// A number is never used twice.
    pub(super) fn next_id(&mut self) -> WorkloadId {
        self.last_id += 1;
        self.last_id
    }
}
