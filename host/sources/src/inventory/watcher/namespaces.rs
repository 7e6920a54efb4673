//! Holding a container's `net/dev` open while it has processes. Once they have gone, nothing else
//! leads to its network namespace. The file keeps the namespace alive, so it is closed when they go.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use gaugelet_cgroupfs::descriptors::{FdBudget, OpenFile};
use parking_lot::Mutex;

use crate::inventory::net_namespace::Namespace;

/// How many cgroups hold each namespace, by its id.
type Holders = Arc<Mutex<HashMap<u64, usize>>>;

pub struct Namespaces {
    proc: PathBuf,
    hosts: Option<u64>,
    holders: Holders,
}

pub struct HeldNamespace {
    pub counters: OpenFile,
    /// No other cgroup was in the namespace when this one came.
    pub is_first: bool,
    id: u64,
    holders: Holders,
}

impl Namespaces {
    pub fn new(proc: PathBuf) -> Namespaces {
        let hosts = Namespace::of_host(&proc).map(|hosts| hosts.id);
        Namespaces { proc, hosts, holders: Holders::default() }
    }

    /// Makes `held` the namespace of the process, unless that is the host's.
    pub fn follow(&self, pid: u32, held: &mut Option<HeldNamespace>, budget: &FdBudget) {
        if let Some(Namespace { id, counters }) = Namespace::of(&self.proc, &pid.to_string())
            && Some(id) != self.hosts
            && held.as_ref().is_none_or(|held| held.id != id)
            && let Some(permit) = budget.reserve_for_watch()
            && let Ok(file) = File::open(counters)
            && file.metadata().is_ok_and(|metadata| metadata.ino() == id)
        {
            let count = *self.holders.lock().entry(id).and_modify(|count| *count += 1).or_insert(1);
            let (counters, holders) = (permit.keep(file), self.holders.clone());
            *held = Some(HeldNamespace { counters, is_first: count == 1, id, holders });
        }
    }
}

impl Drop for HeldNamespace {
    fn drop(&mut self) {
        let mut holders = self.holders.lock();
        if let Some(count @ 2..) = holders.remove(&self.id) {
            holders.insert(self.id, count - 1);
        }
    }
}
