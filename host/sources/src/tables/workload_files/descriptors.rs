//! The table `process:descriptors`: how many descriptors each process has open.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Cell, Table};
use rustix::fs::{Dir, readlinkat};
use rustix::io::Errno;

use super::is_failure;
use crate::file_reads::Budget;
use crate::processes::{Process, in_turns};

/// Each target takes a system call, so a process with more descriptors has no count of its sockets.
const MAX_TARGETS: u64 = 100_000;

pub fn count(
    processes: &[Process],
    proc: &Path,
    columns: &BTreeSet<String>,
    health: &Health,
) -> Table {
    let with_path = |process: Process| (process, proc.join(format!("{}/fd", process.pid)));
    let inputs: Vec<_> = in_turns(processes).into_iter().map(with_path).collect();
    let counts_sockets = columns.contains("sockets");
    let read = move |(_, path): (_, PathBuf), _: &Budget| count_in(&path, counts_sockets);
    let results = Budget::new().read_each(&inputs, |(_, path)| path.clone(), health, read);
    let mut results: Vec<_> = inputs.into_iter().zip(results).collect();
    results.sort_by_key(|((process, _), _)| *process);
    let mut table = Table::new(columns);
    for ((process, path), result) in results {
        let (open, sockets) = match result {
            Ok(counts) => counts,
            Err(error) if is_failure(&error, &path, health) => (Cell::Failed, Cell::Failed),
            Err(_) => continue,
        };
        let cells = [("open", open), ("sockets", sockets)];
        table.push_named(process.workload, &process.pid.to_string(), cells);
    }
    table
}

/// The descriptors, and the sockets among them.
fn count_in(path: &Path, counts_sockets: bool) -> io::Result<(Cell, Cell)> {
    let directory = File::open(path)?;
    let mut open = 0;
    let mut sockets = counts_sockets.then_some(0);
    for entry in Dir::read_from(&directory)? {
        let entry = entry?;
        if entry.file_name().to_bytes().starts_with(b".") {
            continue;
        }
        open += 1;
        sockets = sockets.filter(|_| open <= MAX_TARGETS).and_then(|count| {
            match readlinkat(&directory, entry.file_name(), Vec::new()) {
                Ok(target) => Some(count + u64::from(target.as_bytes().starts_with(b"socket:"))),
                Err(Errno::NOENT) => Some(count),
                Err(_) => None,
            }
        });
    }
    Ok((Cell::Unsigned(open), sockets.map_or(Cell::Failed, Cell::Unsigned)))
}
