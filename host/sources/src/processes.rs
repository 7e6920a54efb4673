//! The machine's processes.
//!
//! ```text
//! 4153 (tmux: server) S 1 4153 4153 0 -1 4194624 ... 52013 9142272 1021 ...
//! ```
//! <https://man7.org/linux/man-pages/man5/proc_pid_stat.5.html>

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use procfs_core::process::{Stat, StatFlags};

use super::blocking_reads::BlockingReads;
use super::inventory::Join;
use gaugelet_cgroupfs::blocking::is_blocked;
use gaugelet_cgroupfs::files::read_texts;
use gaugelet_cgroupfs::process::parse_stat;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Cell, Table};

/// Of each command line. They all get less while there are too many for [`MAX_TOTAL_COMMAND_BYTES`].
const MAX_COMMAND_BYTES: usize = 4096;
const MIN_COMMAND_BYTES: usize = 256;
const MAX_TOTAL_COMMAND_BYTES: usize = 16 << 20;

/// A pid, its start time and its name. An exec changes the last, and a reused pid the second.
type Process = (i32, u64, String);

pub struct Processes {
    proc: PathBuf,
    /// Each is read once, because reading one can block.
    commands: HashMap<Process, String>,
    reading: BlockingReads<Process, String>,
}

impl Processes {
    pub fn new(proc: PathBuf) -> Processes {
        Processes { proc, commands: HashMap::new(), reading: BlockingReads::default() }
    }

    pub fn read(&mut self, columns: &BTreeSet<String>, join: &Join<'_>, health: &Health) -> Table {
        let mut table = Table::new(columns);
        let stats = self.list(health);
        health.set_up(!stats.is_empty());
        let files: Vec<_> =
            stats.iter().map(|stat| self.proc.join(format!("{}/cgroup", stat.pid))).collect();
        let owned =
            stats.iter().zip(read_texts(&files, health)).filter_map(|(stat, memberships)| {
                // Nobody knows whose it is, so it must not show as the machine's.
                if memberships.as_ref().is_err_and(is_blocked) {
                    return None;
                }
                Some((join.owner_of(&memberships.unwrap_or_default())?, stat))
            });
        let mut rows: Vec<_> = owned.collect();
        rows.sort_by_key(|(workload, stat)| (*workload, stat.pid));
        if columns.contains("command") || columns.contains("program") {
            let shown: Vec<_> = rows.iter().map(|(_, stat)| *stat).collect();
            self.learn_commands(&shown, health);
        }
        for (workload, stat) in rows {
            // As `ps` shows a process whose command line is empty or unknown.
            let bracketed = format!("[{}]", stat.comm);
            let known = self.commands.get(&identity(stat)).filter(|command| !command.is_empty());
            let command = known.unwrap_or(&bracketed);
            let program = known.and_then(|command| command.split(' ').next()).unwrap_or(command);
            let cells = [
                ("state", Cell::text(stat.state)),
                ("name", Cell::text(&stat.comm)),
                (
                    "rss_bytes",
                    Cell::Unsigned(stat.rss.saturating_mul(rustix::param::page_size() as u64)),
                ),
                ("program", Cell::text(program)),
                ("command", Cell::text(command)),
            ];
            table.push_named(workload, &stat.pid.to_string(), cells);
        }
        table
    }

    fn list(&self, health: &Health) -> Vec<Stat> {
        let entries = fs::read_dir(&self.proc).into_iter().flatten().flatten();
        let processes = entries.filter(|entry| {
            entry.file_name().to_str().is_some_and(|name| name.parse::<u32>().is_ok())
        });
        let files: Vec<_> = processes.map(|entry| entry.path().join("stat")).collect();
        let stats = files.iter().zip(read_texts(&files, health)).filter_map(|(path, text)| {
            // It may have exited since it was listed.
            let text = text.ok().filter(|text| !text.is_empty())?;
            let stat = parse_stat(&text);
            if stat.is_none() {
                health.error(format_args!("{}: malformed", path.display()));
            }
            stat
        });
        stats.collect()
    }

    fn learn_commands(&mut self, stats: &[&Stat], health: &Health) {
        let share = MAX_TOTAL_COMMAND_BYTES / stats.len().max(1);
        let max_bytes = share.clamp(MIN_COMMAND_BYTES, MAX_COMMAND_BYTES);
        let mut known = std::mem::take(&mut self.commands);
        let mut unknown = Vec::new();
        for stat in stats.iter().filter(|stat| stat.flags & StatFlags::PF_KTHREAD.bits() == 0) {
            match known.remove_entry(&identity(stat)) {
                Some((process, mut command)) => {
                    command.truncate(command.floor_char_boundary(max_bytes));
                    command.shrink_to_fit();
                    self.commands.insert(process, command);
                }
                None => unknown.push(stat),
            }
        }
        let reads = unknown.into_iter().map(|stat| {
            let proc = self.proc.clone();
            let pid = stat.pid;
            let health = health.clone();
            (identity(stat), move || command_of(&proc, pid, max_bytes, &health))
        });
        self.commands.extend(self.reading.run(reads, health));
    }
}

fn identity(stat: &Stat) -> Process {
    (stat.pid, stat.starttime, stat.comm.clone())
}

/// Its words, with one space between them.
fn command_of(proc: &Path, pid: i32, max_bytes: usize, health: &Health) -> String {
    let mut bytes = Vec::new();
    let file = File::open(proc.join(format!("{pid}/cmdline")));
    if file.and_then(|file| file.take(max_bytes as u64).read_to_end(&mut bytes)).is_err() {
        return String::new();
    }
    health.count_cut(u64::from(bytes.len() == max_bytes));
    let text = String::from_utf8_lossy(&bytes);
    // A byte that is not UTF-8 has become three.
    let words = text[..text.floor_char_boundary(max_bytes)].split(['\0', ' ']);
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_process_files() {
        let seeds = [
            format!("7 (a) b) S {}\n", "1 ".repeat(49)),
            "0::/a\n4:cpu,name=b:/docker/c\n".to_owned(),
        ];
        assert_eq!(parse_stat(&seeds[0]).unwrap().comm, "a) b");
        gaugelet_util::fuzz::text(&seeds.each_ref().map(String::as_str), |text| {
            drop((parse_stat(text), gaugelet_cgroupfs::mounts::cgroups_in(text, &[], |_| {})))
        });
    }
}
