//! The memory that replaying a recording may take. The file may come from anyone, and gzip can
//! compress a thousand bytes into one, so the allowance grows with the file's size.

use std::io::{self, Read};

use gaugelet_model::snapshot::{Cell, Table, Workload};

const BASE_ALLOWANCE: usize = 32 << 20;
/// Enough for thousands of idle cgroups, whose files are all alike and so compress best.
const PER_FILE_BYTE: usize = 192;
const MAX_ALLOWANCE: usize = 1 << 30;

/// The memory of a string's allocation and of its entry in a list, beyond its text.
const STRING_OVERHEAD: usize = 48;
/// A replay holds the previous collection, the current one and the next.
const COPIES: usize = 3;

/// A recording's compressed bytes, counted as they are read, since a pipe has no size.
pub struct Compressed {
    bytes: Box<dyn Read + Send>,
    size: usize,
    read: usize,
}

impl Compressed {
    pub fn new(bytes: impl Read + Send + 'static, size: usize) -> Compressed {
        Compressed { bytes: Box::new(bytes), size, read: 0 }
    }

    pub fn allowance(&self) -> usize {
        self.size
            .max(self.read)
            .saturating_mul(PER_FILE_BYTE)
            .saturating_add(BASE_ALLOWANCE)
            .min(MAX_ALLOWANCE)
    }
}

impl Read for Compressed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        self.read += count;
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
