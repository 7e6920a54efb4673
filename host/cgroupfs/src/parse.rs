//! Parsing any cgroup file by its shape.
//!
//! ```text
//! single value   104857600                     key ""
//! list           max 100000   or   0-3,8       keys "#0", "#1", ..., "#count", "#item"
//! flat keyed     nr_periods 12                 key "nr_periods"
//! nested keyed   some avg10=0.00 total=7       key "total", in row "some"
//! per device     8:0 Read 4096                 key "Read", in row "8:0"
//! ```
//! The key decides whether a file is read as a list, because the text cannot: `max 100000` is a
//! list in `cpu.max`, and `max 0` is a key and its value in `pids.events`.
//! <https://docs.kernel.org/admin-guide/cgroup-v2.html#format>

use std::ops::RangeInclusive;

use gaugelet_model::snapshot::Cell;

/// v1 writes "no limit" as the largest multiple of the page size, which differs between machines.
const UNLIMITED_FROM: u64 = 1 << 62;
/// What the I/O files call a device that has no number, such as one path of a multipath NVMe disk.
const UNKNOWN_DEVICE: &str = "(unknown)";
/// More CPUs than any kernel supports. It stops a damaged range from filling memory.
const MAX_RANGE: u64 = 1 << 16;

enum ListKey {
    Nth(usize),
    Count,
    EachItem,
}

/// The columns wanted of one file, each with its position in the table.
pub struct Parser<'a> {
    file: &'a str,
    named: Vec<(&'a str, usize)>,
    list: Vec<(ListKey, usize)>,
    whole_text: Option<usize>,
    line_count: Option<usize>,
}

impl<'a> Parser<'a> {
    pub fn new(file: &'a str, columns: impl IntoIterator<Item = &'a String>) -> Parser<'a> {
        let mut parser = Parser {
            file,
            named: Vec::new(),
            list: Vec::new(),
            whole_text: None,
            line_count: None,
        };
        for (column, key) in columns.into_iter().enumerate() {
            match key.strip_prefix('#') {
                None => parser.named.push((key, column)),
                Some("text") => parser.whole_text = Some(column),
                Some("lines") => parser.line_count = Some(column),
                Some("count") => parser.list.push((ListKey::Count, column)),
                Some("item") => parser.list.push((ListKey::EachItem, column)),
                Some(index) => parser.list.extend(index.parse().map(|n| (ListKey::Nth(n), column))),
            }
        }
        // The rows of single items come after the row that the other keys share.
        parser.list.sort_by_key(|(key, _)| matches!(key, ListKey::EachItem));
        parser
    }

    /// Gives `found` the row key, column and cell of each value that is wanted. Returns the first
    /// malformed line; the lines around it are parsed all the same.
    pub fn parse<'t>(
        &self,
        text: &'t str,
        mut found: impl FnMut(&str, usize, Cell),
    ) -> Option<&'t str> {
        if let Some(column) = self.whole_text {
            found("", column, Cell::text(text.trim_end()));
        }
        if let Some(column) = self.line_count {
            found("", column, Cell::Unsigned(text.lines().count() as u64));
        }
        let mut malformed = None;
        if !self.named.is_empty() {
            malformed = self.parse_named(text, &mut found);
        }
        if !self.list.is_empty() && !self.parse_list(text, found) {
            malformed = malformed.or(text.lines().next());
        }
        malformed
    }

    /// Parses every shape but a list. Returns the first malformed line.
    fn parse_named<'t>(
        &self,
        text: &'t str,
        found: &mut impl FnMut(&str, usize, Cell),
    ) -> Option<&'t str> {
        let mut malformed = None;
        let mut has_single_value = false;
        let mut rest = text;
        while !rest.is_empty() {
            // A bare number is a single value only if it is the whole file.
            if let Some(PlainLine { key, number, after }) = plain_line(rest)
                && (!key.is_empty() || (rest.len() == text.len() && after.is_empty()))
            {
                if let Some(column) = self.column(key)
                    && !self.is_closing_sum(key)
                {
                    has_single_value |= key.is_empty();
                    found("", column, self.unless_unlimited(key, Cell::Unsigned(number)));
                }
                rest = after;
                continue;
            }
            let (line, after) = rest.split_once('\n').unwrap_or((rest, ""));
            rest = after;
            let line = line.trim_end_matches('\r');
            let is_only_line = || !text.trim().contains('\n');
            let mut are_values_valid = true;
            let has_known_shape = self.split_line(line, is_only_line, |row, key, token| {
                if let Some(column) = self.column(key) {
                    let cell = self.cell(key, token);
                    are_values_valid &= cell != Cell::Failed;
                    has_single_value |= key.is_empty();
                    found(row, column, cell);
                }
            });
            // The line's key is failed, not absent, so that no fallback is read instead.
            if !has_known_shape
                && let Some(key) = line.split_ascii_whitespace().next()
                && let Some(column) = self.column(key)
            {
                found("", column, Cell::Failed);
            }
            if !(has_known_shape && are_values_valid) {
                malformed = malformed.or(Some(line));
            }
        }
        // Only a file with a row for each device can rightly have no value at all.
        let is_per_device = self.file.starts_with("blkio.") || self.file.starts_with("io.");
        if !has_single_value
            && !is_per_device
            && let Some(column) = self.column("")
        {
            found("", column, Cell::Failed);
            malformed = malformed.or(Some(text.lines().next().unwrap_or_default()));
        }
        malformed
    }

    fn column(&self, key: &str) -> Option<usize> {
        // Most keys differ in length or in their last letter, which saves a call to compare them.
        let last_byte = key.bytes().next_back();
        let is_key = |name: &str| {
            name.len() == key.len()
                && name.bytes().next_back() == last_byte
                && (key.is_empty() || name == key)
        };
        self.named.iter().find(|(name, _)| is_key(name)).map(|(_, column)| *column)
    }

    /// Whether a line with this key is the sum over all devices.
    fn is_closing_sum(&self, key: &str) -> bool {
        key == "Total" && self.file.starts_with("blkio.")
    }

    /// Gives `value` each row key, key and token on a line. False if the line has no known shape.
    fn split_line(
        &self,
        line: &str,
        is_only_line: impl Fn() -> bool,
        mut value: impl FnMut(&str, &str, &str),
    ) -> bool {
        let mut tokens = line.split_ascii_whitespace();
        if line.contains('=') {
            // A device with no counters was once printed without its newline, so several devices
            // can share a line. Counters belong to the last one named.
            let mut row = None;
            for token in tokens {
                match (token.split_once('='), row) {
                    (None, _) => row = Some(token),
                    (Some(_), Some(UNKNOWN_DEVICE)) => {}
                    (Some((key, number)), Some(row)) => value(row, key, number),
                    // v1's memory.numa_stat names its rows like this: `total=44611 N0=32631`.
                    (Some((name, number)), None) => value(row.insert(name), "", number),
                }
            }
            return true;
        }
        let Some(first) = tokens.next() else { return true };
        if first == UNKNOWN_DEVICE {
            return true;
        }
        match (is_device(first), tokens.next(), tokens.next(), tokens.next()) {
            (true, Some(second), ..) if is_device(second) || second == UNKNOWN_DEVICE => {}
            (true, None, ..) => {}
            (true, Some(number), None, _) => value(first, "", number),
            (true, Some(key), Some(number), None) => value(first, key, number),
            (false, Some(_), None, _) if self.is_closing_sum(first) => {}
            (false, Some(number), None, _) => value("", first, number),
            (false, None, ..) if is_only_line() => value("", "", first),
            _ => return false,
        }
        true
    }

    /// False if an item is malformed.
    fn parse_list(&self, text: &str, mut found: impl FnMut(&str, usize, Cell)) -> bool {
        let mut items = Vec::new();
        for token in text.split([' ', '\n', '\t', '\r', ',']).filter(|token| !token.is_empty()) {
            match parse_range(token) {
                // Ranges are bounded together too, since a few bytes of each make a long list.
                Some(_) if items.len() as u64 >= MAX_RANGE => items.push(Cell::Failed),
                Some(range) => items.extend(range.map(Cell::Unsigned)),
                None => items.push(self.cell("", token)),
            }
        }
        let is_valid = !items.contains(&Cell::Failed);
        for &(ref key, column) in &self.list {
            match *key {
                ListKey::Count if is_valid => found("", column, Cell::Unsigned(items.len() as u64)),
                ListKey::Count => found("", column, Cell::Failed),
                ListKey::Nth(index) => {
                    found("", column, items.get(index).cloned().unwrap_or_default())
                }
                ListKey::EachItem => {
                    for (index, item) in items.iter().enumerate() {
                        found(itoa::Buffer::new().format(index), column, item.clone());
                    }
                }
            }
        }
        is_valid
    }

    fn cell(&self, key: &str, token: &str) -> Cell {
        match Cell::number(token) {
            Cell::Failed if token == "max" => Cell::Unlimited,
            cell => self.unless_unlimited(key, cell),
        }
    }

    fn unless_unlimited(&self, key: &str, cell: Cell) -> Cell {
        match cell {
            Cell::Signed(-1) if self.file.ends_with("_us") => Cell::Unlimited,
            Cell::Unsigned(UNLIMITED_FROM..) if self.is_limit(key) => Cell::Unlimited,
            cell => cell,
        }
    }

    fn is_limit(&self, key: &str) -> bool {
        key.ends_with("_limit")
            || ["limit_in_bytes", ".max", ".high", ".low", ".min"]
                .iter()
                .any(|end| self.file.ends_with(end))
    }
}

struct PlainLine<'t> {
    key: &'t str,
    number: u64,
    /// The text after the line.
    after: &'t str,
}

/// The fast path: parses the commonest lines, `KEY NUMBER` and `NUMBER`, in one pass over their bytes.
fn plain_line(text: &str) -> Option<PlainLine<'_>> {
    let bytes = text.as_bytes();
    let mut key_end = 0;
    let mut start = 0;
    if !bytes.first()?.is_ascii_digit() {
        key_end = bytes.iter().position(|byte| *byte < b'A' || *byte > b'z')?;
        if key_end == 0 || bytes[key_end] != b' ' {
            return None;
        }
        start = key_end + 1;
    }
    let mut number = 0u64;
    let mut end = start;
    while let Some(digit @ b'0'..=b'9') = bytes.get(end) {
        number = number.checked_mul(10)?.checked_add(u64::from(digit - b'0'))?;
        end += 1;
    }
    if end == start || bytes.get(end) != Some(&b'\n') {
        return None;
    }
    Some(PlainLine { key: &text[..key_end], number, after: &text[end + 1..] })
}

fn is_device(token: &str) -> bool {
    token.starts_with(|first: char| first.is_ascii_digit()) && token.contains(':')
}

fn parse_range(token: &str) -> Option<RangeInclusive<u64>> {
    let (first, last) = token.split_once('-')?;
    let first: u64 = first.parse().ok()?;
    let last: u64 = last.parse().ok()?;
    (last.checked_sub(first)? < MAX_RANGE).then_some(first..=last)
}

#[cfg(test)]
mod tests;
