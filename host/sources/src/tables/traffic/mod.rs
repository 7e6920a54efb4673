//! IP traffic by cgroup, for workloads that have no network namespace of their own.
//!
//! The program is attached to each requested workload's own v2 cgroup, and counts in that cgroup's
//! storage. So the cgroups beneath are included, and no other workload's packets ever run it.

mod bpf;
mod program;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use gaugelet_cgroupfs::files::is_absence;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{
    Access, Cell, Fill, HierarchyName, Table, TableName, TableSpec, WorkloadId,
};
use parking_lot::Mutex;
use rustix::io::Errno;

use self::bpf::{Direction, Storage};
use crate::inventory::watcher::CounterReader;
use crate::inventory::{Inventory, Tracked};
use crate::source::{Collection, Source, SourceSpec};

pub const SOURCE: SourceSpec = SourceSpec {
    name: "traffic",
    tables: TABLES,
    open: |_setup, health| {
        Box::new(Traffic { counters: Arc::default(), workloads: BTreeMap::new(), health })
    },
};

#[rustfmt::skip]
const TABLES: &[TableSpec] = &[
    TableSpec::new("network:traffic", Access::Everyone, &[
        "rx_bytes", "rx_packets", "tx_bytes", "tx_packets", "loopback_rx_bytes",
        "loopback_rx_packets", "loopback_tx_bytes", "loopback_tx_packets", "counted_seconds",
    ]).filled(Fill::OnCostlyRequest { record_flag: "traffic" }),
];

/// Each counted workload takes two descriptors.
const MAX_COUNTED: usize = 2048;

struct Traffic {
    counters: Arc<Counters>,
    /// A workload that could not be attached to has `None`, so that it is tried only once.
    workloads: BTreeMap<WorkloadId, Option<Attachment>>,
    health: Health,
}

/// Before Linux 5.9 two programs cannot share storage, so each direction has its own.
struct Program {
    direction: Direction,
    storage: Storage,
    descriptor: OwnedFd,
}

struct Attachment {
    cgroup_id: u64,
    _links: Vec<OwnedFd>,
}

/// Reads the counts, from any thread.
#[derive(Default)]
struct Counters {
    /// Loaded at the first request.
    programs: OnceLock<[Program; 2]>,
    /// When each count began, by cgroup id.
    since: Mutex<HashMap<u64, Instant>>,
}

impl Counters {
    /// An absence means that the cgroup has gone, and its counters with it.
    fn read(&self, cgroup_id: u64) -> io::Result<Vec<(&'static str, Cell)>> {
        let since = self.since.lock().get(&cgroup_id).copied().ok_or(Errno::NOENT)?;
        let mut cells = vec![("counted_seconds", Cell::Float(since.elapsed().as_secs_f64()))];
        for program in self.programs.get().into_iter().flatten() {
            let counters = program.storage.read(cgroup_id, program.direction)?;
            cells.extend(program.keys().into_iter().zip(counters.map(Cell::Unsigned)));
        }
        Ok(cells)
    }
}

impl Source for Traffic {
    fn read(&mut self, _: &TableName, columns: &BTreeSet<String>, _: &Collection) -> Table {
        let mut table = Table::new(columns);
        for (workload, attachment) in &self.workloads {
            let Some(Attachment { cgroup_id, .. }) = attachment else { continue };
            match self.counters.read(*cgroup_id) {
                Ok(cells) => table.push_named(*workload, "", cells),
                Err(error) if is_absence(&error) => {}
                Err(error) => {
                    self.health.error(format_args!("cannot read a traffic counter: {error}"))
                }
            }
        }
        table
    }

    fn counter_reader(&self, _: &TableName) -> Option<CounterReader> {
        let counters = self.counters.clone();
        Some(Arc::new(move |cgroup_id| counters.read(cgroup_id).ok()))
    }

    /// Until the first request it is not known whether eBPF works here, so nothing is reported.
    fn is_timed(&self) -> bool {
        self.health.is_used()
    }

    /// Starts to count a workload on the host's network, until it ends.
    fn request(&mut self, workload: &Tracked, inventory: &Inventory) {
        // The root's traffic is its interfaces', and counting it would tax every packet.
        let is_countable = workload.network().is_hosts && !workload.is_root();
        if !is_countable || self.workloads.contains_key(&workload.id()) {
            return;
        }
        let attached = self.attach(own_v2_cgroup(workload, inventory));
        match &attached {
            Ok(_) => self.health.set_up(true),
            // The workload has just ended.
            Err(error) if is_absence(error) && self.counters.programs.get().is_some() => {}
            Err(error) => {
                self.health.set_up(false);
                let remedy = remedy_for(error);
                self.health
                    .error(format_args!("host-network traffic is not counted: {error}{remedy}"));
            }
        }
        self.workloads.insert(workload.id(), attached.ok());
    }

    fn forget(&mut self, workloads: &[WorkloadId]) {
        for attachment in workloads.iter().filter_map(|id| self.workloads.remove(id)?) {
            self.counters.since.lock().remove(&attachment.cgroup_id);
        }
    }
}

impl Traffic {
    fn attach(&mut self, cgroup: Option<&Path>) -> io::Result<Attachment> {
        if self.workloads.values().flatten().count() >= MAX_COUNTED {
            return Err(io::Error::other(format!("{MAX_COUNTED} workloads are counted already")));
        }
        let cgroup = cgroup.ok_or_else(|| {
            io::Error::other("it needs the workload to be in a mounted cgroup v2 hierarchy")
        })?;
        let programs = &self.counters.programs;
        if programs.get().is_none() {
            _ = programs
                .set([Program::load(Direction::Ingress)?, Program::load(Direction::Egress)?]);
        }
        let cgroup = File::open(cgroup)?;
        let mut links = Vec::new();
        for program in programs.get().into_iter().flatten() {
            links.push(bpf::link(program.descriptor.as_fd(), cgroup.as_fd(), program.direction)?);
        }
        let cgroup_id = cgroup.metadata()?.ino();
        self.counters.since.lock().insert(cgroup_id, Instant::now());
        Ok(Attachment { cgroup_id, _links: links })
    }
}

/// The workload's cgroup in the kernel's v2 hierarchy, unless that holds other workloads too.
fn own_v2_cgroup<'a>(workload: &'a Tracked, inventory: &Inventory) -> Option<&'a Path> {
    let (index, hierarchy) = inventory.hierarchy(&HierarchyName::V2)?;
    let from = workload.read_from(index)?;
    if hierarchy.live && !from.shared { Some(&from.directory.location) } else { None }
}

fn remedy_for(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::PermissionDenied => "; eBPF needs root, or CAP_BPF and CAP_NET_ADMIN",
        io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported => {
            "; it needs Linux 5.7 or later, with CONFIG_CGROUP_BPF"
        }
        _ => "",
    }
}

/// Checks that the kernel accepts the program. Nothing is attached.
pub fn probe() -> io::Result<()> {
    Program::load(Direction::Ingress).map(drop)
}

impl Program {
    fn load(direction: Direction) -> io::Result<Program> {
        let storage = Storage::new()?;
        let instructions = program::assemble(storage.map.as_raw_fd(), direction);
        Ok(Program { direction, storage, descriptor: bpf::load(&instructions, direction)? })
    }

    /// The keys of its counters, in their order.
    fn keys(&self) -> [&'static str; 4] {
        match self.direction {
            Direction::Ingress => {
                ["rx_bytes", "rx_packets", "loopback_rx_bytes", "loopback_rx_packets"]
            }
            Direction::Egress => {
                ["tx_bytes", "tx_packets", "loopback_tx_bytes", "loopback_tx_packets"]
            }
        }
    }
}
