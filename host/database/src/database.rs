//! The writing side of a database, which carries on through the disk's faults.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, Transaction, TransactionBehavior};

use crate::fault::{FaultLog, is_damage};
use crate::files;
use crate::format::Format;

/// A disk that damages every new file must not be filled with them.
const MIN_SET_ASIDE_INTERVAL: Duration = Duration::from_secs(600);

/// Any call may block for as long as the disk does, so a `Database` belongs on a thread of its own.
pub struct Database {
    path: PathBuf,
    format: &'static Format,
    /// The connection, and the inode that it has open. It is dropped before the lock.
    open: Option<(Connection, u64)>,
    lock: Option<File>,
    generation: u64,
    set_aside: Option<(PathBuf, Instant)>,
    faults: FaultLog,
}

impl Database {
    /// Touches no file. `consequence` ends the warning about a fault, as in `nothing is stored`.
    pub fn new(path: PathBuf, format: &'static Format, consequence: &'static str) -> Database {
        let faults = FaultLog::new(format!("{} {}", format.name, path.display()), consequence);
        Database { path, format, open: None, lock: None, generation: 0, set_aside: None, faults }
    }

    /// Opens the file unless it is open, and returns a number that changes with each opening. After
    /// a change the file may be a new one, so whatever the caller knew of its content is void.
    pub fn open(&mut self) -> Option<u64> {
        if let Some((_, inode)) = &self.open {
            if files::inode(&self.path).is_ok_and(|found| found == *inode) {
                return Some(self.generation);
            }
            // Somebody has removed or replaced the file, and maybe the lock with it.
            self.abandon();
            self.lock = None;
        }
        // The second attempt is for the new file that replaces a damaged one.
        for _ in 0..2 {
            let Err(error) = self.connect() else { return Some(self.generation) };
            if !self.handle(error) {
                break;
            }
        }
        None
    }

    /// Runs `work` in one transaction. See [`Database::with`].
    pub fn write<T>(&mut self, work: impl FnOnce(&Transaction) -> Result<T>) -> Option<T> {
        self.with(|connection| {
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(result)
        })
    }

    /// Runs `work` on the file that [`Database::open`] has opened. Returns `None` if none is open,
    /// or if `work` failed. The failure is logged once, and a damaged file is closed and set aside.
    pub fn with<T>(&mut self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Option<T> {
        let (connection, _) = self.open.as_mut()?;
        let changes_before = connection.total_changes();
        match work(connection) {
            Ok(result) => {
                // Reading works on a full disk too, so only a change shows that a fault is over.
                if connection.total_changes() > changes_before {
                    self.faults.succeed();
                }
                Some(result)
            }
            Err(error) => {
                if !is_damage(&error) {
                    // After a checkpoint the log's space is reused, so that deleting works on a full disk.
                    _ = connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
                }
                self.handle(error);
                None
            }
        }
    }

    /// Where this process last put a damaged file.
    pub fn last_set_aside(&self) -> Option<&Path> {
        self.set_aside.as_ref().map(|(path, _)| path.as_path())
    }

    fn connect(&mut self) -> Result<()> {
        if self.lock.is_none() {
            self.lock = Some(files::lock(&self.path)?);
        }
        // If the directory was removed, the next attempt must create it again.
        files::make_private(&self.path).inspect_err(|_| self.lock = None)?;
        self.open = Some((self.format.open_writer(&self.path)?, files::inode(&self.path)?));
        self.generation += 1;
        Ok(())
    }

    /// Returns whether a damaged file was set aside.
    fn handle(&mut self, error: anyhow::Error) -> bool {
        let cause = describe(&error);
        if !is_damage(&error) {
            self.faults.fail(&cause);
            return false;
        }
        let moved = self.set_aside(&cause);
        if let Err(error) = &moved {
            self.faults.fail(&format!("it is damaged ({cause}), and {error:#}"));
        }
        moved.is_ok()
    }

    fn set_aside(&mut self, cause: &str) -> Result<()> {
        let last = self.set_aside.as_ref().map(|(_, at)| at.elapsed());
        ensure!(last.is_none_or(|ago| ago >= MIN_SET_ASIDE_INTERVAL), "so was the last one");
        self.abandon();
        let aside = files::set_aside(&self.path).context("cannot be set aside")?;
        tracing::warn!(
            "{} {} is damaged ({cause}); it is kept as {}, and a new one is begun",
            self.format.name,
            self.path.display(),
            aside.display()
        );
        self.set_aside = Some((aside, Instant::now()));
        Ok(())
    }

    /// Closes the connection without writing to the file, or deleting its log.
    fn abandon(&mut self) {
        if let Some((connection, _)) = self.open.take() {
            _ = connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        }
    }
}

/// Leaves out the source of rusqlite's errors, which repeats their message.
fn describe(error: &anyhow::Error) -> String {
    let causes = error.chain().filter(|cause| !cause.is::<rusqlite::ffi::Error>());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
