//! The file, as the writing thread sees it. Any call may block for as long as the disk does.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use gaugelet_database::Database;
use gaugelet_model::snapshot::{Catalogue, Frame, monotonic_nanos};
use rusqlite::Connection;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;

use super::appender::Appender;
use super::retention::{Retention, bytes_on_disk};
use super::salvage;
use crate::reports::{self, Report};
use crate::schema::{FILE_NAME, FORMAT, to_sql};

/// The methods return whether they have committed. `Database` logs each fault once.
pub struct Store {
    database: Database,
    path: PathBuf,
    retention: Retention,
    catalogue: Catalogue,
    boot_id: String,
    /// The appender, and the opening of the file that it belongs to.
    appender: Option<(u64, Appender)>,
    salvaged: Option<PathBuf>,
}

impl Store {
    pub fn new(
        state_dir: &Path,
        retention: Retention,
        catalogue: Catalogue,
        boot_id: String,
    ) -> Store {
        let path = state_dir.join(FILE_NAME);
        let database = Database::new(path.clone(), &FORMAT, "no history is kept meanwhile");
        Store { database, path, retention, catalogue, boot_id, appender: None, salvaged: None }
    }

    /// `lacks_endings` says that some endings since the last frame were lost.
    pub fn append(&mut self, frame: &Frame, lacks_endings: bool) -> bool {
        self.write(|connection, appender| appender.append(connection, frame, lacks_endings))
    }

    pub fn add_reports(&mut self, new: &[Report]) -> bool {
        self.write(|connection, appender| {
            let now = to_sql(monotonic_nanos() + appender.clock_offset);
            let transaction = connection.transaction()?;
            for report in new {
                reports::insert(&transaction, report, now)?;
            }
            Ok(transaction.commit()?)
        })
    }

    pub fn bytes(&self) -> Option<u64> {
        bytes_on_disk(&self.path)
    }

    /// The Unix time of the oldest frame, in nanoseconds.
    pub fn oldest(&mut self) -> Option<i64> {
        let sql = "SELECT (SELECT unix_nanos FROM frames ORDER BY id LIMIT 1)";
        self.database.with(|connection| Ok(connection.query_row(sql, [], |row| row.get(0))?))?
    }

    fn write(&mut self, work: impl FnOnce(&mut Connection, &mut Appender) -> Result<()>) -> bool {
        // The second attempt is for the new file that replaces a damaged one.
        if self.open().or_else(|| self.open()).is_none() {
            return false;
        }
        let Store { database, appender: Some((_, appender)), retention, path, .. } = self else {
            return false;
        };
        let written = database.with(|connection| {
            make_room(connection, appender, retention, path)?;
            work(connection, appender)
        });
        if written.is_some() {
            database.with(|connection| {
                retention.enforce(connection, appender.now, appender.open_block())?;
                make_room(connection, appender, retention, path)
            });
        }
        written.is_some()
    }

    fn open(&mut self) -> Option<()> {
        let opening = self.database.open()?;
        if self.appender.as_ref().is_some_and(|(known, _)| *known == opening) {
            return Some(());
        }
        self.appender = None;
        self.database.with(|connection| {
            // Otherwise a report that is replaced would not be taken off the total of their bytes.
            connection.pragma_update(None, "recursive_triggers", true)?;
            self.retention.limit_log(connection)
        })?;
        let aside = self.database.last_set_aside().map(Path::to_owned);
        if let Some(aside) = aside.filter(|aside| self.salvaged.as_ref() != Some(aside)) {
            self.database.with(|connection| salvage::copy(&aside, connection));
            self.salvaged = Some(aside);
        }
        let appender = self.database.with(|connection| {
            salvage::check(connection)?;
            Appender::resume(
                connection,
                self.retention,
                self.catalogue.clone(),
                self.boot_id.clone(),
            )
        })?;
        self.appender = Some((opening, appender));
        Some(())
    }
}

/// Leaves the log empty but in place, since a reader would otherwise have to create it.
impl Drop for Store {
    fn drop(&mut self) {
        self.database.with(|connection| {
            connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            Ok(connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?)
        });
    }
}

/// Brings the files within the size limit, if that was lowered or the log has grown.
fn make_room(
    connection: &mut Connection,
    appender: &Appender,
    retention: &Retention,
    path: &Path,
) -> Result<()> {
    let fits = || bytes_on_disk(path).is_none_or(|bytes| bytes <= retention.max_bytes);
    if fits() {
        return Ok(());
    }
    retention.enforce(connection, appender.now, appender.open_block())?;
    let is_blocked: bool =
        connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
    ensure!(!is_blocked, "it is at its size limit, as another program keeps a transaction open");
    Ok(())
}
