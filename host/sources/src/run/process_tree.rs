//! What the processes beneath this one have used. We are their subreaper, so a process that detaches
//! stays in the tree, and its use ends up either in its parent's figures or in our own `wait4`.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use gaugelet_cgroupfs::files::read_text;
use gaugelet_cgroupfs::process::parse_stat;
use gaugelet_model::snapshot::{Cell, Table, WorkloadId};
use parking_lot::Mutex;
use procfs_core::FromRead;
use procfs_core::process::{Io, Stat, StatM};
use rustix::param::{clock_ticks_per_second, page_size};

use super::engine_client::{EngineClient, is_engine};

/// What a process has used, together with the children that it has reaped.
#[derive(Clone, Copy, Default)]
pub struct ProcessUsage {
    pub user_usec: u64,
    pub system_usec: u64,
    pub major_faults: u64,
    pub read_bytes: u64,
    pub write_bytes: u64,
    /// Known only once a process has been reaped.
    pub largest_rss_bytes: Option<u64>,
}

pub struct ProcessTree(Mutex<TreeState>);

#[derive(Default)]
struct TreeState {
    /// Children from before the command, as a shell leaves us when it execs with a job in the background.
    unrelated: BTreeSet<u32>,
    reaped: ProcessUsage,
    /// The highest figures so far, so that no counter falls when a sample misses a process.
    reported: ProcessUsage,
    engine_client: Option<String>,
}

impl ProcessTree {
    /// Must be called before the command's process is forked.
    pub fn start() -> ProcessTree {
        let unrelated = own_children().into_iter().collect();
        ProcessTree(Mutex::new(TreeState { unrelated, ..TreeState::default() }))
    }

    pub fn add_reaped(&self, pid: u32, usage: ProcessUsage) {
        let mut state = self.0.lock();
        if !state.unrelated.remove(&pid) {
            state.reaped.merge(usage, u64::saturating_add);
        }
    }

    /// The first command such as `docker run` that a sample has found in the tree.
    pub fn engine_client(&self) -> Option<String> {
        self.0.lock().engine_client.clone()
    }

    /// Each process before its children.
    pub fn pids(&self) -> Vec<u32> {
        let mut pids = own_children();
        pids.retain(|pid| !self.0.lock().unrelated.contains(pid));
        let mut seen: BTreeSet<u32> = pids.iter().copied().collect();
        let mut next = 0;
        while let Some(pid) = pids.get(next) {
            let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
            for child in threads.flat_map(|thread| children_of(&thread.path())) {
                if seen.insert(child) {
                    pids.push(child);
                }
            }
            next += 1;
        }
        pids
    }

    /// The table `process:tree`.
    pub(crate) fn read(&self, workload: WorkloadId, columns: &BTreeSet<String>) -> Table {
        let mut table = Table::new(columns);
        // Parents are read before their children, so a process that ends meanwhile is missed, never counted twice.
        let mut total = self.0.lock().reaped;
        let mut anonymous_pages = 0;
        for pid in self.pids() {
            let file = |name: &str| read_text(format!("/proc/{pid}/{name}")).unwrap_or_default();
            let Some(stat) = parse_stat(&file("stat")) else { continue };
            if is_engine(&stat.comm) {
                self.note_engine_client(pid);
            }
            let io = Io::from_read(file("io").as_bytes()).ok();
            total.merge(ProcessUsage::of(&stat, io), u64::saturating_add);
            if let Ok(memory) = StatM::from_read(file("statm").as_bytes()) {
                anonymous_pages += memory.resident.saturating_sub(memory.shared);
            }
        }
        let reported = &mut self.0.lock().reported;
        reported.merge(total, u64::max);
        let cells = [
            ("user_usec", Cell::Unsigned(reported.user_usec)),
            ("system_usec", Cell::Unsigned(reported.system_usec)),
            ("major_faults", Cell::Unsigned(reported.major_faults)),
            ("read_bytes", Cell::Unsigned(reported.read_bytes)),
            ("write_bytes", Cell::Unsigned(reported.write_bytes)),
            ("anon_bytes", Cell::Unsigned(anonymous_pages * page_size() as u64)),
            ("largest_rss_bytes", reported.largest_rss_bytes.map_or(Cell::Absent, Cell::Unsigned)),
        ];
        table.push_named(workload, "", cells);
        table
    }

    fn note_engine_client(&self, pid: u32) {
        let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let words: Vec<OsString> =
            line.split(|byte| *byte == 0).map(|word| OsStr::from_bytes(word).to_owned()).collect();
        if let Some(client) = EngineClient::parse(&words) {
            self.0.lock().engine_client.get_or_insert(client.name());
        }
    }
}

impl ProcessUsage {
    /// `io` is `None` for a setuid process, whose I/O shows only once it has been reaped.
    fn of(stat: &Stat, io: Option<Io>) -> ProcessUsage {
        let micros = |own: u64, reaped: i64| {
            own.saturating_add_signed(reaped) * 1_000_000 / clock_ticks_per_second()
        };
        ProcessUsage {
            user_usec: micros(stat.utime, stat.cutime),
            system_usec: micros(stat.stime, stat.cstime),
            major_faults: stat.majflt + stat.cmajflt,
            read_bytes: io.map_or(0, |io| io.read_bytes),
            write_bytes: io.map_or(0, |io| io.write_bytes),
            largest_rss_bytes: None,
        }
    }

    /// Combines each pair of counters with `combine`, and keeps the larger peak.
    fn merge(&mut self, other: ProcessUsage, combine: fn(u64, u64) -> u64) {
        self.user_usec = combine(self.user_usec, other.user_usec);
        self.system_usec = combine(self.system_usec, other.system_usec);
        self.major_faults = combine(self.major_faults, other.major_faults);
        self.read_bytes = combine(self.read_bytes, other.read_bytes);
        self.write_bytes = combine(self.write_bytes, other.write_bytes);
        self.largest_rss_bytes = self.largest_rss_bytes.max(other.largest_rss_bytes);
    }
}

/// The main thread starts the command and inherits its orphans. Other threads' children are our own helpers.
fn own_children() -> Vec<u32> {
    children_of(format!("/proc/self/task/{}", std::process::id()).as_ref())
}

fn children_of(thread: &Path) -> Vec<u32> {
    let text = read_text(thread.join("children")).unwrap_or_default();
    text.split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
}
