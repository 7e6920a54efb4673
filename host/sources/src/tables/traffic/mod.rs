//! IP traffic by cgroup, for workloads that have no network namespace of their own.
//!
//! The program is attached to each requested workload's own v2 cgroup, and counts in that cgroup's
//! storage. So the cgroups beneath are included, and no other workload's packets ever run it.

mod bpf;
mod program;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Instant;

use gaugelet_cgroupfs::files::is_absence;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{
    Access, Cell, Fill, HierarchyName, Table, TableName, TableSpec, WorkloadId,
};

use self::bpf::{Direction, Storage};
use crate::inventory::{Inventory, Tracked};
use crate::source::{Collection, Source, SourceSpec};

pub const SOURCE: SourceSpec = SourceSpec {
    name: "traffic",
    tables: TABLES,
    open: |_setup, health| Box::new(Traffic { programs: None, workloads: BTreeMap::new(), health }),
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
    /// Loaded at the first request.
    programs: Option<[Program; 2]>,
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
    since: Instant,
    _links: Vec<OwnedFd>,
}

impl Source for Traffic {
    fn read(&mut self, _: &TableName, columns: &BTreeSet<String>, _: &Collection) -> Table {
        let mut table = Table::new(columns);
        for (workload, attachment) in &self.workloads {
            let Some(Attachment { cgroup_id, since, .. }) = attachment else { continue };
            let mut cells = vec![("counted_seconds", Cell::Float(since.elapsed().as_secs_f64()))];
            for program in self.programs.iter().flatten() {
                match program.storage.read(*cgroup_id, program.direction) {
                    Ok(counters) => {
                        cells.extend(program.keys().into_iter().zip(counters.map(Cell::Unsigned)))
                    }
                    Err(error) if is_absence(&error) => {}
                    Err(error) => {
                        self.health.error(format_args!("cannot read a traffic counter: {error}"))
                    }
                }
            }
            table.push_named(*workload, "", cells);
        }
        table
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
            Err(error) if is_absence(error) && self.programs.is_some() => {}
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
        self.workloads.retain(|workload, _| workloads.binary_search(workload).is_err());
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
        if self.programs.is_none() {
            self.programs =
                Some([Program::load(Direction::Ingress)?, Program::load(Direction::Egress)?]);
        }
        let cgroup = File::open(cgroup)?;
        let mut links = Vec::new();
        for program in self.programs.iter().flatten() {
            links.push(bpf::link(program.descriptor.as_fd(), cgroup.as_fd(), program.direction)?);
        }
        Ok(Attachment { cgroup_id: cgroup.metadata()?.ino(), since: Instant::now(), _links: links })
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
