//! Saying why a plugin has reported nothing.
//!
//! Only the plugin knows what it looked for, so under a check the SDKs list what it never found.

use std::collections::BTreeSet;

use gaugelet_manifest::{Grants, is_sensitive};
use gaugelet_model::metrics::Line;
use gaugelet_model::snapshot::{Demand, MACHINE, Snapshot, TableName};
use gaugelet_sandbox::PreparedPlugin;
use gaugelet_util::text::{excerpt, nearest};

use super::SeenKeys;

pub const CHECK_STREAM: &str = "check";
const MAX_CAUSES: usize = 6;
const MAX_SHOWN_ROWS: usize = 4;

/// The likely causes, of which there is at least one.
pub fn explain(
    lines: &[Line],
    demand: &Demand,
    snapshot: &Snapshot,
    seen: &SeenKeys,
    plugin: &PreparedPlugin,
) -> Vec<String> {
    let mut causes = Vec::new();
    for line in lines.iter().filter(|line| line.stream == CHECK_STREAM) {
        let cause = match Vec::from_iter(line.text.split('\t'))[..] {
            ["attribute", name] => Some(of_attribute(&excerpt(name), demand, snapshot, plugin)),
            ["reading", table, key, row, place] => {
                of_reading(table, key, &excerpt(row), place == "machine", snapshot, seen)
            }
            _ => None,
        };
        causes.extend(cause.filter(|cause| !causes.contains(cause)));
    }
    if causes.is_empty() {
        causes.extend(empty_tables(demand, seen));
    }
    if causes.is_empty() {
        causes.push(
            "every reading that it subscribes to has values, so look at its conditions".into(),
        );
    }
    causes.truncate(MAX_CAUSES);
    causes
}

fn of_attribute(
    name: &str,
    demand: &Demand,
    snapshot: &Snapshot,
    plugin: &PreparedPlugin,
) -> String {
    let lack = format!("the attribute `{name}` came up empty");
    let grants = &plugin.config.grants;
    if is_sensitive(name) && grants.narrow(name).is_empty() {
        return format!("{lack}, since `[asks]` in the manifest does not have it");
    }
    if !Grants::shows(&demand.attributes, name) {
        return format!("{lack}, since `setup.attributes(\"{name}\")` was not called");
    }
    let all = snapshot.workloads.iter().flat_map(|workload| &workload.attributes);
    let known: BTreeSet<_> = all.map(|(name, _)| name.as_str()).collect();
    if known.contains(name) {
        return match grants.withheld_label(&plugin.shared.exported_labels(), name) {
            Some(_) => format!("{lack}, since `labels` in `[asks]` does not have it"),
            None => format!("{lack} in the workloads that it was looked for in"),
        };
    }
    match nearest(name, known) {
        Some(nearest) => format!("{lack}; did you mean `{nearest}`?"),
        None => format!("{lack}, since no recorded workload has it"),
    }
}

/// `None` unless the column has values somewhere else. A quantity also tries files that a machine lacks.
fn of_reading(
    name: &str,
    key: &str,
    row: &str,
    is_of_machine: bool,
    snapshot: &Snapshot,
    seen: &SeenKeys,
) -> Option<String> {
    let (found, table) = snapshot.tables.iter().find(|(known, _)| known.to_string() == name)?;
    seen.get(found)?.get(key)?;
    let lack = format!("`{key}` of `{name}` came up empty");
    let is_here = |index: &usize| (table.workloads()[*index] == MACHINE) == is_of_machine;
    let rows: BTreeSet<_> =
        (0..table.row_count()).filter(is_here).map(|at| table.key(at)).collect();
    if rows.contains(row) {
        return None;
    }
    let shown = rows.iter().take(MAX_SHOWN_ROWS).map(|row| format!("`{}`", excerpt(row)));
    let shown = Vec::from_iter(shown).join(", ");
    Some(match (rows.is_empty(), is_of_machine) {
        (true, false) => {
            format!("{lack} in a workload, since it is read from the snapshot's `machine`")
        }
        (true, true) => format!("{lack} in the machine, since it is read from each workload"),
        _ if row.is_empty() => format!("{lack} with no row; use `row` or `rows`, for {shown}"),
        _ if rows.contains("") => format!("{lack} in the row `{row}`, since the table has no rows"),
        _ => format!("{lack} in the row `{row}`; its rows are such as {shown}"),
    })
}

fn empty_tables(demand: &Demand, seen: &SeenKeys) -> Option<String> {
    let is_empty = |(table, keys): &(&TableName, &BTreeSet<String>)| {
        seen.get(*table).is_none_or(|seen| seen.is_disjoint(keys))
    };
    let empty = demand.tables.iter().filter(is_empty).map(|(table, _)| format!("`{table}`"));
    let empty = Vec::from_iter(empty.take(2 * MAX_CAUSES)).join(", ");
    (!empty.is_empty()).then(|| {
        format!("{empty} came up empty; `--replay` takes a recording of a machine that has more")
    })
}
