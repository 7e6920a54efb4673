//! What the processes beneath this one have used. We are their subreaper, so one that detaches stays
//! in the tree, and each one's use ends up either in its parent's figures or in our own `wait4`.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use parking_lot::Mutex;
use procfs_core::FromRead;
use procfs_core::process::{Io, Stat, StatM};
use rustix::param::{clock_ticks_per_second, page_size};

use super::engine_client::{EngineClient, is_engine};
use gaugelet_cgroupfs::files::read_text;
use gaugelet_cgroupfs::process::parse_stat;
use gaugelet_model::snapshot::{Cell, Table, WorkloadId};

const COUNTERS: [&str; 5] =
    ["user_usec", "system_usec", "major_faults", "read_bytes", "write_bytes"];

#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// In the order of [`COUNTERS`].
    pub counters: [u64; 5],
    pub largest_rss_bytes: Option<u64>,
}

pub struct ProcessTree(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// Children from before the command, as a shell leaves us when it execs with a job in the background.
    strangers: BTreeSet<u32>,
    reaped: Usage,
    reported: [u64; 5],
    engine_client: Option<String>,
}

impl ProcessTree {
    /// To be made before the command's process.
    pub fn start() -> ProcessTree {
        let strangers = own_children().into_iter().collect();
        ProcessTree(Mutex::new(Known { strangers, ..Known::default() }))
    }

    pub fn add_reaped(&self, pid: u32, usage: Usage) {
        let Known { strangers, reaped, .. } = &mut *self.0.lock();
        if !strangers.remove(&pid) {
            add(&mut reaped.counters, usage.counters);
            reaped.largest_rss_bytes = reaped.largest_rss_bytes.max(usage.largest_rss_bytes);
        }
    }

    /// The first command such as `docker run` that a sample has found among them.
    pub fn engine_client(&self) -> Option<String> {
        self.0.lock().engine_client.clone()
    }

    fn note_engine_client(&self, pid: u32) {
        let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let words: Vec<OsString> =
            line.split(|byte| *byte == 0).map(|word| OsStr::from_bytes(word).to_owned()).collect();
        if let Some(client) = EngineClient::parse(&words) {
            self.0.lock().engine_client.get_or_insert(client.name());
        }
    }

    /// Each process before its children.
    pub fn pids(&self) -> Vec<u32> {
        let mut pids = own_children();
        let strangers = self.0.lock().strangers.clone();
        pids.retain(|pid| !strangers.contains(pid));
        let mut seen: BTreeSet<u32> = pids.iter().copied().collect();
        let mut next = 0;
        while let Some(pid) = pids.get(next) {
            let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
            pids.extend(
                threads
                    .flat_map(|thread| children_of(&thread.path()))
                    .filter(|child| seen.insert(*child)),
            );
            next += 1;
        }
        pids
    }

    pub(crate) fn read(&self, workload: WorkloadId, columns: &BTreeSet<String>) -> Table {
        let mut table = Table::new(columns);
        // Reapers are read before those they reap, so a process that ends meanwhile is missed, never counted twice.
        let Usage { mut counters, largest_rss_bytes } = self.0.lock().reaped;
        let mut anonymous_pages = 0;
        for pid in self.pids() {
            let file = |name: &str| read_text(format!("/proc/{pid}/{name}")).ok();
            let Some(stat) = file("stat").and_then(|text| parse_stat(&text)) else { continue };
            if is_engine(&stat.comm) {
                self.note_engine_client(pid);
            }
            add(
                &mut counters,
                counters_of(&stat, file("io").and_then(|text| Io::from_read(text.as_bytes()).ok())),
            );
            let memory = file("statm").and_then(|text| StatM::from_read(text.as_bytes()).ok());
            anonymous_pages +=
                memory.map_or(0, |memory| memory.resident.saturating_sub(memory.shared));
        }
        let reported = &mut self.0.lock().reported;
        *reported = std::array::from_fn(|index| reported[index].max(counters[index]));
        let memory = [
            ("anon_bytes", Cell::Unsigned(anonymous_pages * page_size() as u64)),
            ("largest_rss_bytes", largest_rss_bytes.map_or(Cell::Absent, Cell::Unsigned)),
        ];
        table.push_named(
            workload,
            "",
            COUNTERS.into_iter().zip(reported.map(Cell::Unsigned)).chain(memory),
        );
        table
    }
}

/// With the children that it has reaped. A setuid process shows its I/O only once it is reaped itself.
fn counters_of(stat: &Stat, io: Option<Io>) -> [u64; 5] {
    let micros = |own: u64, reaped: i64| {
        own.saturating_add_signed(reaped) * 1_000_000 / clock_ticks_per_second()
    };
    let [read, written] = io.map_or([0; 2], |io| [io.read_bytes, io.write_bytes]);
    [
        micros(stat.utime, stat.cutime),
        micros(stat.stime, stat.cstime),
        stat.majflt + stat.cmajflt,
        read,
        written,
    ]
}

fn add(sums: &mut [u64; 5], parts: [u64; 5]) {
    sums.iter_mut().zip(parts).for_each(|(sum, part)| *sum += part);
}

/// The main thread starts the command and inherits its orphans. Other threads' children are our own helpers.
fn own_children() -> Vec<u32> {
    children_of(format!("/proc/self/task/{}", std::process::id()).as_ref())
}

fn children_of(thread: &Path) -> Vec<u32> {
    read_text(thread.join("children"))
        .unwrap_or_default()
        .split_whitespace()
        .filter_map(|pid| pid.parse().ok())
        .collect()
}
