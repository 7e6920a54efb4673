//! The machine's processes.
//!
//! ```text
//! 4153 (tmux: server) S 1 4153 4153 0 -1 4194624 ... 52013 9142272 1021 ...
//! ```
//! <https://man7.org/linux/man-pages/man5/proc_pid_stat.5.html>

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use gaugelet_cgroupfs::blocking::is_blocked;
use gaugelet_cgroupfs::files::read_texts;
use gaugelet_cgroupfs::process::parse_stat;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Access, Cell, Table, TableName, TableSpec, WorkloadId};
use procfs_core::process::{Stat, StatFlags};

use crate::background_reads::BackgroundReads;
use crate::inventory::Join;
use crate::source::{Collection, LONG_DEADLINE, Setup, Source, SourceSpec};

pub const SOURCE: SourceSpec = SourceSpec { name: "process", tables: TABLES, open };

const TABLES: &[TableSpec] = &[TableSpec::new(
    "process:list",
    Access::Partly { open: &["rss_bytes", "state", "name"], rest: |grants| grants.commands },
    &["rss_bytes", "state", "name", "program", "command"],
)];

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
        _: &TableName,
        columns: &BTreeSet<String>,
        collection: &Collection,
    ) -> Table {
        let mut table = Table::new(columns);
        let proc = collection.root.join("proc");
        let stats = self.read_stats(&proc);
        self.health.set_up(!stats.is_empty());
        let processes = self.find_workloads(stats, &proc, &Join::new(&collection.inventory));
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
    fn read_stats(&self, proc: &Path) -> Vec<Stat> {
        let entries = fs::read_dir(proc).into_iter().flatten().flatten();
        let processes = entries.filter(|entry| {
            entry.file_name().to_str().is_some_and(|name| name.parse::<u32>().is_ok())
        });
        let paths: Vec<_> = processes.map(|entry| entry.path().join("stat")).collect();
        let mut stats = Vec::with_capacity(paths.len());
        for (path, text) in paths.iter().zip(read_texts(&paths, &self.health)) {
            let text = text.unwrap_or_default();
            match parse_stat(&text) {
                Some(stat) => stats.push(stat),
                // The process has exited since it was listed.
                None if text.is_empty() => {}
                None => self.health.malformed(path, text.trim()),
            }
        }
        stats
    }

    /// Returns the processes that get a row, in the order of their rows.
    fn find_workloads(&self, stats: Vec<Stat>, proc: &Path, join: &Join<'_>) -> Vec<Process> {
        let paths: Vec<_> =
            stats.iter().map(|stat| proc.join(format!("{}/cgroup", stat.pid))).collect();
        let mut processes = Vec::with_capacity(stats.len());
        for (stat, memberships) in stats.into_iter().zip(read_texts(&paths, &self.health)) {
            // Its workload is unknown and may be hidden, so it must not show as the machine's.
            if memberships.as_ref().is_err_and(is_blocked) {
                continue;
            }
            if let Some(workload) = join.owner_of(&memberships.unwrap_or_default()) {
                processes.push(Process { workload, stat });
            }
        }
        processes.sort_unstable_by_key(|process| (process.workload, process.stat.pid));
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
