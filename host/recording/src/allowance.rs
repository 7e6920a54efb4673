//! The memory that replaying a recording may take. The file may come from anyone, and gzip can
//! compress a thousand bytes into one, so the allowance grows with the file's size.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use gaugelet_model::snapshot::{Cell, Ended, Table, Workload};

const BASE_ALLOWANCE: usize = 32 << 20;
/// Enough for thousands of idle cgroups, whose files are all alike and so compress best.
const PER_FILE_BYTE: usize = 192;
const MAX_ALLOWANCE: usize = 1 << 30;

/// The memory of a string's allocation and of its entry in a list, beyond its text.
const STRING_OVERHEAD: usize = 48;
/// The memory of a table with no rows, with its name.
const TABLE_OVERHEAD: usize = 512;
/// A replay holds the previous collection, the current one and the next.
const COPIES: usize = 3;

/// The allowance of one file. Clones share it, since it grows while a pipe is read.
#[derive(Clone)]
pub struct Allowance {
    file_bytes: Arc<AtomicUsize>,
}

impl Allowance {
    pub fn for_file_of(bytes: usize) -> Allowance {
        Allowance { file_bytes: Arc::new(AtomicUsize::new(bytes)) }
    }

    pub fn bytes(&self) -> usize {
        let for_size = self.file_bytes.load(Ordering::Relaxed).saturating_mul(PER_FILE_BYTE);
        for_size.saturating_add(BASE_ALLOWANCE).min(MAX_ALLOWANCE)
    }
}

/// A recording's compressed bytes, counted as they are read, since a pipe has no size.
pub struct Compressed {
    bytes: Box<dyn Read + Send>,
    read: usize,
    pub allowance: Allowance,
}

impl Compressed {
    pub fn new(bytes: impl Read + Send + 'static, size: usize) -> Compressed {
        Compressed { bytes: Box::new(bytes), read: 0, allowance: Allowance::for_file_of(size) }
    }
}

impl Read for Compressed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        self.read += count;
        self.allowance.file_bytes.fetch_max(self.read, Ordering::Relaxed);
        Ok(count)
    }
}

/// Estimates, piece by piece, the memory of a line of JSON and of what will be parsed from it.
#[derive(Default)]
pub struct LineCost {
    pub bytes: usize,
    /// The length so far of the JSON string that is being read, if any.
    string: Option<usize>,
    is_escaped: bool,
}

impl LineCost {
    pub fn add(&mut self, piece: &[u8]) {
        self.bytes += 2 * piece.len();
        for byte in piece {
            match (&mut self.string, byte) {
                (Some(_), _) if self.is_escaped => self.is_escaped = false,
                (Some(length), b'"') => {
                    self.bytes += if *length == 0 { 0 } else { STRING_OVERHEAD };
                    self.string = None;
                }
                (Some(length), _) => {
                    *length += 1;
                    self.is_escaped = *byte == b'\\';
                }
                (None, b'"') => self.string = Some(0),
                (None, b',' | b'[' | b'{') => self.bytes += size_of::<Cell>(),
                (None, _) => {}
            }
        }
    }
}

pub fn of_workload(workload: &Workload) -> usize {
    let attributes = workload.attributes.iter();
    let attributes = attributes.map(|(name, value)| name.len() + value.len() + 2 * STRING_OVERHEAD);
    COPIES * STRING_OVERHEAD + attributes.sum::<usize>()
}

/// Its few rows are outweighed by each table's own size, so that counts too.
pub fn of_ended(ended: &Ended) -> usize {
    let workloads = ended.workloads.iter().map(|workload| of_workload(workload));
    let tables = ended.tables.values().map(|table| TABLE_OVERHEAD + of_table(table));
    size_of::<Ended>() + workloads.chain(tables).sum::<usize>()
}

/// The memory of a table's rows and cells, without the text in them.
pub fn of_cells(table: &Table) -> usize {
    table.row_count() * (table.columns().len() + 1) * size_of::<Cell>() + table.keys().0.len()
}

pub fn of_table(table: &Table) -> usize {
    let names: usize = table.columns().iter().map(|name| name.len() + STRING_OVERHEAD).sum();
    let cells = (0..table.columns().len()).flat_map(|column| table.cells_of(Some(column)));
    let texts = cells.map(|(cell, _)| match cell {
        Some(Cell::Text(text)) => text.len() + STRING_OVERHEAD,
        _ => 0,
    });
    // The copies share their texts.
    COPIES * (names + of_cells(table)) + texts.sum::<usize>()
}
