//! Adding frames to an open file, where an earlier daemon may have left off.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gaugelet_database::Damaged;
use gaugelet_model::snapshot::{Catalogue, Frame, Snapshot, Workload};
use gaugelet_recording::end_missing;
use rusqlite::{Connection, OptionalExtension, Transaction};

use super::numbering::Numbering;
use super::retention::Retention;
use crate::codec::{Encoder, changed_workloads};
use crate::read::{MAX_BLOCK_TIME, last_snapshot, live_workloads};
use crate::schema::{checksum, to_sql, unsigned};

/// Reading one frame means decoding its block up to there. These two bound that work.
const MAX_BLOCK_FRAMES: u64 = 60;
const MAX_BLOCK_DIFFERENCE_BYTES: usize = 16 << 20;

pub struct Appender {
    retention: Retention,
    catalogue: Catalogue,
    boot_id: String,
    /// What is added to this boot's monotonic clock, so that stored times never fall.
    pub clock_offset: u64,
    /// The stored monotonic time of the last frame.
    pub now: u64,
    last_frame: u64,
    last_number: u64,
    numbering: Option<Numbering>,
    /// The last frame that this appender has committed.
    previous: Option<Arc<Snapshot>>,
    block: Option<Block>,
}

struct Block {
    id: u64,
    began_at: u64,
    /// Of the frames after the first.
    stored_bytes: u64,
    encoder: Encoder,
}

impl Appender {
    pub fn resume(
        connection: &Connection,
        retention: Retention,
        catalogue: Catalogue,
        boot_id: String,
    ) -> Result<Appender> {
        let sql = "SELECT last_frame, last_number, monotonic_nanos,
                          iif(boot_id = ?1, clock_offset, monotonic_nanos) FROM state";
        let state = connection.query_row(sql, [&boot_id], |row| {
            Ok([unsigned(row, 0)?, unsigned(row, 1)?, unsigned(row, 2)?, unsigned(row, 3)?])
        });
        let [last_frame, last_number, now, clock_offset] =
            state.optional()?.context(Damaged("its state is missing".into()))?;
        Ok(Appender {
            retention,
            catalogue,
            boot_id,
            clock_offset,
            now,
            last_frame,
            last_number,
            numbering: None,
            previous: None,
            block: None,
        })
    }

    /// The block that the next frame may be added to.
    pub fn open_block(&self) -> Option<u64> {
        self.block.as_ref().map(|block| block.id)
    }

    /// Commits one frame. After a failure, the next frame begins a new block.
    pub fn append(
        &mut self,
        connection: &mut Connection,
        live: &Frame,
        lacks_endings: bool,
    ) -> Result<()> {
        let block = self.block.take();
        let frame = self.translate(connection, live, lacks_endings)?;
        let Snapshot { unix_nanos, monotonic_nanos, .. } = *frame.snapshot;
        let id = self.last_frame + 1;
        let mut block = match block {
            Some(block) if !self.is_full(&block, monotonic_nanos) => block,
            _ => Block { id, began_at: monotonic_nanos, stored_bytes: 0, encoder: Encoder::new()? },
        };
        let data = block.encoder.encode(&frame)?;
        if block.id == id {
            self.check_fit(&frame.snapshot, data.len())?;
        } else {
            block.stored_bytes += data.len() as u64;
        }

        let transaction = connection.transaction()?;
        transaction.prepare_cached("INSERT INTO frames VALUES (?, ?, ?, ?, ?, ?, ?)")?.execute(
            (
                to_sql(id),
                to_sql(block.id),
                to_sql(unix_nanos),
                to_sql(monotonic_nanos),
                !frame.ended.is_empty(),
                checksum(unix_nanos, monotonic_nanos, &data),
                &data,
            ),
        )?;
        let last_number = self.list_workloads(&transaction, &frame, id)?.max(self.last_number);
        let sql = "UPDATE state SET
            last_frame = ?, last_number = ?, monotonic_nanos = ?, clock_offset = ?, boot_id = ?";
        transaction.prepare_cached(sql)?.execute((
            to_sql(id),
            to_sql(last_number),
            to_sql(monotonic_nanos),
            to_sql(self.clock_offset),
            &self.boot_id,
        ))?;
        transaction.commit()?;

        (self.last_frame, self.last_number, self.now) = (id, last_number, monotonic_nanos);
        self.previous = Some(frame.snapshot);
        self.block = Some(block);
        Ok(())
    }

    /// Gives a frame the file's numbers and clock, and an ending for each workload that went unseen.
    fn translate(
        &mut self,
        connection: &Connection,
        live: &Frame,
        lacks_endings: bool,
    ) -> Result<Frame> {
        // A clock can start anew without a new boot, as in another time namespace.
        if live.snapshot.monotonic_nanos + self.clock_offset < self.now {
            self.clock_offset = self.now;
        }
        let has_gap = lacks_endings || self.previous.is_none();
        let stored = if has_gap { live_workloads(connection)? } else { Vec::new() };
        let numbering =
            self.numbering.get_or_insert_with(|| Numbering::new(self.last_number, &stored, live));
        let mut frame = numbering.translate(live, self.clock_offset);
        if has_gap {
            // If the last block is damaged, readers say so, and these endings have no rows.
            let last = self.previous.clone().or_else(|| {
                last_snapshot(connection, self.catalogue.clone()).ok().flatten().map(Arc::new)
            });
            end_missing(
                &mut frame,
                &stored,
                &last.map(|last| last.tables.clone()).unwrap_or_default(),
            );
        }
        Ok(frame)
    }

    /// Retention deletes whole blocks, so a block must be small beside both of its limits.
    fn is_full(&self, block: &Block, now: u64) -> bool {
        let age = Duration::from_nanos(now - block.began_at);
        self.last_frame - block.id + 1 >= MAX_BLOCK_FRAMES
            || age >= MAX_BLOCK_TIME.min(self.retention.max_age / 4)
            || block.stored_bytes >= self.retention.max_bytes / 16
            || block.encoder.difference_bytes >= MAX_BLOCK_DIFFERENCE_BYTES
    }

    /// Retention can delete neither the open block nor the list of live workloads.
    fn check_fit(&self, snapshot: &Snapshot, frame_bytes: usize) -> Result<()> {
        let attributes = snapshot.workloads.iter().flat_map(|workload| &workload.attributes);
        let listed: usize = attributes.map(|(name, value)| name.len() + value.len() + 8).sum();
        let (needed, limit) = (3 * (frame_bytes + listed) as u64, self.retention.max_bytes);
        ensure!(
            needed <= limit,
            "{} workloads need a size limit of at least {} MiB",
            snapshot.workloads.len(),
            needed.div_ceil(1 << 20)
        );
        Ok(())
    }

    /// Brings the table `workloads` up to date, and returns the highest number that it wrote.
    fn list_workloads(&self, transaction: &Transaction, frame: &Frame, id: u64) -> Result<u64> {
        let mut statement = transaction.prepare_cached(
            "INSERT INTO workloads VALUES (?1, ?2, iif(?3, ?2, NULL), ?3, ?4)
             ON CONFLICT DO UPDATE SET
                 ended_nanos = excluded.ended_nanos, ended_frame = ?3, attributes = ?4
             WHERE ?3 OR attributes != ?4",
        )?;
        let mut highest = 0;
        let mut list = |workload: &Workload, ended_frame: Option<i64>| -> Result<()> {
            highest = highest.max(workload.id);
            let attributes = serde_json::to_string(&workload.attributes)?;
            let now = to_sql(frame.snapshot.unix_nanos);
            statement.execute((to_sql(workload.id), now, ended_frame, attributes))?;
            Ok(())
        };
        let before = self.previous.as_ref().map_or(&[][..], |previous| &previous.workloads);
        for workload in changed_workloads(before, &frame.snapshot.workloads) {
            list(&workload, None)?;
        }
        for workload in frame.ended.iter().flat_map(|ended| &ended.workloads) {
            list(workload, Some(to_sql(id)))?;
        }
        Ok(highest)
    }
}
