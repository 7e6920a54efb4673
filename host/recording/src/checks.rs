//! Checking the parts of a recorded frame, since the file may come from anyone.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use gaugelet_model::snapshot::{Catalogue, MACHINE, Tables, Workload, WorkloadId};
use gaugelet_util::text::excerpt;

use super::format::Rows;

pub const MAX_TABLES: usize = 1024;
/// No plugin can subscribe to a longer name.
const MAX_TABLE_NAME_BYTES: usize = 256;

/// The recording exceeds one of the bounds. It may be undamaged.
#[derive(Debug, thiserror::Error)]
#[error("it is too large ({0})")]
pub struct TooLarge(pub String);

pub fn workloads_of(
    recorded: BTreeMap<WorkloadId, Vec<(String, String)>>,
) -> Result<BTreeMap<WorkloadId, Arc<Workload>>> {
    ensure!(!recorded.contains_key(&MACHINE), "a workload has the machine's number");
    let workloads = recorded.into_iter();
    Ok(workloads.map(|(id, attributes)| (id, Arc::new(Workload { id, attributes }))).collect())
}

pub fn tables_of(recorded: BTreeMap<String, Rows>, catalogue: &Catalogue) -> Result<Tables> {
    ensure!(recorded.len() <= MAX_TABLES, TooLarge(format!("over {MAX_TABLES} tables")));
    let mut tables = Tables::new();
    for (name, rows) in recorded {
        // A table that only a later Gaugelet knows is skipped, since no plugin here can ask for it.
        if name.len() <= MAX_TABLE_NAME_BYTES
            && let Ok(name) = catalogue.parse(&name)
        {
            let table = rows.into_table().with_context(|| format!("table {name}"))?;
            tables.insert(name, Arc::new(table));
        }
    }
    Ok(tables)
}

pub fn check_owners(tables: &Tables, is_known: impl Fn(WorkloadId) -> bool) -> Result<()> {
    for (name, table) in tables {
        let has_owners = table.workloads().iter().copied().all(&is_known);
        ensure!(has_owners, "table {name} has a row of no workload");
    }
    Ok(())
}

/// Says why the recording cannot be read any further.
pub fn describe(error: &anyhow::Error) -> String {
    if error.is::<TooLarge>() {
        error.to_string()
    } else if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::UnexpectedEof) {
        "it is cut short".to_owned()
    } else {
        format!("it is damaged ({})", excerpt(&format!("{error:#}")))
    }
}
