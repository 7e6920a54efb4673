//! What kind of database a file holds, and how a connection to it is set up.
//! <https://sqlite.org/fileformat.html#the_database_header>

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rusqlite::config::DbConfig::{SQLITE_DBCONFIG_ENABLE_VIEW, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE};
use rusqlite::{Connection, MAIN_DB, OpenFlags};

use crate::fault::{Damaged, is_damage};
use crate::files;

/// How long to wait for a lock that a site's own query holds.
const BUSY_TIMEOUT: Duration = Duration::from_secs(2);
/// The kernel caches the file too, so SQLite's own cache is 256 KiB. The daemon may have no
/// temporary directory.
const EVERY_CONNECTION: &str = "PRAGMA cache_size = -256; PRAGMA temp_store = MEMORY;";
/// With these, a commit survives `kill -9` at once, and a power cut once the kernel has written it
/// back. Only a checkpoint waits for the disk.
const WRITER: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA journal_size_limit = 4194304;";

/// Reads without a lock. <https://sqlite.org/uri.html#uriimmutable>
const IMMUTABLE: &str = "?immutable=1";

pub struct Format {
    /// What messages call the file, as in `history`.
    pub name: &'static str,
    /// `PRAGMA application_id`, as four letters.
    pub application_id: [u8; 4],
    /// `PRAGMA user_version`, from 1.
    pub version: u32,
    /// The SQL that creates the tables of a new file.
    pub schema: &'static [&'static str],
}

impl Format {
    /// Opens a file that another process may be writing.
    pub fn open_read_only(&self, path: &Path) -> Result<Connection> {
        let open = || {
            fs::metadata(path)?;
            // A copy that no process writes is read without leaving a log and an index beside it.
            if !files::has_log(path) && !files::has_had_writer(path) {
                return self.open_reader(path, IMMUTABLE);
            }
            match self.open_reader(path, "") {
                // A reader needs the log's index, which cannot be created on a full or read-only
                // disk. With no log, nobody is writing, and the file is complete by itself.
                Err(error) if !is_damage(&error) && !files::has_log(path) => {
                    self.open_reader(path, IMMUTABLE)
                }
                other => other,
            }
        };
        open().with_context(|| format!("{} {}", self.name, path.display()))
    }

    fn open_reader(&self, path: &Path, options: &str) -> Result<Connection> {
        let connection = connect(path, options, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        // In somebody else's file, what passes for a table could be a view that never ends.
        connection.set_db_config(SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
        ensure!(self.is_created(&connection)?, "it is empty");
        Ok(connection)
    }

    /// Opens an existing file for writing, and creates the tables if it is empty.
    pub(crate) fn open_writer(&self, path: &Path) -> Result<Connection> {
        let mut connection = connect(path, "", OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        // SQLite falls back to reading, and would never notice that the disk is writable again.
        ensure!(!connection.is_readonly(MAIN_DB)?, "it is read-only");
        let is_created = self.is_created(&connection)?;
        if !is_created {
            // This has effect only before the first write.
            connection.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
        }
        connection.execute_batch(WRITER)?;
        if !is_created {
            let transaction = connection.transaction()?;
            self.schema.iter().try_for_each(|sql| transaction.execute_batch(sql))?;
            transaction.pragma_update(None, "application_id", self.id())?;
            transaction.pragma_update(None, "user_version", self.version)?;
            transaction.commit()?;
        }
        connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        Ok(connection)
    }

    /// Returns false for an empty file, and an error for any other that is not of this format.
    fn is_created(&self, connection: &Connection) -> Result<bool> {
        let number = |sql| connection.query_row(sql, [], |row| row.get::<_, i64>(0));
        let id = number("PRAGMA application_id")?;
        let version = number("PRAGMA user_version")?;
        if number("SELECT count(*) FROM sqlite_schema")? == 0 && id == 0 {
            return Ok(false);
        }
        if id != i64::from(self.id()) || version < 1 {
            bail!(Damaged(format!("it is a database, but no {} of Gaugelet's", self.name)));
        }
        ensure!(
            version == i64::from(self.version),
            "it has format {version}, and this Gaugelet reads format {}",
            self.version
        );
        Ok(true)
    }

    fn id(&self) -> i32 {
        i32::from_be_bytes(self.application_id)
    }
}

/// Closing the connection leaves the file as it is, because it may turn out to be damaged or newer.
fn connect(path: &Path, options: &str, access: OpenFlags) -> Result<Connection> {
    // Every byte is escaped, so that no part of a path is taken for an option.
    let escaped: String =
        path.as_os_str().as_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
    let flags = access | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    // rusqlite's message would quote the escaped path.
    let connection = Connection::open_with_flags(format!("file:{escaped}{options}"), flags)
        .map_err(|_| files::why_unopened(path))?;
    connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.execute_batch(EVERY_CONNECTION)?;
    Ok(connection)
}
