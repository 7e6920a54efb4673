//! The frames that a query asks for.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use gaugelet_database::is_damage;
use gaugelet_model::snapshot::{Catalogue, Ended, Frame, Frames, Snapshot, TableName, WorkloadId};
use gaugelet_recording::end_missing;
use gaugelet_util::text::excerpt;
use rusqlite::Connection;

use super::block::Block;
use crate::codec::Selection;
use crate::schema::{to_sql, unsigned};

/// With this much of endings waiting, the next frame is given before its step is due.
const MAX_ENDING_BYTES: usize = 64 << 20;
/// A tick may come this much early and still count as a step on.
const MAX_JITTER: Duration = Duration::from_millis(500);
/// No block lasts longer. Such steps go from one block's first frame to another's, which spares
/// decoding the rest.
pub const MAX_BLOCK_TIME: Duration = Duration::from_secs(600);

/// The default is everything.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// In Unix nanoseconds. Both ends are included.
    pub from: Option<u64>,
    pub to: Option<u64>,
    /// Frames closer together than this are left out, except the last. Their endings come with the
    /// next frame that is given.
    pub step: Duration,
    pub tables: Option<BTreeSet<TableName>>,
    /// Stored numbers. The machine's rows are always given.
    pub workloads: Option<BTreeSet<WorkloadId>>,
}

/// Frames in the order in which they were stored, whatever the wall clock did. A block that is
/// damaged, or is deleted during the read, is passed over.
pub struct StoredFrames {
    connection: Connection,
    path: PathBuf,
    selection: Arc<Selection>,
    times: RangeInclusive<u64>,
    step: Duration,
    /// The ids of the frames that have not been looked at yet.
    ids: RangeInclusive<u64>,
    headers: VecDeque<Header>,
    block: Option<Block>,
    lost_block: Option<u64>,
    /// Whether frames have been lost since `previous`, and maybe endings with them.
    has_gap: bool,
    has_warned: bool,
    previous: Option<Arc<Snapshot>>,
    endings: Vec<Arc<Ended>>,
    ending_bytes: usize,
}

/// A frame's row without its data.
struct Header {
    id: u64,
    block: u64,
    unix_nanos: u64,
    monotonic_nanos: u64,
    has_endings: bool,
}

impl StoredFrames {
    pub(super) fn new(
        connection: Connection,
        path: PathBuf,
        catalogue: Catalogue,
        query: Query,
        ids: RangeInclusive<u64>,
    ) -> StoredFrames {
        let Query { from, to, step, tables, workloads } = query;
        StoredFrames {
            connection,
            path,
            selection: Arc::new(Selection { catalogue, tables, workloads }),
            times: from.unwrap_or(0)..=to.unwrap_or(u64::MAX),
            step,
            ids,
            headers: VecDeque::new(),
            block: None,
            lost_block: None,
            has_gap: false,
            has_warned: false,
            previous: None,
            endings: Vec::new(),
            ending_bytes: 0,
        }
    }

    fn next_header(&mut self) -> Result<Option<Header>> {
        let (next, last) = (*self.ids.start(), *self.ids.end());
        if self.headers.is_empty() {
            let mut statement = self.connection.prepare_cached(
                "SELECT id, block, unix_nanos, monotonic_nanos, has_endings FROM frames
                 WHERE id > ?1 AND id <= ?2 ORDER BY id LIMIT 256",
            )?;
            let headers =
                statement.query_map([to_sql(next.saturating_sub(1)), to_sql(last)], |row| {
                    Ok(Header {
                        id: unsigned(row, 0)?,
                        block: unsigned(row, 1)?,
                        unix_nanos: unsigned(row, 2)?,
                        monotonic_nanos: unsigned(row, 3)?,
                        has_endings: row.get(4)?,
                    })
                })?;
            self.headers = headers.collect::<Result<_, _>>()?;
        }
        let header = self.headers.pop_front().filter(|header| header.id >= next);
        if let Some(header) = &header {
            self.has_gap |= header.id > next;
            self.ids = header.id + 1..=last;
        }
        Ok(header)
    }

    fn is_due(&self, header: &Header) -> bool {
        let Some(previous) = &self.previous else { return true };
        let passed = header.monotonic_nanos.saturating_sub(previous.monotonic_nanos);
        let is_step_over =
            Duration::from_nanos(passed) + MAX_JITTER.min(self.step / 16) >= self.step;
        (is_step_over && (self.step < MAX_BLOCK_TIME || header.id == header.block))
            || header.id == *self.ids.end()
            || self.ending_bytes >= MAX_ENDING_BYTES
    }

    /// Takes the endings of a frame, and returns its snapshot if `is_given`.
    fn decode(&mut self, header: &Header, is_given: bool) -> Result<Option<Snapshot>> {
        let mut block = match self.block.take() {
            Some(block) if block.id == header.block => block,
            _ => Block::new(header.block, self.selection.clone())?,
        };
        if !block.advance_to(&self.connection, header.id)? {
            self.lose(header);
            return Ok(None);
        }
        let decoder = &self.block.insert(block).decoder;
        let endings = decoder.endings()?;
        self.ending_bytes += if endings.is_empty() { 0 } else { decoder.ending_bytes };
        self.endings.extend(endings);
        is_given.then(|| decoder.snapshot()).transpose()
    }

    fn lose(&mut self, header: &Header) {
        self.lost_block = Some(header.block);
        self.has_gap = true;
    }

    fn give(&mut self, snapshot: Snapshot) -> Frame {
        let mut frame = Frame { snapshot: Arc::new(snapshot), ended: mem::take(&mut self.endings) };
        self.ending_bytes = 0;
        let has_gap = mem::take(&mut self.has_gap);
        if let Some(previous) = self.previous.replace(frame.snapshot.clone())
            && has_gap
        {
            end_missing(&mut frame, &previous.workloads, &previous.tables);
        }
        frame
    }
}

impl Frames for StoredFrames {
    fn next_frame(&mut self) -> Result<Option<Frame>> {
        loop {
            let header = self.next_header();
            let header = header.with_context(|| format!("history {}", self.path.display()))?;
            let Some(header) = header else { return Ok(None) };
            if self.lost_block == Some(header.block) {
                continue;
            }
            // After the wall clock has stepped, a frame between two that are wanted can have any time.
            if !self.times.contains(&header.unix_nanos) {
                self.has_gap = true;
                continue;
            }
            let is_given = self.is_due(&header);
            if !is_given && !header.has_endings {
                continue;
            }
            match self.decode(&header, is_given) {
                Ok(Some(snapshot)) => return Ok(Some(self.give(snapshot))),
                Ok(None) => {}
                Err(error) if error.is::<rusqlite::Error>() && !is_damage(&error) => {
                    return Err(error.context(format!("history {}", self.path.display())));
                }
                Err(error) => {
                    self.lose(&header);
                    if !mem::replace(&mut self.has_warned, true) {
                        tracing::warn!(
                            "history {}: a block is damaged ({}), and its collections are left out",
                            self.path.display(),
                            excerpt(&format!("{error:#}"))
                        );
                    }
                }
            }
        }
    }
}
