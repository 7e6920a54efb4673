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

use self::bpf::{Direction, Storage};
use gaugelet_cgroupfs::files::is_absence;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Cell, Table, WorkloadId};

/// Each takes two descriptors.
const MAX_COUNTED: usize = 2048;
const COLUMNS: [[&str; 4]; 2] = [
    ["rx_bytes", "rx_packets", "loopback_rx_bytes", "loopback_rx_packets"],
    ["tx_bytes", "tx_packets", "loopback_tx_bytes", "loopback_tx_packets"],
];

pub struct Traffic {
    /// Loaded at the first request.
    programs: Option<[Program; 2]>,
    /// `None` for one that could not be attached to, so that it is tried once.
    counted: BTreeMap<WorkloadId, Option<Counted>>,
    health: Health,
}

/// Before Linux 5.9 two programs cannot share storage, so each direction has its own.
struct Program {
    direction: Direction,
    storage: Storage,
    loaded: OwnedFd,
}

struct Counted {
    cgroup_id: u64,
    since: Instant,
    _links: Vec<OwnedFd>,
}

impl Traffic {
    pub fn new(health: Health) -> Traffic {
        Traffic { programs: None, counted: BTreeMap::new(), health }
    }

    /// Starts to count a workload, from its v2 cgroup if it has one, until it ends.
    pub fn request(&mut self, workload: WorkloadId, cgroup: Option<&Path>) {
        if self.counted.contains_key(&workload) {
            return;
        }
        let attached = match cgroup {
            _ if self.counted.values().flatten().count() >= MAX_COUNTED => {
                Err(io::Error::other(format!("{MAX_COUNTED} workloads are counted already")))
            }
            Some(cgroup) => self.attach(cgroup),
            None => Err(io::Error::other(
                "it needs the workload to be in a mounted cgroup v2 hierarchy",
            )),
        };
        match &attached {
            Ok(_) => self.health.set_up(true),
            Err(error) if is_absence(error) && self.programs.is_some() => {}
            Err(error) => {
                let remedy = match error.kind() {
                    io::ErrorKind::PermissionDenied => {
                        "; eBPF needs root, or CAP_BPF and CAP_NET_ADMIN"
                    }
                    io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported => {
                        "; it needs Linux 5.7 or later, with CONFIG_CGROUP_BPF"
                    }
                    _ => "",
                };
                self.health.set_up(false);
                self.health
                    .error(format_args!("host-network traffic is not counted: {error}{remedy}"));
            }
        }
        self.counted.insert(workload, attached.ok());
    }

    fn attach(&mut self, cgroup: &Path) -> io::Result<Counted> {
        let programs = match &mut self.programs {
            Some(programs) => programs,
            none => {
                none.insert([Program::load(Direction::Ingress)?, Program::load(Direction::Egress)?])
            }
        };
        let cgroup = File::open(cgroup)?;
        let links = programs
            .iter()
            .map(|program| bpf::link(program.loaded.as_fd(), cgroup.as_fd(), program.direction));
        Ok(Counted {
            _links: links.collect::<io::Result<_>>()?,
            cgroup_id: cgroup.metadata()?.ino(),
            since: Instant::now(),
        })
    }

    pub fn read(&self, columns: &BTreeSet<String>) -> Table {
        let mut table = Table::new(columns);
        for (workload, counted) in self
            .counted
            .iter()
            .filter_map(|(workload, counted)| Some((workload, counted.as_ref()?)))
        {
            let mut cells =
                vec![("counted_seconds", Cell::Float(counted.since.elapsed().as_secs_f64()))];
            for (program, names) in self.programs.iter().flatten().zip(COLUMNS) {
                match program.storage.read(counted.cgroup_id, program.direction) {
                    Ok(counters) => {
                        cells.extend(names.into_iter().zip(counters.map(Cell::Unsigned)))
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

    pub fn forget(&mut self, workloads: &[WorkloadId]) {
        self.counted.retain(|workload, _| workloads.binary_search(workload).is_err());
    }
}

/// Whether the kernel takes the program. Nothing is attached.
pub fn probe() -> io::Result<()> {
    Program::load(Direction::Ingress).map(drop)
}

impl Program {
    fn load(direction: Direction) -> io::Result<Program> {
        let storage = Storage::new()?;
        let loaded = bpf::load(&program::assemble(storage.map.as_raw_fd(), direction), direction)?;
        Ok(Program { direction, storage, loaded })
    }
}
