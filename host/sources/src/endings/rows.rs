//! Giving each ended workload the latest rows that are known of it, and marking those that are final.

use std::collections::BTreeSet;

use gaugelet_cgroupfs::parse::Parser;
use gaugelet_model::snapshot::{Cell, Marks, Table, TableName, WorkloadId};

use crate::inventory::Ending;
use crate::inventory::watcher::{Content, FinalText};
use crate::tables::network;

/// Counts of CPU time, which go on rising for some microseconds after the cgroup has emptied.
const CPU_FILES: [&str; 3] = ["cpu.stat", "cpuacct.usage", "cpuacct.stat"];

/// One table's rows for the sorted `endings`. `latest` is the table as a collection last read it.
pub fn rows(
    name: &TableName,
    columns: &BTreeSet<String>,
    endings: &[Ending],
    latest: Option<&Table>,
) -> Table {
    let file = match name {
        TableName::Cgroup { file, .. } => file.as_str(),
        TableName::File(_) | TableName::Named(_) => "",
    };
    let parser = Parser::new(file, columns);
    let mut table = Table::new(columns);
    for ending in endings {
        let id = ending.workload.id;
        let of_watcher = ending.text_of(name).map(|text| parse(text, id, columns, &parser));
        let of_collection = latest.filter(|latest| !latest.range_of(id).is_empty());
        let (from, is_of_collection) = match (&of_watcher, of_collection) {
            (Some(own), Some(last)) if is_later(last, own, id, file) => (last, true),
            (Some(own), _) => (own, false),
            (None, Some(last)) => (last, true),
            (None, None) => continue,
        };
        // A row that is later than a final one is final too.
        let read_at =
            from.read_at_nanos.max(of_watcher.as_ref().map_or(0, |own| own.read_at_nanos));
        // Other sources hand over what they fetched earlier.
        let is_fresh = !is_of_collection || !file.is_empty();
        for row in from.range_of(id) {
            let Marks { stale, shared, is_final } = from.marks(row);
            let is_final =
                is_final || (is_fresh && !stale && !shared && ending.is_final_at(read_at));
            table.copy_row(from, row, Marks { stale: !is_final, shared, is_final });
        }
    }
    table
}

fn parse(
    text: &FinalText,
    id: WorkloadId,
    columns: &BTreeSet<String>,
    parser: &Parser<'_>,
) -> Table {
    let mut table = Table::new(columns);
    table.read_at_nanos = text.read_at;
    match &text.content {
        // A malformed line gives a failed cell.
        Content::File(text) => {
            _ = parser
                .parse(text, |key, column, cell| table.set(id, key, Marks::default(), column, cell))
        }
        Content::Interfaces { text, .. } => network::push_last_rows(&mut table, id, text),
        Content::Counters(cells) => table.push_named(id, "", cells.iter().cloned()),
    }
    table
}

/// Whether a collection read the workload after the watcher did. Plugins have seen those rows, and
/// would take a lower count at the end for a restart.
fn is_later(last: &Table, own: &Table, id: WorkloadId, file: &str) -> bool {
    let row = last.range_of(id).start;
    if last.read_at_nanos > own.read_at_nanos {
        return !last.marks(row).stale && !last.marks(row).shared;
    }
    // A table has the time at which its read began, and the workload's turn may have come later.
    let is_higher = |(column, key): (usize, &String)| match (
        own.cell(0, column),
        last.column(key).map(|at| last.cell(row, at)),
    ) {
        (Cell::Unsigned(own), Some(Cell::Unsigned(last))) => last > own,
        _ => false,
    };
    CPU_FILES.contains(&file)
        && !last.marks(row).shared
        && own.row_count() > 0
        && own.columns().iter().enumerate().any(is_higher)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use gaugelet_model::snapshot::{HierarchyName, Workload};

    use super::*;
    use crate::inventory::watcher::End;

    #[test]
    fn a_collections_row_is_final_only_if_it_was_read_while_the_cgroup_stayed_empty() {
        let name = TableName::Cgroup { hierarchy: HierarchyName::V2, file: "cpu.stat".to_owned() };
        let columns = BTreeSet::from(["usage_usec".to_owned()]);
        for (empty_since, read_at, is_final) in
            [(Some(10), 9, false), (Some(10), 11, true), (Some(10), 21, false), (None, 11, false)]
        {
            let mut latest = Table::new(&columns);
            latest.read_at_nanos = read_at;
            latest.push_named(7, "", [("usage_usec", Cell::Unsigned(5))]);
            let mut ending = Ending::unread(Arc::new(Workload { id: 7, attributes: Vec::new() }));
            ending.end = End { empty_since, removed_at: Some(20), ..End::default() };
            let table = rows(&name, &columns, &[ending], Some(&latest));
            assert_eq!(
                table.marks(0),
                Marks { stale: !is_final, shared: false, is_final },
                "{read_at}"
            );
        }
    }
}
