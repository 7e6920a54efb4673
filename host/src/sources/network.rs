//! Interface counters, once for each network namespace.
//!
//! ```text
//!  face |bytes    packets errs drop fifo frame compressed multicast|bytes    packets errs drop ...
//!   eth0:  315849    1172    0    0    0     0          0         0   315850    1173    0    0 ...
//! ```
//! <https://docs.kernel.org/networking/statistics.html#procfs>

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::files::{Buffer, is_absence, read_text};
use super::health::Health;
use super::inventory::Tracked;
use crate::snapshot::{Cell, Table};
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
}

impl Namespace {
    pub fn of(proc: &Path, process: &str) -> Option<Namespace> {
        let counters = proc.join(process).join("net/dev");
        Some(Namespace { id: fs::metadata(&counters).ok()?.ino(), counters })
    }

    /// Our own stands in where `hidepid` keeps pid 1 from view.
    pub fn of_host(proc: &Path) -> Option<Namespace> {
        Namespace::of(proc, "1").or_else(|| Namespace::of(proc, "self"))
    }

    /// Opened anew each time, since a kept descriptor would keep a dead namespace and its veth alive.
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
    workloads: &mut [Tracked],
    columns: &BTreeSet<String>,
    root: &Path,
    health: &Health,
) -> Table {
    let proc = &root.join("proc");
    let mut table = Table::new(columns);
    let mut buffer = Buffer::default();
    let mut succeeded = false;
    for tracked in workloads.iter_mut().filter(|tracked| tracked.network.owner == Some(tracked.id))
    {
        let Some(namespace) = &tracked.members.namespace else { continue };
        let opened = namespace.open().or_else(|error| {
            // Any live member will do in place of the one that left.
            let pids = tracked.current_pids();
            let mut others = pids.iter().filter_map(|pid| Namespace::of(proc, &pid.to_string()));
            others.find(|other| other.id == namespace.id).ok_or(error)?.open()
        });
        let path = namespace.counters.display();
        match opened.and_then(|file| buffer.read(&file)) {
            Ok(text) => {
                succeeded = true;
                for line in text.lines().skip(2) {
                    match parse_line(line) {
                        Some((interface, cells)) => {
                            // sysfs shows only the host's interfaces.
                            let is_known = tracked.is_root() && columns.contains("operstate");
                            let state = is_known.then(|| {
                                read_text(
                                    root.join("sys/class/net").join(interface).join("operstate"),
                                )
                                .ok()
                            });
                            let state = state
                                .flatten()
                                .map(|state| ("operstate", Cell::text(state.trim())));
                            table.push_named(
                                tracked.id,
                                interface,
                                COLUMNS.into_iter().zip(cells).chain(state),
                            );
                        }
                        None => {
                            health.error(format_args!("{path}: malformed line `{}`", excerpt(line)))
                        }
                    }
                }
            }
            Err(error) if is_absence(&error) => tracked.members.look_again(),
            Err(error) => health.error(format_args!("cannot read {path}: {error}")),
        }
    }
    health.set_up(succeeded);
    table
}

fn parse_line(line: &str) -> Option<(&str, Vec<Cell>)> {
    let (interface, numbers) = line.rsplit_once(':')?;
    let cells =
        numbers.split_ascii_whitespace().map(|number| number.parse().ok().map(Cell::Unsigned));
    let cells: Vec<Cell> = cells.collect::<Option<_>>()?;
    (cells.len() >= COLUMNS.len()).then_some((interface.trim(), cells))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_needs_all_its_numbers() {
        let (interface, cells) =
            parse_line("  eth0:1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16").unwrap();
        assert_eq!(
            (interface, &cells[0], &cells[8]),
            ("eth0", &Cell::Unsigned(1), &Cell::Unsigned(9))
        );
        assert_eq!(parse_line("eth0: 1 2 3"), None);
        assert_eq!(parse_line("eth0: x 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16"), None);
    }

    #[test]
    fn fuzz_interface_lines() {
        crate::fuzz::text(&["  eth0:1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16"], |line| {
            drop(parse_line(line))
        });
    }
}
