//! The rows of a table of files. Only a file's text, link and time are stored, and the other keys
//! are parsed from those, so a replay has every key that the machine had.

use std::collections::BTreeSet;

use gaugelet_manifest::shapes::{EACH_VALUE, FileText, Found, hexadecimal, row_of_value};
use gaugelet_model::snapshot::{Cell, FileTable, Marks, Table, WorkloadId};

const TEXT: &str = "#text";
const LINK: &str = "#link";
const MODIFIED: &str = "#modified";
pub const STORED_KEYS: [&str; 3] = [TEXT, LINK, MODIFIED];

/// The most rows that `#value` gives in one table.
const MAX_VALUE_ROWS: usize = 200_000;

/// What was read of one file.
#[derive(Clone, Default)]
pub struct Contents {
    pub text: Cell,
    pub link: Cell,
    /// In Unix seconds.
    pub modified: Cell,
}

/// Which parts of [`Contents`] a table's columns need.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub text: bool,
    pub link: bool,
    pub modified: bool,
}

/// The stored key that `key` is parsed from.
pub fn stored_key(key: &str) -> &'static str {
    STORED_KEYS.into_iter().find(|stored| *stored == key).unwrap_or(TEXT)
}

impl Wanted {
    pub fn by(columns: &BTreeSet<String>) -> Wanted {
        let needs = |stored| columns.iter().any(|key| stored_key(key) == stored);
        Wanted { text: needs(TEXT), link: needs(LINK), modified: needs(MODIFIED) }
    }
}

impl Contents {
    pub fn failed() -> Contents {
        Contents { text: Cell::Failed, link: Cell::Failed, modified: Cell::Failed }
    }

    /// Drops an editor's byte order mark, and the padding that some kernel files end with.
    pub fn of_text(text: &str) -> Contents {
        let is_padding = |last: char| last.is_ascii_whitespace() || last == '\0';
        let text = text.trim_start_matches('\u{feff}').trim_end_matches(is_padding);
        Contents { text: Cell::text(text), ..Contents::default() }
    }

    /// `None` for a row that `#value` made.
    pub fn of_row(table: &Table, row: usize) -> Option<Contents> {
        let cell = |key| table.column(key).map_or(Cell::Absent, |at| table.cell(row, at).clone());
        let is_value = matches!(cell(TEXT), Cell::Absent) && cell(EACH_VALUE) != Cell::Absent;
        (!is_value).then(|| Contents {
            text: cell(TEXT),
            link: cell(LINK),
            modified: cell(MODIFIED),
        })
    }
}

/// Builds a table from files, which must come in workload order.
pub struct FileRows<'a> {
    name: String,
    columns: &'a BTreeSet<String>,
    table: Table,
}

impl<'a> FileRows<'a> {
    pub fn new(file: &FileTable, columns: &'a BTreeSet<String>) -> FileRows<'a> {
        FileRows { name: file.to_string(), columns, table: Table::new(columns) }
    }

    pub fn push(&mut self, workload: WorkloadId, key: &str, marks: Marks, contents: &Contents) {
        let text = match &contents.text {
            Cell::Text(text) => Some(FileText::new(&self.name, text)),
            _ => None,
        };
        let cells = self.table.push_row(workload, key, marks);
        for (cell, column) in cells.iter_mut().zip(self.columns) {
            *cell = match (column.as_str(), &text) {
                (LINK, _) => contents.link.clone(),
                (MODIFIED, _) => contents.modified.clone(),
                (TEXT, _) | (_, None) => contents.text.clone(),
                (column, Some(text)) => text.get(column).map_or(Cell::Absent, cell_of),
            };
        }
        let Some((text, column)) = text.zip(self.table.column(EACH_VALUE)) else { return };
        let values = text.values();
        if self.table.row_count() + values.len() > MAX_VALUE_ROWS {
            return self.table.set(workload, key, marks, column, Cell::Failed);
        }
        for (name, word) in values {
            let cells = self.table.push_row(workload, &row_of_value(key, &name), marks);
            cells[column] = cell_of(Found::Word(word));
        }
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    pub fn finish(self) -> Table {
        self.table
    }
}

fn cell_of(found: Found<'_>) -> Cell {
    match found {
        Found::Text(text) => Cell::text(text),
        Found::Count(count) => Cell::Unsigned(count as u64),
        Found::Word("unlimited") => Cell::Unlimited,
        Found::Word(word) => match Cell::number(word) {
            Cell::Failed => hexadecimal(word).map_or_else(|| Cell::text(word), Cell::Unsigned),
            number => number,
        },
    }
}
