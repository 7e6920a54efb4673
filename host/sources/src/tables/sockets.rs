//! Sockets by state. The kernel lists each one with its addresses, and only the counts are given.
//!
//! ```text
//!   sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode
//!    0: 00000000:0016 00000000:0000 0A 00000015:00000000 00:00000000 00000000     0        0 2740
//! ```
//! <https://docs.kernel.org/networking/proc_net_tcp.html>

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;
use std::time::Duration;

use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Access, Cell, MACHINE, Table, TableName, TableSpec, WorkloadId};

use super::workload_files::refresh_if_left;
use crate::file_reads::{Budget, note_failure};
use crate::inventory::Namespace;
use crate::source::{Collection, LONG_DEADLINE, Source, SourceSpec};

pub const SOURCE: SourceSpec = SourceSpec {
    name: "sockets",
    tables: TABLES,
    open: |_setup, health| Box::new(Sockets { health }),
};

/// The first eleven are the kernel's states, which it numbers from 1.
#[rustfmt::skip]
const TCP_KEYS: [&str; 14] = [
    "established", "syn_sent", "syn_recv", "fin_wait1", "fin_wait2", "time_wait", "close",
    "close_wait", "last_ack", "listen", "closing", "sockets", "tx_queue", "rx_queue",
];
const STATES: usize = 11;
const UDP_KEYS: [&str; 4] = ["sockets", "tx_queue", "rx_queue", "drops"];

const TABLES: &[TableSpec] = &[
    TableSpec::new("machine:tcp", Access::Everyone, &TCP_KEYS),
    TableSpec::new("machine:udp", Access::Everyone, &UDP_KEYS),
    TableSpec::new("network:tcp", Access::Everyone, &TCP_KEYS),
    TableSpec::new("network:udp", Access::Everyone, &UDP_KEYS),
];

/// About 450,000 sockets. A namespace with more has no counts, and leaves the others their time.
const MAX_LIST_BYTES: u64 = 64 << 20;

struct Sockets {
    health: Health,
}

/// One list of sockets.
#[derive(Clone)]
struct List {
    workload: WorkloadId,
    /// The IP version, which is the row's sub-key.
    version: &'static str,
    file: String,
    /// `None` in a captured tree that has only `/proc/net`.
    namespace: Option<Namespace>,
    path: PathBuf,
}

#[derive(Default)]
struct Counts {
    by_state: [u64; STATES],
    sockets: u64,
    tx_queue: u64,
    rx_queue: u64,
    drops: u64,
}

impl Source for Sockets {
    fn read(
        &mut self,
        name: &TableName,
        columns: &BTreeSet<String>,
        collection: &Collection,
    ) -> Table {
        let mut table = Table::new(columns);
        let lists = lists_of(&name.to_string(), collection);
        let results = Budget::new().read_each(
            &lists,
            |list| list.path.clone(),
            &self.health,
            |list, _| {
                let file = match &list.namespace {
                    Some(namespace) => namespace.open(&list.file)?,
                    None => File::open(&list.path)?,
                };
                count(file, list.file.starts_with("udp"))
            },
        );
        for (list, result) in lists.iter().zip(results) {
            match result {
                Ok(counts) => table.push_named(list.workload, list.version, counts.cells()),
                Err(error) if note_failure(&error, || list.path.clone(), &self.health) => {
                    table
                        .push_row(list.workload, list.version, Default::default())
                        .fill(Cell::Failed);
                }
                Err(_) => collection
                    .inventory
                    .workload(list.workload)
                    .into_iter()
                    .for_each(refresh_if_left),
            }
        }
        table
    }

    /// Each table has a bound of its own.
    fn deadline(&self) -> Option<Duration> {
        Some(LONG_DEADLINE)
    }
}

fn lists_of(table: &str, collection: &Collection) -> Vec<List> {
    let proc = collection.root.join("proc");
    let (scope, protocol) = table.split_once(':').unwrap_or_default();
    let namespaces: Vec<_> = if scope == "machine" {
        vec![(MACHINE, Namespace::of_host(&proc))]
    } else {
        let workloads = collection.inventory.workloads().iter();
        workloads.filter_map(|one| Some((one.id(), Some(one.own_namespace()?.clone())))).collect()
    };
    let mut lists = Vec::new();
    for (workload, namespace) in namespaces {
        for (version, file) in [("4", protocol.to_owned()), ("6", format!("{protocol}6"))] {
            let in_tree = || proc.join("net").join(&file);
            let path = namespace.as_ref().map_or_else(in_tree, |own| own.path_of(&file));
            lists.push(List { workload, version, file, namespace: namespace.clone(), path });
        }
    }
    lists
}

fn count(list: impl Read, has_drops: bool) -> io::Result<Counts> {
    let mut reader = BufReader::new(list.take(MAX_LIST_BYTES));
    let mut counts = Counts::default();
    for line in reader.by_ref().lines().skip(1) {
        let malformed = || io::Error::other("it has a malformed line");
        counts.add(&line?, has_drops).ok_or_else(malformed)?;
    }
    if reader.get_ref().limit() == 0 {
        return Err(io::Error::other(format!("it is over {} MiB", MAX_LIST_BYTES >> 20)));
    }
    Ok(counts)
}

impl Counts {
    fn add(&mut self, line: &str, has_drops: bool) -> Option<()> {
        let hex = |word| u32::from_str_radix(word, 16).ok().map(u64::from);
        let mut words = line.split_ascii_whitespace().skip(3);
        let state = hex(words.next()?)? as usize;
        let (tx_queue, rx_queue) = words.next()?.split_once(':')?;
        if let Some(count) = self.by_state.get_mut(state.wrapping_sub(1)) {
            *count += 1;
        }
        self.sockets += 1;
        self.tx_queue += hex(tx_queue)?;
        self.rx_queue += hex(rx_queue)?;
        if has_drops {
            self.drops += u64::from(words.last()?.parse::<u32>().ok()?);
        }
        Some(())
    }

    fn cells(&self) -> impl Iterator<Item = (&'static str, Cell)> {
        let totals =
            UDP_KEYS.into_iter().zip([self.sockets, self.tx_queue, self.rx_queue, self.drops]);
        let all = TCP_KEYS.into_iter().zip(self.by_state).chain(totals);
        all.map(|(key, count)| (key, Cell::Unsigned(count)))
    }
}
