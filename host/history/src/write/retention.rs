//! Deleting what is too old or takes too much room. Age is measured by the stored monotonic clock,
//! so that no step of the wall clock can empty the file.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use gaugelet_database::Damaged;
use rusqlite::{Connection, OptionalExtension};

use crate::schema::{to_sql, unsigned};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    pub max_age: Duration,
    /// The size on disk, with SQLite's log.
    pub max_bytes: u64,
}

impl Default for Retention {
    fn default() -> Retention {
        Retention { max_age: Duration::from_secs(7 * 24 * 3600), max_bytes: 512 << 20 }
    }
}

impl Retention {
    pub const MIN_BYTES: u64 = 1 << 20;

    /// The room that is kept free for the log and for the next write.
    fn spare_bytes(&self) -> u64 {
        (self.max_bytes / 3).min(8 << 20)
    }

    /// Makes SQLite empty its log well within the spare room.
    pub(super) fn limit_log(&self, connection: &Connection) -> Result<()> {
        let bytes = self.spare_bytes() / 4;
        let pages = bytes / pragma(connection, "page_size")?;
        connection.pragma_update(None, "wal_autocheckpoint", to_sql(pages.max(1)))?;
        // The log is cut only if it has grown unusually long, since growing it again costs writes.
        Ok(connection.pragma_update(None, "journal_size_limit", to_sql(2 * bytes))?)
    }

    /// Each deletion is a small transaction of its own, which keeps the log short.
    pub(super) fn enforce(
        &self,
        connection: &mut Connection,
        now: u64,
        open_block: Option<u64>,
    ) -> Result<()> {
        let max_age = self.max_age.as_nanos().try_into().unwrap_or(u64::MAX);
        let expiry = now.saturating_sub(max_age);
        while oldest_report(connection)?.is_some_and(|stored_at| stored_at < expiry) {
            let deleted = delete_reports(connection, expiry)?;
            ensure!(deleted > 0, Damaged("its reports are out of order".into()));
        }
        let max_pages = (self.max_bytes - self.spare_bytes()) / pragma(connection, "page_size")?;
        loop {
            let block = oldest_block(connection)?.filter(|block| Some(block.id) != open_block);
            let used = pragma(connection, "page_count")? - pragma(connection, "freelist_count")?;
            match block {
                Some(block) if block.ended_at < expiry => delete_block(connection, &block)?,
                _ if used <= max_pages => return shrink(connection, used, max_pages),
                // Reports outlive frames, within a quarter of the limit.
                Some(block) if report_bytes(connection)? <= self.max_bytes / 4 => {
                    delete_block(connection, &block)?;
                }
                _ if delete_reports(connection, u64::MAX)? > 0 => {}
                Some(block) => delete_block(connection, &block)?,
                None => return shrink(connection, used, max_pages),
            }
        }
    }
}

/// The size of the database, its log and the log's index. `None` if there is no database.
pub fn bytes_on_disk(path: &Path) -> Option<u64> {
    let size = |path: &Path| fs::metadata(path).ok().map(|metadata| metadata.len());
    let others = ["sqlite-wal", "sqlite-shm"].map(|ending| size(&path.with_extension(ending)));
    Some(size(path)? + others.iter().flatten().sum::<u64>())
}

struct Block {
    id: u64,
    last_frame: u64,
    /// The monotonic time of the last frame.
    ended_at: u64,
}

fn oldest_block(connection: &Connection) -> Result<Option<Block>> {
    let sql = "SELECT block, id, monotonic_nanos FROM frames ORDER BY id";
    let mut statement = connection.prepare_cached(sql)?;
    let mut rows = statement.query([])?;
    let mut oldest: Option<Block> = None;
    while let Some(row) = rows.next()? {
        let id = unsigned(row, 0)?;
        if oldest.as_ref().is_some_and(|oldest| oldest.id != id) {
            break;
        }
        oldest = Some(Block { id, last_frame: unsigned(row, 1)?, ended_at: unsigned(row, 2)? });
    }
    Ok(oldest)
}

fn delete_block(connection: &mut Connection, block: &Block) -> Result<()> {
    let last = [to_sql(block.last_frame)];
    let transaction = connection.transaction()?;
    let deleted = transaction.execute("DELETE FROM frames WHERE id <= ?", last)?;
    ensure!(deleted > 0, Damaged("its frames are out of order".into()));
    transaction.execute("DELETE FROM workloads WHERE ended_frame <= ?", last)?;
    Ok(transaction.commit()?)
}

fn oldest_report(connection: &Connection) -> Result<Option<u64>> {
    let sql = "SELECT monotonic_nanos FROM reports ORDER BY rowid LIMIT 1";
    Ok(connection.prepare_cached(sql)?.query_row([], |row| unsigned(row, 0)).optional()?)
}

/// Deletes some of the oldest reports, if they were stored before `expiry`.
fn delete_reports(connection: &Connection, expiry: u64) -> Result<usize> {
    let sql = "DELETE FROM reports WHERE monotonic_nanos < ?
               AND rowid IN (SELECT rowid FROM reports ORDER BY rowid LIMIT 32)";
    Ok(connection.prepare_cached(sql)?.execute([to_sql(expiry)])?)
}

fn report_bytes(connection: &Connection) -> Result<u64> {
    let sql = "SELECT max(report_bytes, 0) FROM state";
    Ok(connection.query_row(sql, [], |row| unsigned(row, 0))?)
}

/// Gives free pages back to the disk. A few are kept, since the next frames will fill them.
fn shrink(connection: &Connection, used: u64, max_pages: u64) -> Result<()> {
    const PAGES_AT_ONCE: u64 = 32;
    let wanted = (used + used / 4 + PAGES_AT_ONCE).min(max_pages).max(used);
    let mut excess = pragma(connection, "page_count")?.saturating_sub(wanted);
    while excess > 0 {
        let pages = excess.min(PAGES_AT_ONCE);
        connection.pragma(None, "incremental_vacuum", to_sql(pages), |_| Ok(()))?;
        excess -= pages;
    }
    Ok(())
}

fn pragma(connection: &Connection, name: &str) -> Result<u64> {
    Ok(connection.pragma_query_value(None, name, |row| unsigned(row, 0))?)
}
