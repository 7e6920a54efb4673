//! A table's column as it crosses to a plugin: a list of values, and a status byte for each.

use gaugelet_model::snapshot::{Cell, Table};

// The status byte, as `wit/plugin.wit` defines it.
const ABSENT: u8 = 0;
const PRESENT: u8 = 1;
const UNLIMITED: u8 = 2;
const FAILED: u8 = 3;
const STALE: u8 = 0x10;
const SHARED: u8 = 0x20;
const FINAL: u8 = 0x40;

/// Converts each cell of `column`, or gives absent cells if there is no such column. A cell that
/// `convert` cannot express has failed.
pub fn encode<T: Default>(
    table: &Table,
    column: Option<usize>,
    convert: impl Fn(&Cell) -> Option<T>,
) -> (Vec<T>, Vec<u8>) {
    let cells = table.cells_of(column).map(|(cell, marks)| {
        let (value, state) = match cell {
            None | Some(Cell::Absent) => (T::default(), ABSENT),
            Some(Cell::Unlimited) => (T::default(), UNLIMITED),
            Some(cell) => convert(cell).map_or((T::default(), FAILED), |value| (value, PRESENT)),
        };
        let stale = if marks.stale { STALE } else { 0 };
        let shared = if marks.shared { SHARED } else { 0 };
        let is_final = if marks.is_final { FINAL } else { 0 };
        (value, state | stale | shared | is_final)
    });
    cells.unzip()
}

pub fn to_u64(cell: &Cell) -> Option<u64> {
    match *cell {
        Cell::Unsigned(value) => Some(value),
        _ => None,
    }
}

pub fn to_s64(cell: &Cell) -> Option<i64> {
    match *cell {
        Cell::Unsigned(value) => value.try_into().ok(),
        Cell::Signed(value) => Some(value),
        _ => None,
    }
}

pub fn to_f64(cell: &Cell) -> Option<f64> {
    match *cell {
        Cell::Unsigned(value) => Some(value as f64),
        Cell::Signed(value) => Some(value as f64),
        Cell::Float(value) => Some(value),
        _ => None,
    }
}

pub fn to_text(cell: &Cell) -> Option<String> {
    match cell {
        Cell::Unsigned(value) => Some(value.to_string()),
        Cell::Signed(value) => Some(value.to_string()),
        Cell::Float(value) => Some(value.to_string()),
        Cell::Text(text) => Some(text.to_string()),
        _ => None,
    }
}
