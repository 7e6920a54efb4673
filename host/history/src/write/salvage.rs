//! Copying what can still be read of a damaged file into the new one, so that one bad page does
//! not cost a week.

use std::path::Path;

use anyhow::{Result, ensure};
use gaugelet_database::Damaged;
use rusqlite::types::Value::{self, Blob, Integer};
use rusqlite::{Connection, params_from_iter};

use crate::schema::{FORMAT, checksum};

const ROWS_AT_ONCE: usize = 32;
/// Checking reads the whole file. Damage in a larger one is found when the writer reaches it.
const MAX_CHECKED_BYTES: i64 = 64 << 20;

pub fn check(connection: &Connection) -> Result<()> {
    let sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
    if connection.query_row(sql, [], |row| row.get::<_, i64>(0))? > MAX_CHECKED_BYTES {
        return Ok(());
    }
    let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    match verdict.lines().last() {
        Some("ok") | None => Ok(()),
        Some(fault) => Err(Damaged(fault.to_owned()).into()),
    }
}

/// A file whose header is damaged yields nothing.
pub fn copy(damaged: &Path, into: &mut Connection) -> Result<()> {
    let Ok(from) = FORMAT.open_read_only(damaged) else { return Ok(()) };
    // With this, SQLite reads a file that is shorter than its header says.
    from.pragma_update(None, "writable_schema", true)?;
    let copied = ["reports", "workloads", "frames"]
        .into_iter()
        .try_for_each(|table| copy_table(&from, into, table));
    // The old state may be lost, or ahead of the rows that were found, so it is worked out again.
    into.execute_batch(
        "DELETE FROM reports WHERE typeof(monotonic_nanos) != 'integer' OR monotonic_nanos < 0;
         UPDATE state SET
             last_frame = coalesce((SELECT max(id) FROM frames), 0),
             last_number = coalesce((SELECT max(number) FROM workloads), 0),
             monotonic_nanos = coalesce((SELECT monotonic_nanos FROM frames ORDER BY id DESC LIMIT 1), 0)",
    )?;
    let sql = "SELECT last_number, boot_id, clock_offset FROM state";
    if let Ok(old) = from.query_row(sql, [], |row| <(u32, String, i64)>::try_from(row)) {
        let sql =
            "UPDATE state SET last_number = max(last_number, ?), boot_id = ?, clock_offset = ?";
        into.execute(sql, old)?;
    }
    copied
}

fn copy_table(from: &Connection, into: &mut Connection, table: &str) -> Result<()> {
    let mut after: i64 = 0;
    // How far to jump over rows that cannot be read. It doubles until the damage is behind.
    let mut jump: i64 = 1;
    loop {
        let mut rows = Vec::new();
        let outcome = read_rows(from, table, &mut after, &mut rows);
        let transaction = into.transaction()?;
        for row in rows.iter().filter(|row| table != "frames" || is_sound_frame(row)) {
            let places = vec!["?"; row.len()].join(", ");
            let sql = format!("INSERT OR IGNORE INTO {table} VALUES ({places})");
            transaction.prepare_cached(&sql)?.execute(params_from_iter(row))?;
        }
        transaction.commit()?;
        if !rows.is_empty() {
            jump = 1;
        } else if let (Err(_), Some(next)) = (outcome, after.checked_add(jump)) {
            (after, jump) = (next, jump.saturating_mul(2));
        } else {
            return Ok(());
        }
    }
}

fn is_sound_frame(row: &[Value]) -> bool {
    let [
        Integer(id),
        Integer(block),
        Integer(unix),
        Integer(monotonic),
        Integer(_),
        Integer(stored),
        Blob(data),
    ] = row
    else {
        return false;
    };
    (1..=*id).contains(block)
        && *stored == i64::from(checksum(*unix as u64, *monotonic as u64, data))
}

/// Reads the next few rows, and moves `after` to the last of them.
fn read_rows(
    from: &Connection,
    table: &str,
    after: &mut i64,
    rows: &mut Vec<Vec<Value>>,
) -> Result<()> {
    let sql =
        format!("SELECT rowid, * FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT {ROWS_AT_ONCE}");
    let mut statement = from.prepare_cached(&sql)?;
    let columns = statement.column_count();
    let mut found = statement.query([*after])?;
    while let Some(row) = found.next()? {
        let rowid = row.get(0)?;
        ensure!(rowid > *after, "rows are out of order");
        rows.push((1..columns).map(|column| row.get(column)).collect::<Result<_, _>>()?);
        *after = rowid;
    }
    Ok(())
}
