//! Interface counters, read once for each network namespace and reported under its owner.

pub mod net_dev;

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::Path;
use std::time::Duration;

use gaugelet_cgroupfs::blocking::is_blocked;
use gaugelet_cgroupfs::descriptors::{OpenFile, Permit};
use gaugelet_cgroupfs::files::{is_absence, read_text};
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Access, Cell, Marks, Table, TableName, TableSpec, WorkloadId};
use gaugelet_util::heap::MAX_CAPACITY_FACTOR;
use gaugelet_util::stages::Stage;

use self::net_dev::{COUNTERS, Fetch, Fetched, fetch_each};
use crate::inventory::{Claim, MAX_EXAMINED_PIDS, Namespace, Tracked, fit, limit_tenants};
use crate::source::{Collection, LONG_DEADLINE, Source, SourceSpec};

pub const SOURCE: SourceSpec = SourceSpec {
    name: "network",
    tables: TABLES,
    open: |_setup, health| Box::new(Network { namespaces: HashMap::new(), health }),
};

pub const INTERFACES: &str = "network:interfaces";

#[rustfmt::skip]
const TABLES: &[TableSpec] = &[
    TableSpec::new(INTERFACES, Access::Everyone, &[
        "rx_bytes", "rx_packets", "rx_errors", "rx_dropped", "rx_fifo", "rx_compressed", "tx_bytes",
        "tx_packets", "tx_errors", "tx_dropped", "tx_fifo", "tx_compressed", "rx_frame",
        "rx_multicast", "tx_collisions", "tx_carrier", "operstate",
    ]),
];

/// For one namespace other than the host's, whose tenant can add any number.
const MAX_INTERFACES: usize = 1024;
/// All those namespaces together may have this many interfaces for each workload that the cap allows.
const INTERFACES_PER_WORKLOAD: usize = 2;
/// This many namespaces are read and then parsed.
const BATCH_FILES: usize = 256;

struct Network {
    /// By the workload that owns each.
    namespaces: HashMap<WorkloadId, LastRead>,
    health: Health,
}

struct LastRead {
    namespace_id: u64,
    interfaces: usize,
    /// An open `net/dev` keeps the namespace and its veth alive, so it must be closed when they end.
    open_file: Option<OpenFile>,
}

/// A workload that a namespace is reported under.
#[derive(Clone, Copy)]
struct Owner<'a> {
    tracked: &'a Tracked,
    namespace: &'a Namespace,
}

impl Source for Network {
    fn read(
        &mut self,
        _: &TableName,
        columns: &BTreeSet<String>,
        collection: &Collection,
    ) -> Table {
        let inventory = &collection.inventory;
        let budget = inventory.selection().weight_budget().saturating_mul(INTERFACES_PER_WORKLOAD);
        let owners: Vec<_> = inventory.workloads().iter().filter_map(Owner::of).collect();
        let table = self.read_table(&owners, budget, columns, collection);

        // Only now is it known how many interfaces each namespace has.
        let chosen = self.choose(&owners, budget);
        let total: usize = owners.iter().map(|owner| self.tenant_interfaces(owner)).sum();
        let shown = chosen.iter().map(|owner| self.tenant_interfaces(owner).min(MAX_INTERFACES));
        self.health.count_cut((total - shown.sum::<usize>()) as u64);
        if chosen.len() == owners.len() {
            table
        } else {
            self.read_table(&chosen, budget, columns, collection)
        }
    }

    fn deadline(&self) -> Option<Duration> {
        Some(LONG_DEADLINE)
    }

    /// Closes the files of namespaces that their workloads have left, or may leave unnoticed.
    fn begin(&mut self, collection: &Collection) {
        let inventory = &collection.inventory;
        self.namespaces.retain(|workload, last| {
            inventory.workload(*workload).and_then(Owner::of).is_some_and(|owner| {
                owner.namespace.id == last.namespace_id
                    && (last.open_file.is_none() || inventory.will_notice_end_of(owner.tracked))
            })
        });
        self.namespaces.shrink_to(MAX_CAPACITY_FACTOR * self.namespaces.len());
    }

    fn close_files(&mut self, workloads: &[WorkloadId]) {
        self.namespaces.retain(|workload, _| workloads.binary_search(workload).is_err());
    }
}

/// Adds the rows of the `net/dev` of a namespace other than the host's, as it was when its workload emptied.
pub fn push_last_rows(table: &mut Table, workload: WorkloadId, text: &str) {
    for (interface, numbers) in
        net_dev::lines(text).take(MAX_INTERFACES).filter_map(net_dev::parse_line)
    {
        table.push_named(
            workload,
            interface,
            COUNTERS.into_iter().zip(numbers.map(Cell::Unsigned)),
        );
    }
}

impl<'a> Owner<'a> {
    fn of(tracked: &'a Tracked) -> Option<Owner<'a>> {
        Some(Owner { tracked, namespace: tracked.own_namespace()? })
    }

    /// Permission to keep the namespace's file open, which is safe only if the workload's end will be noticed.
    fn permit(&self, collection: &Collection) -> Option<Permit> {
        if collection.inventory.will_notice_end_of(self.tracked) {
            collection.descriptors.reserve()
        } else {
            None
        }
    }
}

impl Network {
    /// How many interfaces the namespace had at its last read. The host's own count for nothing.
    fn tenant_interfaces(&self, owner: &Owner<'_>) -> usize {
        match self.namespaces.get(&owner.tracked.id()) {
            Some(last) if !owner.tracked.is_root() => last.interfaces,
            _ => 0,
        }
    }

    /// What a namespace takes of the budget. Each of its series repeats its workload's names.
    fn cost(&self, owner: &Owner<'_>) -> usize {
        self.tenant_interfaces(owner).min(MAX_INTERFACES) * owner.tracked.weight()
    }

    /// The owners whose interfaces fit in a fair share of the budget, in their order.
    fn choose<'a>(&self, owners: &[Owner<'a>], budget: usize) -> Vec<Owner<'a>> {
        let claims = owners.iter().enumerate().map(|(index, owner)| Claim {
            tracked: owner.tracked,
            index,
            cost: self.cost(owner),
        });
        let mut granted = fit(limit_tenants(claims.collect(), budget), budget);
        granted.sort_unstable_by_key(|claim| claim.index);
        granted.iter().map(|claim| owners[claim.index]).collect()
    }

    /// A namespace that no longer fits in the budget has its interfaces counted, and gets no rows.
    fn read_table(
        &mut self,
        owners: &[Owner<'_>],
        mut budget: usize,
        columns: &BTreeSet<String>,
        collection: &Collection,
    ) -> Table {
        let mut table = Table::new(columns);
        let mut has_read_any = false;
        for batch in owners.chunks(BATCH_FILES) {
            let results = Stage::Reading.time(|| self.fetch(batch, collection));
            for (owner, result) in batch.iter().zip(results) {
                let Some(text) = self.note_result(owner, result) else { continue };
                has_read_any = true;
                if let Some(left) = budget.checked_sub(self.cost(owner)) {
                    budget = left;
                    Stage::Parsing
                        .time(|| self.push_rows(&mut table, owner, &text, &collection.root));
                }
            }
        }
        self.health.set_up(has_read_any);
        table
    }

    fn fetch(&mut self, owners: &[Owner<'_>], collection: &Collection) -> Vec<io::Result<Fetched>> {
        let mut fetches = Vec::with_capacity(owners.len());
        for owner in owners {
            let last = self.namespaces.get_mut(&owner.tracked.id());
            fetches.push(match last.and_then(|last| last.open_file.take()) {
                Some(open_file) => Fetch::Reread(open_file),
                None => Fetch::Open(owner.namespace.clone(), owner.permit(collection)),
            });
        }
        let path_of = |index: usize| owners[index].namespace.counters.clone();
        let mut results = fetch_each(fetches, path_of, &self.health);
        for (owner, result) in owners.iter().zip(&mut results) {
            if result.as_ref().is_err_and(|error| !is_blocked(error))
                && let Some(retried) = self.fetch_through_another_process(owner, collection)
            {
                *result = retried;
            }
        }
        results
    }

    /// The process that the namespace was seen through may have left, and any other in it will do.
    fn fetch_through_another_process(
        &self,
        owner: &Owner<'_>,
        collection: &Collection,
    ) -> Option<io::Result<Fetched>> {
        let proc = collection.root.join("proc");
        let pids = owner.tracked.current_pids().into_iter().take(MAX_EXAMINED_PIDS);
        let mut namespaces = pids.filter_map(|pid| Namespace::of(&proc, &pid.to_string()));
        let same = namespaces.find(|other| other.id == owner.namespace.id)?;
        let path = same.counters.clone();
        let fetch = Fetch::Open(same, owner.permit(collection));
        fetch_each(vec![fetch], |_| path.clone(), &self.health).pop()
    }

    /// Remembers a read or reports its failure, and returns the text if there is any.
    fn note_result(&mut self, owner: &Owner<'_>, result: io::Result<Fetched>) -> Option<String> {
        match result {
            Ok(Fetched { text, open_file }) => {
                let interfaces = net_dev::lines(&text).count();
                let last = LastRead { namespace_id: owner.namespace.id, interfaces, open_file };
                self.namespaces.insert(owner.tracked.id(), last);
                return Some(text);
            }
            Err(error) if is_absence(&error) => owner.tracked.request_refresh(),
            Err(error) if is_blocked(&error) => {}
            Err(error) => self.health.unreadable(&owner.namespace.counters, &error),
        }
        None
    }

    fn push_rows(&self, table: &mut Table, owner: &Owner<'_>, text: &str, root: &Path) {
        let is_host = owner.tracked.is_root();
        let positions = COUNTERS.map(|name| table.column(name));
        // sysfs shows only the host's interfaces.
        let state_column = if is_host { table.column("operstate") } else { None };
        let max_rows = if is_host { usize::MAX } else { MAX_INTERFACES };
        for line in net_dev::lines(text).take(max_rows) {
            let Some((interface, numbers)) = net_dev::parse_line(line) else {
                self.health.malformed(&owner.namespace.counters, line);
                continue;
            };
            let cells = table.push_row(owner.tracked.id(), interface, Marks::default());
            for (position, number) in positions.into_iter().zip(numbers) {
                if let Some(column) = position {
                    cells[column] = Cell::Unsigned(number);
                }
            }
            if let Some(column) = state_column {
                let state = read_text(root.join("sys/class/net").join(interface).join("operstate"));
                cells[column] = state.map_or(Cell::Absent, |state| Cell::text(state.trim()));
            }
        }
    }
}
