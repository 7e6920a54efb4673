//! Where the reading of a log has got to, and which of its last entries are new.
//!
//! An engine has no cursor. Its `since` reads the whole file, and times are neither unique nor in
//! order. So each fetch overlaps the one before, and only that overlap proves that nothing is lost.

use jiff::Timestamp;

use crate::runtimes::docker::{Entry, Window};

pub struct Position {
    /// Entries up to this time are old. It counts only where there is no `last` to be found.
    floor: Timestamp,
    last: Option<Run>,
}

/// Entries in a row that have one time.
#[derive(Clone, Copy)]
struct Run {
    /// The time of the entry before them.
    after: Option<Timestamp>,
    time: Timestamp,
    count: usize,
}

impl Position {
    pub fn at(floor: Timestamp) -> Position {
        Position { floor, last: None }
    }

    /// The index of the window's first new entry, if the window reaches back to this position.
    pub fn find(&self, window: &Window) -> Option<usize> {
        let Some(last) = self.last else {
            let first_new = self.first_after_floor(window);
            return (first_new > 0 || window.is_whole()).then_some(first_new);
        };
        let mut start = 0;
        for run in runs(window) {
            // A window may begin in the middle of a run.
            let is_complete = start > 0 || window.is_whole();
            if is_complete && (run.after, run.time) == (last.after, last.time) {
                return (run.count >= last.count).then_some(start + last.count);
            }
            start += run.count;
        }
        None
    }

    /// The index of the window's first new entry, by the overlap or else by time alone.
    pub fn first_new(&self, window: &Window) -> usize {
        self.find(window).unwrap_or_else(|| self.first_after_floor(window))
    }

    fn first_after_floor(&self, window: &Window) -> usize {
        window.entries.iter().rposition(|entry| entry.time <= self.floor).map_or(0, |old| old + 1)
    }

    /// Whether `entry` is known to be new.
    pub fn is_before(&self, entry: &Entry) -> bool {
        self.floor < entry.time
    }

    pub fn move_past(&mut self, window: &Window) {
        self.last = runs(window).pop();
        self.floor = self.last.map_or(self.floor, |last| last.time.max(self.floor));
    }
}

fn runs(window: &Window) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for Entry { time, .. } in &window.entries {
        match runs.last_mut() {
            Some(run) if run.time == *time => run.count += 1,
            last => {
                let after = last.map(|run| run.time);
                runs.push(Run { after, time: *time, count: 1 });
            }
        }
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The last `size` entries of a log with these times.
    fn window(size: usize, seconds: &[i64]) -> Window {
        let mut window = Window::new(size, 0);
        for second in seconds {
            let time = Timestamp::from_second(*second).unwrap();
            window.push(Entry { time, is_stderr: false, text: None, ends_line: true });
        }
        window
    }

    #[test]
    fn the_first_new_entry_is_found_only_where_the_windows_overlap() {
        type Times = &'static [i64];
        let cases: [(Times, usize, Times, Option<usize>); 8] = [
            (&[], 9, &[1, 2], Some(0)),
            (&[], 2, &[1, 2, 3], None),
            (&[1, 2], 9, &[1, 2], Some(2)),
            // Equal times, and a window that cannot tell how many of them are old.
            (&[1, 2, 2], 9, &[1, 2, 2, 2, 3], Some(3)),
            (&[1, 2, 2], 3, &[1, 2, 2, 2, 3], None),
            // A clock that stepped back, and a long line whose parts have another between them.
            (&[4, 5], 9, &[4, 5, 1, 2], Some(2)),
            (&[1, 2, 1], 9, &[1, 2, 1, 1, 3], Some(3)),
            // A rotation.
            (&[1, 2], 9, &[5, 6], None),
        ];
        for (before, size, now, expected) in cases {
            let mut position = Position::at(Timestamp::UNIX_EPOCH);
            position.move_past(&window(9, before));
            assert_eq!(position.find(&window(size, now)), expected, "{before:?}, then {now:?}");
        }
    }
}
