//! How far one plugin has read in each container's log.
//!
//! In a snapshot, a row of `docker:logs` describes a whole log: `lines` has its latest lines,
//! `missed_lines` counts all before them, and `gaps` is a total. A plugin gets the same keys, less
//! what it has had already. So one read serves plugins of any cadence, and a replay does as well.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use gaugelet_model::snapshot::{Cell, Ended, Table, TableName};

pub const LOGS: TableName = TableName::Named("docker:logs");
pub const LINES: &str = "lines";
/// The keys that a cursor needs. `log_id` stays the same when a container restarts.
pub const KEYS: [&str; 4] = ["log_id", LINES, "missed_lines", "gaps"];

/// Far longer than the source keeps the log of a stopped container, which may start again.
const POSITION_LIFETIME: Duration = Duration::from_secs(3600);
/// The lines themselves may be why a plugin fails, so it misses them after this many tries.
const MAX_TRIES: u32 = 5;

#[derive(Clone, Default)]
pub struct LogCursor {
    /// By `log_id`.
    positions: HashMap<u64, Position>,
    /// How many collections in a row have failed.
    failures: u32,
}

#[derive(Clone, Copy, Default)]
struct Position {
    lines: u64,
    gaps: u64,
    seen_at: Duration,
}

impl LogCursor {
    /// Returns the table as the plugin sees it at the monotonic time `now`, and moves past it.
    pub fn advance(&mut self, table: &Table, now: Duration) -> Table {
        let skips_lines = std::mem::take(&mut self.failures) == MAX_TRIES;
        let unseen = rewrite(table, |log| {
            let position = self.positions.entry(log.id).or_default();
            let end = log.missed_lines + count_lines(&log.lines);
            let first = if skips_lines { end } else { position.lines.clamp(log.missed_lines, end) };
            let unseen = Log {
                id: log.id,
                lines: skip_lines(&log.lines, first - log.missed_lines),
                missed_lines: first.saturating_sub(position.lines),
                gaps: log.gaps.saturating_sub(position.gaps),
            };
            // A restarted container has two rows of one log, and the ended one is behind.
            *position = Position {
                lines: position.lines.max(end),
                gaps: position.gaps.max(log.gaps),
                seen_at: now,
            };
            unseen
        });
        self.positions.retain(|_, position| now < position.seen_at + POSITION_LIFETIME);
        unseen
    }

    pub fn count_failure(&mut self) {
        self.failures = (self.failures + 1) % (MAX_TRIES + 1);
    }
}

/// The same endings, with their log lines counted as missed. `None` if they have no lines.
pub fn without_log_lines(ended: &Ended) -> Option<Ended> {
    let mut had_lines = false;
    let table = rewrite(ended.tables.get(&LOGS)?, |log| {
        had_lines |= !log.lines.is_empty();
        let missed_lines = log.missed_lines + count_lines(&log.lines);
        Log { lines: Arc::default(), missed_lines, ..log }
    });
    had_lines.then(|| {
        let mut tables = ended.tables.clone();
        tables.insert(LOGS, Arc::new(table));
        Ended { unix_nanos: ended.unix_nanos, workloads: ended.workloads.clone(), tables }
    })
}

/// One row's cells of [`KEYS`].
struct Log {
    id: u64,
    lines: Arc<String>,
    missed_lines: u64,
    gaps: u64,
}

impl Log {
    fn of(cells: [&Cell; 4]) -> Option<Log> {
        use Cell::{Text, Unsigned};
        let [&Unsigned(id), Text(lines), &Unsigned(missed_lines), &Unsigned(gaps)] = cells else {
            return None;
        };
        // A recording may hold any number.
        missed_lines.checked_add(lines.len() as u64)?;
        Some(Log { id, lines: lines.clone(), missed_lines, gaps })
    }

    fn into_cells(self) -> [Cell; 4] {
        use Cell::{Text, Unsigned};
        [Unsigned(self.id), Text(self.lines), Unsigned(self.missed_lines), Unsigned(self.gaps)]
    }
}

/// A copy of the table, in which `change` has replaced each row's log.
fn rewrite(table: &Table, mut change: impl FnMut(Log) -> Log) -> Table {
    let [Some(id), Some(lines), Some(missed), Some(gaps)] = KEYS.map(|key| table.column(key))
    else {
        return table.clone();
    };
    let columns = [id, lines, missed, gaps];
    let mut copy = table.rows_of(|_| false);
    for (row, workload) in table.workloads().iter().enumerate() {
        let cells = copy.push_row(*workload, table.key(row), table.marks(row));
        for (column, cell) in cells.iter_mut().enumerate() {
            cell.clone_from(table.cell(row, column));
        }
        if let Some(log) = Log::of(columns.map(|column| table.cell(row, column))) {
            for (column, cell) in columns.into_iter().zip(change(log).into_cells()) {
                cells[column] = cell;
            }
        }
    }
    copy
}

fn count_lines(text: &str) -> u64 {
    text.bytes().filter(|byte| *byte == b'\n').count() as u64
}

fn skip_lines(text: &Arc<String>, count: u64) -> Arc<String> {
    if count == 0 {
        return text.clone();
    }
    let skipped: usize = text.split_inclusive('\n').take(count as usize).map(str::len).sum();
    Arc::new(text[skipped..].to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    type Row<'a> = (&'a str, u64, u64);

    /// One log, in a row for each of several workloads.
    fn table(rows: &[Row]) -> Table {
        let mut table = Table::new(&KEYS.map(str::to_owned).into());
        for (workload, &(lines, missed_lines, gaps)) in (1..).zip(rows) {
            let log = Log { id: 7, lines: Arc::new(lines.to_owned()), missed_lines, gaps };
            table.push_named(workload, "", KEYS.into_iter().zip(log.into_cells()));
        }
        table
    }

    #[track_caller]
    fn assert_rows(actual: &Table, expected: &[Row]) {
        let cells = |table: &Table| -> Vec<Cell> {
            let all = (0..KEYS.len()).flat_map(|column| table.cells_of(Some(column)));
            all.filter_map(|(cell, _)| cell.cloned()).collect()
        };
        assert_eq!(cells(actual), cells(&table(expected)));
    }

    #[test]
    fn each_line_and_each_loss_is_told_once() {
        let mut cursor = LogCursor::default();
        let steps: [(&[Row], &[Row]); 5] = [
            (&[("1\n2\n", 0, 0)], &[("1\n2\n", 0, 0)]),
            (&[("1\n2\n", 0, 0)], &[("", 0, 0)]),
            (&[("2\n3\n", 1, 1)], &[("3\n", 0, 1)]),
            (&[("7\n", 6, 1)], &[("7\n", 3, 0)]),
            (&[("7\n8\n", 6, 1), ("7\n8\n9\n", 6, 1)], &[("8\n", 0, 0), ("9\n", 0, 0)]),
        ];
        for (read, seen) in steps {
            assert_rows(&cursor.advance(&table(read), Duration::ZERO), seen);
        }
    }

    #[test]
    fn lines_on_which_a_plugin_keeps_failing_are_missed() {
        let mut cursor = LogCursor::default();
        let read = table(&[("1\n2\n", 0, 0)]);
        for _ in 0..MAX_TRIES {
            assert_rows(&cursor.clone().advance(&read, Duration::ZERO), &[("1\n2\n", 0, 0)]);
            cursor.count_failure();
        }
        assert_rows(&cursor.advance(&read, Duration::ZERO), &[("", 2, 0)]);
    }

    #[test]
    fn lines_that_are_taken_from_an_ending_are_counted_as_missed() {
        let tables = [(LOGS, Arc::new(table(&[("4\n5\n", 3, 1)])))].into();
        let ended = without_log_lines(&Ended { unix_nanos: 0, workloads: vec![], tables }).unwrap();
        assert_rows(&ended.tables[&LOGS], &[("", 5, 1)]);
        assert!(without_log_lines(&ended).is_none());
    }
}
