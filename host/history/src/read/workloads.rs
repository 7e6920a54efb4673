//! Finding workloads and OOM events without decoding any frame.

use std::sync::Arc;

use anyhow::{Result, ensure};
use gaugelet_model::snapshot::{Workload, WorkloadId};
use rusqlite::types::Value;
use rusqlite::{Connection, Row, params_from_iter};

use crate::schema::{to_sql, unsigned};

/// The most text that one search returns.
const MAX_BYTES: usize = 128 << 20;
const SELECT: &str = "SELECT number, attributes, first_seen_nanos, ended_nanos FROM workloads";

#[derive(Clone, Debug)]
pub struct Search {
    pub number: Option<WorkloadId>,
    /// Names and values, all of which a workload must have. OOM events have the `kind` `oom`.
    pub attributes: Vec<(String, String)>,
    /// Likewise, but the workload's value need only begin with the one given.
    pub prefixes: Vec<(String, String)>,
    /// It must have been there at some moment between these, in Unix nanoseconds.
    pub from: Option<u64>,
    pub to: Option<u64>,
    pub only_ended: bool,
    pub limit: usize,
}

impl Default for Search {
    fn default() -> Search {
        Search {
            number: None,
            attributes: Vec::new(),
            prefixes: Vec::new(),
            from: None,
            to: None,
            only_ended: false,
            limit: 1000,
        }
    }
}

#[derive(Clone, Debug)]
pub struct StoredWorkload {
    /// Its stored number, and its latest attributes.
    pub workload: Arc<Workload>,
    /// The Unix time of the first frame that has it, in nanoseconds.
    pub first_seen: u64,
    /// That of the frame which carries its ending.
    pub ended: Option<u64>,
}

pub fn find(connection: &Connection, search: &Search) -> Result<Vec<StoredWorkload>> {
    let mut values = [search.from.unwrap_or(0), search.to.unwrap_or(u64::MAX)]
        .map(|time| Value::Integer(to_sql(time)))
        .to_vec();
    let mut filter = "coalesce(ended_nanos >= ?1, true) AND first_seen_nanos <= ?2".to_owned();
    if let Some(number) = search.number {
        filter += " AND number = ?";
        values.push(to_sql(number).into());
    }
    // JSON escapes the quotes within a string, so `["name","value"]` matches only a whole pair.
    for (pairs, cut) in [(&search.attributes, ""), (&search.prefixes, "\"]")] {
        for pair in pairs {
            let mut text = serde_json::to_string(pair)?;
            text.truncate(text.len() - cut.len());
            filter += " AND instr(attributes, ?)";
            values.push(text.into());
        }
    }
    let live = format!("{SELECT} WHERE {filter} AND ended_frame IS NULL ORDER BY number DESC");
    // The bound on the frame lets the index skip what ended before `from`.
    let ended = format!(
        "{SELECT} WHERE {filter}
         AND ended_frame >= (SELECT min(id) FROM frames INDEXED BY frames_by_time WHERE unix_nanos >= ?1)
         ORDER BY ended_frame DESC, number DESC"
    );

    let mut found = Vec::new();
    let mut bytes = 0;
    for sql in [live, ended].iter().skip(usize::from(search.only_ended)) {
        let mut statement = connection.prepare(sql)?;
        let mut rows = statement.query(params_from_iter(&values))?;
        while found.len() < search.limit
            && let Some(row) = rows.next()?
        {
            bytes += row.get_ref(1)?.as_bytes().map_or(0, <[u8]>::len);
            ensure!(bytes <= MAX_BYTES, "the workloads that were found are too large");
            let ended = row.get::<_, Option<i64>>(3)?.map(|nanos| nanos.max(0) as u64);
            let first_seen = unsigned(row, 2)?;
            found.extend(workload(row).map(|workload| StoredWorkload {
                workload,
                first_seen,
                ended,
            }));
        }
    }
    Ok(found)
}

/// The workloads that have no ending, by number.
pub fn live_workloads(connection: &Connection) -> Result<Vec<Arc<Workload>>> {
    let sql = format!("{SELECT} WHERE ended_frame IS NULL ORDER BY number");
    let mut statement = connection.prepare(&sql)?;
    let found = statement.query_map([], |row| Ok(workload(row)))?;
    Ok(found.filter_map(Result::transpose).collect::<Result<_, _>>()?)
}

/// `None` for a damaged row, which costs only its own workload.
fn workload(row: &Row) -> Option<Arc<Workload>> {
    let attributes = serde_json::from_slice(row.get_ref(1).ok()?.as_bytes().ok()?).ok()?;
    Some(Arc::new(Workload { id: unsigned(row, 0).ok()?, attributes }))
}
