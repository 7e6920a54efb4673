//! The memory that replaying a recording may take. The file may be anyone's, and gzip packs a
//! thousand to one, so the allowance follows the file's size.

use std::io::{self, Read};

use gaugelet_model::snapshot::{Cell, Table, Workload};

const BASE: usize = 32 << 20;
/// Above what thousands of idle cgroups need, whose files are all alike and so pack best.
const PER_FILE_BYTE: usize = 192;
const MAX: usize = 1 << 30;

/// A string's own allocation and its place in a list, beyond its text.
const STRING: usize = 48;
/// A replay holds the collection that was shown, the one that is, and the next.
const COPIES: usize = 3;

/// A recording's packed bytes, counted as they are read, since a pipe has no size.
pub struct Packed {
    bytes: Box<dyn Read + Send>,
    size: usize,
    read: usize,
}

impl Packed {
    pub fn new(bytes: impl Read + Send + 'static, size: usize) -> Packed {
        Packed { bytes: Box::new(bytes), size, read: 0 }
    }

    pub fn allowance(&self) -> usize {
        self.size.max(self.read).saturating_mul(PER_FILE_BYTE).saturating_add(BASE).min(MAX)
    }
}

impl Read for Packed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        self.read += count;
        Ok(count)
    }
}

/// Adds up, piece by piece, what a line of JSON will take: itself, and what is parsed from it.
#[derive(Default)]
pub struct LineCost {
    pub bytes: usize,
    /// The length so far of the string that is open.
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
                    self.bytes += if *length == 0 { 0 } else { STRING };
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
    let attributes = attributes.map(|(name, value)| name.len() + value.len() + 2 * STRING);
    COPIES * STRING + attributes.sum::<usize>()
}

/// Of a table's rows and cells, without the text in them.
pub fn of_cells(table: &Table) -> usize {
    table.row_count() * (table.columns().len() + 1) * size_of::<Cell>() + table.keys().0.len()
}

pub fn of_table(table: &Table) -> usize {
    let names: usize = table.columns().iter().map(|name| name.len() + STRING).sum();
    let cells = (0..table.columns().len()).flat_map(|column| table.cells_of(Some(column)));
    let texts = cells.map(|(cell, _)| match cell {
        Some(Cell::Text(text)) => text.len() + STRING,
        _ => 0,
    });
    // The copies share their texts.
    COPIES * (names + of_cells(table)) + texts.sum::<usize>()
}
