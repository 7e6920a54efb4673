//! The queue file's format, which `docs/push.md` describes.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{Result, ensure};
use gaugelet_database::{Damaged, Format};
use gaugelet_model::snapshot::unix_nanos;
use rusqlite::{Connection, Row, params};

use super::backlog::{Changes, RowId};
use super::batch::Batch;

pub const NAME: &str = "queue.sqlite";

pub static FORMAT: Format = Format {
    name: "queue file",
    application_id: *b"GlQu",
    version: 1,
    schema: &["CREATE TABLE batches (
        id INTEGER PRIMARY KEY,
        receiver TEXT NOT NULL,
        unix_nanos INTEGER NOT NULL,
        items INTEGER NOT NULL,
        crc32 INTEGER NOT NULL,
        body BLOB NOT NULL
    )"],
};

/// The batches of a destination that has left the config stay this long, so that a mistake in the
/// config can be undone.
const UNCLAIMED_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// What has been read from the file.
pub struct Found {
    by_receiver: HashMap<String, BTreeMap<RowId, Batch>>,
    /// The items that are for other receivers.
    pub unclaimed: u64,
    has_wrong_checksum: bool,
}

impl Found {
    pub fn new(receivers: Vec<String>) -> Found {
        let by_receiver = receivers.into_iter().map(|id| (id, BTreeMap::new())).collect();
        Found { by_receiver, unclaimed: 0, has_wrong_checksum: false }
    }

    /// Even if it fails, every intact batch that could be reached has been found.
    pub fn read(&mut self, connection: &Connection) -> Result<()> {
        if let Err(error) = self.scan(connection, "ASC") {
            // A damaged page ends a scan, so the rows behind it are read from the other end.
            _ = self.scan(connection, "DESC");
            return Err(error);
        }
        ensure!(!self.has_wrong_checksum, Damaged("a batch has a wrong checksum".to_owned()));
        Ok(())
    }

    pub fn take(&mut self, receiver: &str) -> BTreeMap<RowId, Batch> {
        self.by_receiver.remove(receiver).unwrap_or_default()
    }

    fn scan(&mut self, connection: &Connection, order: &str) -> Result<()> {
        let mut statement =
            connection.prepare(&format!("SELECT * FROM batches ORDER BY id {order}"))?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            self.add(row)?;
        }
        Ok(())
    }

    fn add(&mut self, row: &Row) -> Result<()> {
        let items = row.get::<_, u32>("items")?;
        let Some(batches) = self.by_receiver.get_mut(&row.get::<_, String>("receiver")?) else {
            self.unclaimed += u64::from(items);
            return Ok(());
        };
        let body: Vec<u8> = row.get("body")?;
        if crc32fast::hash(&body) == row.get::<_, u32>("crc32")? {
            let unix_nanos = row.get::<_, i64>("unix_nanos")?.cast_unsigned();
            batches
                .insert(row.get("id")?, Batch { unix_nanos, ..Batch::new(body, items as usize) });
        } else {
            self.has_wrong_checksum = true;
        }
        Ok(())
    }
}

/// Returns the rows of the batches that it has stored. SQLite gives each an id above all others.
pub fn apply(connection: &Connection, receiver: &str, changes: &Changes) -> Result<Vec<RowId>> {
    let mut delete = connection.prepare_cached("DELETE FROM batches WHERE id = ?")?;
    for row in &changes.obsolete_rows {
        delete.execute([row])?;
    }
    let mut insert =
        connection.prepare_cached("INSERT INTO batches VALUES (NULL, ?, ?, ?, ?, ?)")?;
    let mut rows = Vec::new();
    for (_, Batch { body, items, unix_nanos }) in &changes.unstored {
        let (unix_nanos, items) = (unix_nanos.cast_signed(), items.cast_signed());
        rows.push(insert.insert(params![
            receiver,
            unix_nanos,
            items,
            crc32fast::hash(body),
            &body[..]
        ])?);
    }
    Ok(rows)
}

pub fn delete_all(connection: &Connection, receivers: &[String]) -> Result<()> {
    let sql = "DELETE FROM batches WHERE receiver IN (SELECT value FROM json_each(?))";
    connection.execute(sql, [serde_json::to_string(receivers)?])?;
    Ok(())
}

/// Deletes the old batches that are for none of `receivers`.
pub fn expire_others(connection: &Connection, receivers: &[String]) -> Result<()> {
    let sql = "DELETE FROM batches
        WHERE receiver NOT IN (SELECT value FROM json_each(?)) AND abs(? - unix_nanos) > ?";
    let (now, lifetime) = (unix_nanos().cast_signed(), UNCLAIMED_LIFETIME.as_nanos() as i64);
    if connection.execute(sql, params![serde_json::to_string(receivers)?, now, lifetime])? > 0 {
        shrink(connection)?;
    }
    Ok(())
}

/// Gives the space of deleted batches back to the disk, unless there is too little to be worth a sync.
pub fn shrink(connection: &Connection) -> Result<()> {
    const MIN_FREE_PAGES: u32 = 256;
    let free: u32 = connection.pragma_query_value(None, "freelist_count", |row| row.get(0))?;
    if free >= MIN_FREE_PAGES {
        // Each row of the answer frees one page.
        connection.pragma_query(None, "incremental_vacuum", |_| Ok(()))?;
        connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use gaugelet_database::{Database, is_damage};

    use super::*;

    fn store(database: &mut Database, receiver: &str, batches: Vec<Batch>) {
        let changes = Changes { unstored: (0..).zip(batches).collect(), ..Changes::default() };
        database.open().unwrap();
        database.write(|file| apply(file, receiver, &changes)).unwrap();
    }

    #[test]
    fn only_old_batches_of_a_receiver_that_has_gone_expire_and_their_space_is_freed() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join(NAME);
        let mut database = Database::new(path.clone(), &FORMAT, "");
        let aged = |hours: u64, bytes| Batch {
            unix_nanos: unix_nanos() - hours * 3_600_000_000_000,
            ..Batch::new(vec![7; bytes], hours as usize)
        };
        store(&mut database, "gone", vec![aged(25, 4 << 20), aged(23, 1)]);
        store(&mut database, "here", vec![aged(100, 1)]);

        let here = vec!["here".to_owned()];
        database.with(|file| expire_others(file, &here)).unwrap();
        let mut found = Found::new(here);
        database.with(|file| found.read(file)).unwrap();
        assert_eq!((found.unclaimed, found.take("here").len()), (23, 1));
        assert!(std::fs::metadata(path).unwrap().len() < 100_000);
    }

    #[test]
    fn a_damaged_page_costs_only_the_batches_on_it() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join(NAME);
        // Each batch fills a page.
        let batches = (0..40).map(|number| Batch::new(vec![number; 3000], 1)).collect();
        store(&mut Database::new(path.clone(), &FORMAT, ""), "here", batches);
        let mut bytes = std::fs::read(&path).unwrap();
        bytes[20 * 4096..21 * 4096].fill(0xff);
        std::fs::write(&path, bytes).unwrap();

        let mut found = Found::new(vec!["here".to_owned()]);
        assert!(is_damage(&found.read(&FORMAT.open_read_only(&path).unwrap()).unwrap_err()));
        assert_eq!(found.take("here").len(), 39);
    }
}
