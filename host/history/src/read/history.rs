//! The handle for reading.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gaugelet_model::snapshot::{Catalogue, Frame, Frames};
use rusqlite::{Connection, OptionalExtension};

use super::frames::{Query, StoredFrames};
use super::workloads::{self, Search, StoredWorkload};
use crate::schema::{FILE_NAME, FORMAT, to_sql, unsigned};

/// Each call opens the file anew, so a handle outlasts a file that is replaced. Calls block on the
/// disk, and create and change nothing.
#[derive(Clone)]
pub struct History {
    path: PathBuf,
    catalogue: Catalogue,
}

/// The earliest time of any frame, and the time of the last one, in Unix nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub from: u64,
    pub to: u64,
}

impl History {
    /// Fails, with the reason, unless the directory has a history that this user can read.
    pub fn open(state_dir: &Path, catalogue: Catalogue) -> Result<History> {
        let history = History::at(state_dir, catalogue);
        history.connect()?;
        Ok(history)
    }

    /// For a history that may not exist yet.
    pub fn at(state_dir: &Path, catalogue: Catalogue) -> History {
        History { path: state_dir.join(FILE_NAME), catalogue }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// `None` while there is no frame.
    pub fn span(&self) -> Result<Option<Span>> {
        let sql = "SELECT (SELECT min(unix_nanos) FROM frames), unix_nanos FROM frames
                   ORDER BY id DESC LIMIT 1";
        let span = self
            .connect()?
            .query_row(sql, [], |row| Ok(Span { from: unsigned(row, 0)?, to: unsigned(row, 1)? }));
        span.optional().with_context(|| self.name())
    }

    /// Frames that are stored after this call are not included.
    pub fn frames(&self, query: Query) -> Result<StoredFrames> {
        let connection = self.connect()?;
        let ids = self.ids_within(&connection, query.from, query.to)?;
        Ok(StoredFrames::new(connection, self.path.clone(), self.catalogue.clone(), query, ids))
    }

    /// The last frame at or before `unix_nanos`, with the query's tables and workloads.
    pub fn frame_at(&self, unix_nanos: u64, query: Query) -> Result<Option<Frame>> {
        let connection = self.connect()?;
        let id = *self.ids_within(&connection, None, Some(unix_nanos))?.end();
        let query = Query { from: None, to: None, ..query };
        StoredFrames::new(connection, self.path.clone(), self.catalogue.clone(), query, id..=id)
            .next_frame()
    }

    /// Live workloads come first, and then the others from the latest ending back.
    pub fn workloads(&self, search: &Search) -> Result<Vec<StoredWorkload>> {
        workloads::find(&self.connect()?, search).with_context(|| self.name())
    }

    pub(crate) fn connect(&self) -> Result<Connection> {
        FORMAT.open_read_only(&self.path)
    }

    /// If no frame has such a time, the range holds only 0, which is no frame's id.
    fn ids_within(
        &self,
        connection: &Connection,
        from: Option<u64>,
        to: Option<u64>,
    ) -> Result<RangeInclusive<u64>> {
        let sql = "SELECT coalesce(min(id), 0), coalesce(max(id), 0)
                   FROM frames INDEXED BY frames_by_time WHERE unix_nanos BETWEEN ?1 AND ?2";
        let times = [from.unwrap_or(0), to.unwrap_or(u64::MAX)].map(to_sql);
        let ids = connection.query_row(sql, times, |row| Ok(unsigned(row, 0)?..=unsigned(row, 1)?));
        ids.with_context(|| self.name())
    }

    fn name(&self) -> String {
        format!("history {}", self.path.display())
    }
}
