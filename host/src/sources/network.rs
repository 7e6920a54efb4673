//! Interface counters, once for each network namespace.
//!
//! ```text
//!  face |bytes    packets errs drop fifo frame compressed multicast|bytes    packets errs drop ...
//!   eth0:  315849    1172    0    0    0     0          0         0   315850    1173    0    0 ...
//! ```
//! <https://docs.kernel.org/networking/statistics.html#procfs>

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::descriptors::{Budget, Kept};
use super::files::{Buffer, is_absence, read_text};
use super::health::Health;
use super::inventory::{Inventory, Tracked};
use crate::snapshot::{Cell, Marks, Table};
use crate::stages::Stage;
use crate::text::excerpt;

const COLUMNS: [&str; 16] = [
    "rx_bytes",
    "rx_packets",
    "rx_errors",
    "rx_dropped",
    "rx_fifo",
    "rx_frame",
    "rx_compressed",
    "rx_multicast",
    "tx_bytes",
    "tx_packets",
    "tx_errors",
    "tx_dropped",
    "tx_fifo",
    "tx_collisions",
    "tx_carrier",
    "tx_compressed",
];

/// A network namespace, as seen through one of its processes.
pub struct Namespace {
    /// The inode of its `net/dev`. That is as unique as `ns/net`, and needs no privilege to see.
    pub id: u64,
    counters: PathBuf,
    pub kept: Option<Kept>,
}

impl Namespace {
    pub fn of(proc: &Path, process: &str) -> Option<Namespace> {
        let counters = proc.join(process).join("net/dev");
        Some(Namespace { id: fs::metadata(&counters).ok()?.ino(), counters, kept: None })
    }

    /// Our own stands in where `hidepid` keeps pid 1 from view.
    pub fn of_host(proc: &Path) -> Option<Namespace> {
        Namespace::of(proc, "1").or_else(|| Namespace::of(proc, "self"))
    }

    fn open(&self) -> io::Result<File> {
        let file = File::open(&self.counters)?;
        if file.metadata()?.ino() != self.id {
            // The process moved to another namespace, or its pid was reused.
            return Err(rustix::io::Errno::SRCH.into());
        }
        Ok(file)
    }
}

pub fn read(
    inventory: &mut Inventory,
    columns: &BTreeSet<String>,
    root: &Path,
    budget: &Budget,
    health: &Health,
) -> Table {
    let mut table = Table::new(columns);
    let positions = COLUMNS.map(|name| table.column(name));
    let (proc, mut buffer, mut succeeded) = (root.join("proc"), Buffer::default(), false);
    let Inventory { workloads, trees, .. } = inventory;
    for tracked in workloads.iter_mut().filter(|tracked| tracked.network.owner == Some(tracked.id))
    {
        // A kept descriptor keeps the namespace and its veth alive, so its end must be heard of.
        let is_watched = tracked
            .directories
            .iter()
            .enumerate()
            .any(|(index, own)| own.is_some() && trees.is_watched(index));
        let budget = (is_watched && tracked.is_followed()).then_some(budget);
        let text = Stage::Reading.time(|| read_counters(tracked, &proc, &mut buffer, budget));
        let Some(path) =
            tracked.members.namespace.as_ref().map(|namespace| namespace.counters.display())
        else {
            continue;
        };
        match text {
            Ok(text) => Stage::Parsing.time(|| {
                succeeded = true;
                // sysfs shows only the host's interfaces.
                let state_column = tracked.is_root().then(|| table.column("operstate")).flatten();
                for line in text.lines().skip(2) {
                    let Some((interface, numbers)) = parse_line(line) else {
                        health.error(format_args!("{path}: malformed line `{}`", excerpt(line)));
                        continue;
                    };
                    let cells = table.push_row(tracked.id, interface, Marks::default());
                    for (column, number) in positions.into_iter().zip(numbers) {
                        column
                            .into_iter()
                            .for_each(|column| cells[column] = Cell::Unsigned(number));
                    }
                    if let Some(column) = state_column {
                        let state =
                            read_text(root.join("sys/class/net").join(interface).join("operstate"));
                        cells[column] =
                            state.map_or(Cell::Absent, |state| Cell::text(state.trim()));
                    }
                }
            }),
            Err(error) if is_absence(&error) => tracked.members.look_again(),
            Err(error) => health.error(format_args!("cannot read {path}: {error}")),
        }
    }
    health.set_up(succeeded);
    table
}

/// With a budget, the file stays open.
fn read_counters<'a>(
    tracked: &mut Tracked,
    proc: &Path,
    buffer: &'a mut Buffer,
    budget: Option<&Budget>,
) -> io::Result<Cow<'a, str>> {
    let namespace = tracked.members.namespace.as_mut().ok_or(rustix::io::Errno::SRCH)?;
    if let Some(kept) = namespace.kept.take().filter(|_| budget.is_some()) {
        return buffer.read(&namespace.kept.insert(kept).file);
    }
    let id = namespace.id;
    let file = namespace.open().or_else(|error| {
        // Any live member will do in place of the one that left.
        let pids = tracked.current_pids();
        let mut others = pids.iter().filter_map(|pid| Namespace::of(proc, &pid.to_string()));
        others.find(|other| other.id == id).ok_or(error)?.open()
    })?;
    let text = buffer.read(&file);
    if let (Some(namespace), Some(budget)) = (&mut tracked.members.namespace, budget) {
        namespace.kept = budget.keep(file);
    }
    text
}

fn parse_line(line: &str) -> Option<(&str, [u64; COLUMNS.len()])> {
    let (interface, rest) = line.rsplit_once(':')?;
    let (mut tokens, mut numbers) = (rest.split_ascii_whitespace(), [0; COLUMNS.len()]);
    for number in &mut numbers {
        *number = tokens.next()?.parse().ok()?;
    }
    Some((interface.trim_ascii(), numbers))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_needs_all_its_numbers() {
        let (interface, cells) =
            parse_line("  eth0:1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16").unwrap();
        assert_eq!((interface, cells[0], cells[8]), ("eth0", 1, 9));
        assert_eq!(parse_line("eth0: 1 2 3"), None);
        assert_eq!(parse_line("eth0: x 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16"), None);
    }

    #[test]
    fn fuzz_interface_lines() {
        crate::fuzz::text(&["  eth0:1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16"], |line| {
            _ = parse_line(line)
        });
    }
}
