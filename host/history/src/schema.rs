//! The file's tables. SQLite keeps their comments, so `.schema` shows them.

use gaugelet_database::Format;

use crate::reports;

pub const FILE_NAME: &str = "history.sqlite";

pub const FORMAT: Format = Format {
    name: "history",
    application_id: *b"GlHi",
    version: 1,
    schema: &[TABLES, reports::SCHEMA, COUNT_REPORT_BYTES],
};

const TABLES: &str = "
CREATE TABLE frames (
    id INTEGER PRIMARY KEY,            -- rises by one with each frame
    block INTEGER NOT NULL,            -- the id of the first frame of this frame's block
    unix_nanos INTEGER NOT NULL,
    monotonic_nanos INTEGER NOT NULL,  -- never falls, across reboots too
    has_endings INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    data BLOB NOT NULL                 -- this frame's part of the block's zstd stream
);
CREATE INDEX frames_by_time ON frames (unix_nanos);

CREATE TABLE workloads (
    number INTEGER PRIMARY KEY,
    first_seen_nanos INTEGER NOT NULL, -- the Unix time of the first frame that has it
    ended_nanos INTEGER,               -- that of the frame with its ending
    ended_frame INTEGER,
    attributes TEXT NOT NULL           -- the latest, as a JSON list of pairs
);
CREATE INDEX workloads_by_ending ON workloads (ended_frame);

CREATE TABLE state (
    last_frame INTEGER NOT NULL,
    last_number INTEGER NOT NULL,      -- the highest that any workload has had
    monotonic_nanos INTEGER NOT NULL,  -- of the last frame
    boot_id TEXT NOT NULL,
    clock_offset INTEGER NOT NULL,     -- what is added to that boot's monotonic clock
    report_bytes INTEGER NOT NULL
);
INSERT INTO state VALUES (0, 0, 0, '', 0, 0);";

/// Triggers keep the total right even if a site deletes reports itself.
const COUNT_REPORT_BYTES: &str = "
CREATE TRIGGER report_added AFTER INSERT ON reports BEGIN
    UPDATE state SET report_bytes = report_bytes + length(CAST(new.report AS BLOB));
END;
CREATE TRIGGER report_changed AFTER UPDATE OF report ON reports BEGIN
    UPDATE state SET report_bytes =
        report_bytes + length(CAST(new.report AS BLOB)) - length(CAST(old.report AS BLOB));
END;
CREATE TRIGGER report_deleted AFTER DELETE ON reports BEGIN
    UPDATE state SET report_bytes = report_bytes - length(CAST(old.report AS BLOB));
END;";

/// SQLite's integers are signed. No time or number that is stored reaches 2^63, but a query's may.
pub fn to_sql(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

/// Reads a column that cannot be negative.
pub fn unsigned(row: &rusqlite::Row, column: usize) -> rusqlite::Result<u64> {
    let value: i64 = row.get(column)?;
    value.try_into().map_err(|_| rusqlite::Error::IntegralValueOutOfRange(column, value))
}

/// The CRC-32 of a frame's two times, little-endian, and its data.
pub fn checksum(unix_nanos: u64, monotonic_nanos: u64, data: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&unix_nanos.to_le_bytes());
    hasher.update(&monotonic_nanos.to_le_bytes());
    hasher.update(data);
    hasher.finalize()
}
