//! The machine's processes.
//!
//! ```text
//! 4153 (tmux: server) S 1 4153 4153 0 -1 4194624 ... 52013 9142272 1021 ...
//! ```
//! <https://man7.org/linux/man-pages/man5/proc_pid_stat.5.html>

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use gaugelet_cgroupfs::files::read_texts;
use gaugelet_cgroupfs::process::parse_stat;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Access, Cell, MACHINE, Table, TableName, TableSpec, WorkloadId};
use procfs_core::process::{Stat, StatFlags};

use crate::background_reads::BackgroundReads;
use crate::processes;
use crate::source::{Collection, LONG_DEADLINE, Setup, Source, SourceSpec};

pub const SOURCE: SourceSpec = SourceSpec { name: "process", tables: TABLES, open };

const BY_STATE: &str = "machine:processes";

const TABLES: &[TableSpec] = &[
    TableSpec::new(BY_STATE, Access::Everyone, &["processes", "threads"]),
    TableSpec::new(
        "process:list",
        Access::Partly { open: &["rss_bytes", "state", "name"], rest: |grants| grants.commands },
        &["rss_bytes", "state", "name", "program", "command"],
    ),
];

/// Each command line gets an equal share of the total, within these two bounds.
const MAX_COMMAND_BYTES: usize = 4096;
const MIN_COMMAND_BYTES: usize = 256;
const MAX_TOTAL_COMMAND_BYTES: usize = 16 << 20;

struct ProcessList {
    /// Each command line is read only once, because reading one can block.
    commands: HashMap<ProcessKey, String>,
    command_reads: BackgroundReads<ProcessKey, String>,
    health: Health,
}

/// An exec changes the name, and a reused pid has another start time.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct ProcessKey {
    pid: i32,
    start_time: u64,
    name: String,
}

struct Process {
    workload: WorkloadId,
    stat: Stat,
}

impl Process {
    fn key(&self) -> ProcessKey {
        let Stat { pid, starttime, comm, .. } = &self.stat;
        ProcessKey { pid: *pid, start_time: *starttime, name: comm.clone() }
    }

    fn is_kernel_thread(&self) -> bool {
        self.stat.flags & StatFlags::PF_KTHREAD.bits() != 0
    }
}

fn open(_: &Setup, health: Health) -> Box<dyn Source> {
    Box::new(ProcessList {
        commands: HashMap::new(),
        command_reads: BackgroundReads::default(),
        health,
    })
}

impl Source for ProcessList {
    fn read(
        &mut self,
        name: &TableName,
        columns: &BTreeSet<String>,
        collection: &Collection,
    ) -> Table {
        let mut table = Table::new(columns);
        let proc = collection.root.join("proc");
        if *name == TableName::Named(BY_STATE) {
            self.count_by_state(&mut table, &proc);
            return table;
        }
        let processes = self.read_stats(collection, &proc);
        if columns.contains("command") || columns.contains("program") {
            self.update_commands(&processes, &proc);
        }
        for process in &processes {
            self.push_row(&mut table, process);
        }
        table
    }

    fn deadline(&self) -> Option<Duration> {
        Some(LONG_DEADLINE)
    }
}

impl ProcessList {
    /// These totals name nobody, so they have the processes of hidden workloads too.
    fn count_by_state(&self, table: &mut Table, proc: &Path) {
        let paths: Vec<_> =
            processes::pids(proc).iter().map(|pid| proc.join(format!("{pid}/stat"))).collect();
        let mut counts = BTreeMap::<char, (u64, u64)>::new();
        for stat in
            read_texts(&paths, &self.health).iter().flatten().filter_map(|text| parse_stat(text))
        {
            let (processes, threads) = counts.entry(stat.state).or_default();
            *processes += 1;
            *threads = threads.saturating_add(stat.num_threads.unsigned_abs());
        }
        for (state, (processes, threads)) in counts {
            let cells =
                [("processes", Cell::Unsigned(processes)), ("threads", Cell::Unsigned(threads))];
            table.push_named(MACHINE, &state.to_string(), cells);
        }
    }

    /// Returns the processes that get a row, in the order of their rows.
    fn read_stats(&self, collection: &Collection, proc: &Path) -> Vec<Process> {
        let listed = processes::list(collection, &self.health);
        let paths: Vec<_> =
            listed.iter().map(|one| proc.join(format!("{}/stat", one.pid))).collect();
        let mut processes = Vec::with_capacity(paths.len());
        for ((one, path), text) in listed.iter().zip(&paths).zip(read_texts(&paths, &self.health)) {
            let text = text.unwrap_or_default();
            match parse_stat(&text) {
                Some(stat) => processes.push(Process { workload: one.workload, stat }),
                // The process has exited since it was listed.
                None if text.is_empty() => {}
                None => self.health.malformed(path, text.trim()),
            }
        }
        processes
    }

    /// Forgets the commands of processes that have gone, and reads those of new ones.
    fn update_commands(&mut self, processes: &[Process], proc: &Path) {
        let share = MAX_TOTAL_COMMAND_BYTES / processes.len().max(1);
        let max_bytes = share.clamp(MIN_COMMAND_BYTES, MAX_COMMAND_BYTES);
        let mut known = std::mem::take(&mut self.commands);
        let mut reads = Vec::new();
        for process in processes.iter().filter(|process| !process.is_kernel_thread()) {
            let key = process.key();
            if let Some(mut command) = known.remove(&key) {
                command.truncate(command.floor_char_boundary(max_bytes));
                command.shrink_to_fit();
                self.commands.insert(key, command);
            } else {
                let path = proc.join(format!("{}/cmdline", key.pid));
                let health = self.health.clone();
                reads.push((key, move || read_command(&path, max_bytes, &health)));
            }
        }
        self.commands.extend(self.command_reads.run(reads, &self.health));
    }

    fn push_row(&self, table: &mut Table, process: &Process) {
        let stat = &process.stat;
        let known = self.commands.get(&process.key()).filter(|command| !command.is_empty());
        // `ps` shows a process with no command line in this way.
        let bracketed = format!("[{}]", stat.comm);
        let command = known.unwrap_or(&bracketed);
        let program = known.and_then(|command| command.split(' ').next()).unwrap_or(command);
        let rss_bytes = stat.rss.saturating_mul(rustix::param::page_size() as u64);
        let cells = [
            ("state", Cell::text(stat.state)),
            ("name", Cell::text(&stat.comm)),
            ("rss_bytes", Cell::Unsigned(rss_bytes)),
            ("program", Cell::text(program)),
            ("command", Cell::text(command)),
        ];
        table.push_named(process.workload, &stat.pid.to_string(), cells);
    }
}

/// Returns the command's words with one space between them, or nothing if it cannot be read.
fn read_command(path: &Path, max_bytes: usize, health: &Health) -> String {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(max_bytes as u64).read_to_end(&mut bytes));
    if read.is_err() {
        return String::new();
    }
    health.count_cut(u64::from(bytes.len() == max_bytes));
    let text = String::from_utf8_lossy(&bytes);
    // Each byte that was not UTF-8 has become three, so the text is cut again.
    let words = text[..text.floor_char_boundary(max_bytes)].split(['\0', ' ']);
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}
