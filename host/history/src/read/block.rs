//! Decoding a block, as far as one of its frames.

use std::sync::Arc;

use anyhow::{Result, ensure};
use gaugelet_model::snapshot::{Catalogue, Snapshot};
use rusqlite::{Connection, OptionalExtension};

use crate::codec::{Decoder, Selection};
use crate::schema::{checksum, to_sql, unsigned};

/// A longer frame would exceed the decoder's allowance anyway.
const MAX_FRAME_BYTES: i64 = 256 << 20;

pub struct Block {
    pub id: u64,
    pub decoder: Decoder,
    next_frame: u64,
}

impl Block {
    pub fn new(id: u64, selection: Arc<Selection>) -> Result<Block> {
        Ok(Block { id, decoder: Decoder::new(selection)?, next_frame: id })
    }

    /// Returns false if the block has been deleted in the meantime.
    pub fn advance_to(&mut self, connection: &Connection, frame: u64) -> Result<bool> {
        ensure!(self.next_frame <= frame, "a frame is in the wrong block");
        let mut statement = connection.prepare_cached(
            "SELECT unix_nanos, monotonic_nanos, checksum, data FROM frames
             WHERE id = ?1 AND block = ?2 AND length(data) <= ?3",
        )?;
        while self.next_frame <= frame {
            let keys = (to_sql(self.next_frame), to_sql(self.id), MAX_FRAME_BYTES);
            let row = statement.query_row(keys, |row| {
                let data: Vec<u8> = row.get(3)?;
                Ok((unsigned(row, 0)?, unsigned(row, 1)?, unsigned(row, 2)?, data))
            });
            let Some((unix_nanos, monotonic_nanos, stored, data)) = row.optional()? else {
                return Ok(false);
            };
            let expected = checksum(unix_nanos, monotonic_nanos, &data);
            ensure!(stored == u64::from(expected), "a frame has the wrong checksum");
            self.decoder.advance(unix_nanos, monotonic_nanos, &data)?;
            self.next_frame += 1;
        }
        Ok(true)
    }
}

pub fn last_snapshot(connection: &Connection, catalogue: Catalogue) -> Result<Option<Snapshot>> {
    let sql = "SELECT id, block FROM frames ORDER BY id DESC LIMIT 1";
    let last = connection.query_row(sql, [], |row| Ok((unsigned(row, 0)?, unsigned(row, 1)?)));
    let Some((frame, block)) = last.optional()? else { return Ok(None) };
    let mut block = Block::new(block, Arc::new(Selection { catalogue, ..Selection::default() }))?;
    block.advance_to(connection, frame)?.then(|| block.decoder.snapshot()).transpose()
}
