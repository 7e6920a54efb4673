//! A table, as the steps that lead to its rows from those of the frame before.

use std::cell::OnceCell;
use std::collections::HashMap;

use gaugelet_model::snapshot::{Cell, MACHINE, Table, WorkloadId};

use super::bytes::{put_bytes, put_count, put_difference};
use super::template::SplitRow;
use super::{columns, step};

/// Encodes every table of one block.
#[derive(Default)]
pub struct TableEncoder {
    /// Each template that the block has had, and its number.
    templates: HashMap<Box<[u8]>, usize>,
    old: SplitRow,
    new: SplitRow,
}

impl TableEncoder {
    pub fn encode(&mut self, output: &mut Vec<u8>, before: Option<&Table>, table: &Table) {
        let mut names = Vec::new();
        table.columns().iter().for_each(|name| put_bytes(&mut names, name.as_bytes()));
        put_bytes(output, &names);

        let empty = Table::default();
        let before = before.filter(|before| before.columns() == table.columns()).unwrap_or(&empty);
        let mut old_rows = OldRows { table: before, next: 0, by_key: OnceCell::new() };
        let mut differences = Vec::new();
        let mut ranges = Vec::new();
        let mut last_inserted = MACHINE;
        // Unchanged rows need no steps if they are the last.
        let mut end = output.len();
        for (row, &workload) in table.workloads().iter().enumerate() {
            let (dropped, old) = old_rows.find(workload, table.key(row));
            if dropped > 0 {
                output.resize(output.len() + dropped, step::DROP);
                end = output.len();
            }
            if old.is_some_and(|old| is_unchanged(before, old, table, row)) {
                output.push(step::KEEP);
                continue;
            }
            self.new.fill(table, row);
            match old {
                Some(old) => self.old.fill(before, old),
                None => self.old.clear(),
            }
            if old.is_none() {
                output.push(step::INSERT);
                put_difference(output, workload, last_inserted);
                last_inserted = workload;
                self.put_template(output);
            } else if self.old.template == self.new.template {
                output.push(step::CHANGE);
            } else {
                output.push(step::REPLACE);
                self.put_template(output);
            }
            end = output.len();
            self.old.numbers.resize(self.new.numbers.len(), 0);
            let pairs = self.new.numbers.iter().zip(&self.old.numbers);
            let start = differences.len();
            differences.extend(pairs.map(|(new, old)| new.wrapping_sub(*old) as i64));
            ranges.push(start..differences.len());
        }
        match before.row_count() - old_rows.next {
            0 => output.truncate(end),
            dropped => output.resize(output.len() + dropped, step::DROP),
        }
        output.push(step::END);

        let mut numbers = Vec::new();
        columns::encode(&mut numbers, ranges.into_iter().map(|row| &differences[row]).collect());
        put_bytes(output, &numbers);
    }

    /// Writes the number of the new row's template, and the template itself the first time.
    fn put_template(&mut self, output: &mut Vec<u8>) {
        let template = self.new.template.as_slice();
        if let Some(number) = self.templates.get(template) {
            put_count(output, *number);
        } else {
            put_count(output, self.templates.len());
            put_bytes(output, template);
            self.templates.insert(template.into(), self.templates.len());
        }
    }
}

/// The rows of the frame before, which are used up in order.
struct OldRows<'a> {
    table: &'a Table,
    next: usize,
    by_key: OnceCell<HashMap<(WorkloadId, &'a str), usize>>,
}

impl<'a> OldRows<'a> {
    /// Returns how many rows are passed over, and the row with this workload and sub-key, if any.
    fn find(&mut self, workload: WorkloadId, key: &'a str) -> (usize, Option<usize>) {
        let (table, start) = (self.table, self.next);
        let workloads = table.workloads();
        self.next += workloads[start..].iter().take_while(|old| **old < workload).count();
        let found = if workloads.get(self.next) != Some(&workload) {
            None
        } else if table.key(self.next) == key {
            Some(self.next)
        } else {
            let by_key = self.by_key.get_or_init(|| {
                (0..table.row_count()).map(|row| ((workloads[row], table.key(row)), row)).collect()
            });
            by_key.get(&(workload, key)).copied().filter(|row| *row > self.next)
        };
        let dropped = found.unwrap_or(self.next) - start;
        self.next = found.map_or(self.next, |row| row + 1);
        (dropped, found)
    }
}

fn is_unchanged(before: &Table, old: usize, table: &Table, row: usize) -> bool {
    let is_same = |column| match (before.cell(old, column), table.cell(row, column)) {
        // As numbers, 0.0 and -0.0 would be equal.
        (Cell::Float(old), Cell::Float(new)) => old.to_bits() == new.to_bits(),
        (old, new) => old == new,
    };
    before.marks(old) == table.marks(row) && (0..table.columns().len()).all(is_same)
}
