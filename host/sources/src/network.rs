//! Interface counters, once for each network namespace.
//!
//! ```text
//!  face |bytes    packets errs drop fifo frame compressed multicast|bytes    packets errs drop ...
//!   eth0:  315849    1172    0    0    0     0          0         0   315850    1173    0    0 ...
//! ```
//! <https://docs.kernel.org/networking/statistics.html#procfs>

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use super::inventory::{Claim, Inventory, Tracked, fit, limit_tenants};
use super::net_dev::{self, OpenFiles, Owner};
use gaugelet_cgroupfs::blocking::is_blocked;
use gaugelet_cgroupfs::descriptors::FdBudget;
use gaugelet_cgroupfs::files::{is_absence, read_text};
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Cell, Marks, Table, WorkloadId};
use gaugelet_util::stages::Stage;
use gaugelet_util::text::excerpt;

/// Of one namespace other than the host's. Whoever owns a namespace can add any number.
const MAX_INTERFACES: usize = 1024;
/// Of all those namespaces together, for each place under the cap.
const INTERFACES_PER_PLACE: usize = 2;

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

/// This many namespaces are read and then parsed.
const BATCH_FILES: usize = 256;

pub fn read(
    inventory: &Inventory,
    open_files: &mut OpenFiles,
    columns: &BTreeSet<String>,
    root: &Path,
    budget: &FdBudget,
    health: &Health,
) -> Table {
    let room = inventory.selection().weight_budget().saturating_mul(INTERFACES_PER_PLACE);
    let request = Request { columns, root, budget, health };
    let all = vec![true; inventory.workloads().len()];
    let mut counts = Counts::new();
    let table = read_chosen(inventory, open_files, &mut counts, &all, room, &request);
    // Only now is it known how many interfaces each has.
    let chosen = choose(inventory.workloads(), &counts, room);
    health.count_cut(excess_interfaces(inventory.workloads(), &counts, &chosen) as u64);
    if chosen == all {
        table
    } else {
        read_chosen(inventory, open_files, &mut counts, &chosen, room, &request)
    }
}

/// How many interfaces each workload has.
type Counts = HashMap<WorkloadId, usize>;

struct Request<'a> {
    columns: &'a BTreeSet<String>,
    root: &'a Path,
    budget: &'a FdBudget,
    health: &'a Health,
}

fn is_owner(tracked: &Tracked) -> bool {
    tracked.network().owner == Some(tracked.id())
}

/// What a namespace takes of the room. Each of its series repeats its workload's names.
fn cost_of(tracked: &Tracked, counts: &Counts) -> usize {
    let count = counts.get(&tracked.id()).copied().unwrap_or(0);
    if tracked.is_root() { 0 } else { count.min(MAX_INTERFACES) * tracked.weight() }
}

/// For each workload, whether there is room for what it has to report.
fn choose(workloads: &[Tracked], counts: &Counts, room: usize) -> Vec<bool> {
    let owners = workloads.iter().enumerate().filter(|(_, tracked)| is_owner(tracked));
    let claims =
        owners.map(|(index, tracked)| Claim { tracked, index, cost: cost_of(tracked, counts) });
    let mut chosen: Vec<bool> = workloads.iter().map(|tracked| !is_owner(tracked)).collect();
    for claim in fit(limit_tenants(claims.collect(), room), room) {
        chosen[claim.index] = true;
    }
    chosen
}

/// How many interfaces have no row.
fn excess_interfaces(workloads: &[Tracked], counts: &Counts, chosen: &[bool]) -> usize {
    let bounded =
        workloads.iter().zip(chosen).filter(|(tracked, _)| is_owner(tracked) && !tracked.is_root());
    let excess = bounded.map(|(tracked, is_chosen)| {
        counts.get(&tracked.id()).unwrap_or(&0).saturating_sub(if *is_chosen {
            MAX_INTERFACES
        } else {
            0
        })
    });
    excess.sum()
}

/// A namespace that there is no room left for is counted, and gets no rows.
fn read_chosen(
    inventory: &Inventory,
    open_files: &mut OpenFiles,
    counts: &mut Counts,
    chosen: &[bool],
    mut room: usize,
    request: &Request<'_>,
) -> Table {
    let Request { columns, root, budget, health } = *request;
    let mut table = Table::new(columns);
    let proc = root.join("proc");
    let mut succeeded = false;
    let mut earlier = std::mem::take(open_files);
    let owners = inventory
        .workloads()
        .iter()
        .zip(chosen)
        .filter(|(tracked, is_chosen)| **is_chosen && is_owner(tracked));
    let owners = owners.map(|(tracked, _)| {
        // A kept descriptor keeps the namespace and its veth alive, so its end must be noticed.
        let budget = inventory.will_notice_end_of(tracked).then_some(budget);
        Owner { tracked, kept: earlier.remove(&tracked.id()), budget }
    });
    for batch in owners.collect::<Vec<_>>().chunks_mut(BATCH_FILES) {
        let texts = Stage::Reading.time(|| net_dev::read_each(batch, &proc, health));
        for (Owner { tracked, kept, .. }, text) in batch.iter_mut().zip(texts) {
            open_files.extend(kept.take().map(|kept| (tracked.id(), kept)));
            match text {
                Ok(text) => {
                    succeeded = true;
                    counts.insert(tracked.id(), text.lines().skip(2).count());
                    if let Some(left) = room.checked_sub(cost_of(tracked, counts)) {
                        room = left;
                        Stage::Parsing.time(|| push_rows(&mut table, tracked, &text, request));
                    }
                }
                Err(error) if is_absence(&error) => tracked.request_refresh(),
                Err(error) if is_blocked(&error) => {}
                Err(error) => {
                    health.error(format_args!("cannot read {}: {error}", file_of(tracked)))
                }
            }
        }
    }
    health.set_up(succeeded);
    table
}

fn push_rows(table: &mut Table, tracked: &Tracked, text: &str, request: &Request<'_>) {
    let positions = COLUMNS.map(|name| table.column(name));
    // sysfs shows only the host's interfaces.
    let state_column = table.column("operstate").filter(|_| tracked.is_root());
    let max_rows = if tracked.is_root() { usize::MAX } else { MAX_INTERFACES };
    for line in text.lines().skip(2).take(max_rows) {
        let Some((interface, numbers)) = parse_line(line) else {
            let file = file_of(tracked);
            request.health.error(format_args!("{file}: malformed line `{}`", excerpt(line)));
            continue;
        };
        let cells = table.push_row(tracked.id(), interface, Marks::default());
        for (column, number) in positions.into_iter().zip(numbers) {
            column.into_iter().for_each(|column| cells[column] = Cell::Unsigned(number));
        }
        if let Some(column) = state_column {
            let directory = request.root.join("sys/class/net").join(interface);
            let state = read_text(directory.join("operstate"));
            cells[column] = state.map_or(Cell::Absent, |state| Cell::text(state.trim()));
        }
    }
}

fn file_of(tracked: &Tracked) -> String {
    let namespace = tracked.namespace();
    namespace.map(|namespace| namespace.counters.display().to_string()).unwrap_or_default()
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
        gaugelet_util::fuzz::text(&["  eth0:1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16"], |line| {
            _ = parse_line(line)
        });
    }
}
