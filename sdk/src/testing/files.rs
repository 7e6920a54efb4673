//! Made-up files, which are parsed as the host parses them.

use gaugelet_manifest::shapes::{EACH_VALUE, FileText, Found, hexadecimal, row_of_value};

use super::machine::{Given, MadeUp};

impl MadeUp {
    /// Gives it a file in a table such as `file:/proc/loadavg` or `pid:status`. `row` is what the
    /// table's pattern matched, or the pid, and is empty for a single file.
    pub fn file(&mut self, table: &str, row: &str, text: &str) -> &mut MadeUp {
        let text = text.trim_start_matches('\u{feff}').trim_end();
        self.files.entry(table.to_owned()).or_default().insert(row.to_owned(), text.to_owned());
        // The rows that were parsed from its earlier text go.
        if let Some(rows) = self.tables.get_mut(table) {
            let start = row_of_value(row, "");
            rows.retain(|key, cells| !(key.starts_with(&start) && cells.contains_key(EACH_VALUE)));
        }
        self
    }

    /// Sets one key in the rows of all its files in a table.
    pub(super) fn parse_files(&mut self, table: &str, key: &str) {
        for (row, text) in self.files.get(table).cloned().unwrap_or_default() {
            let text = FileText::new(table, &text);
            self.set_in_row(table, &row, "#text", text.get("#text").map_or(Given::Absent, given));
            if key == EACH_VALUE {
                for (name, word) in text.values() {
                    self.set_in_row(
                        table,
                        &row_of_value(&row, &name),
                        key,
                        given(Found::Word(word)),
                    );
                }
            } else if key != "#link" && key != "#modified" {
                self.set_in_row(table, &row, key, text.get(key).map_or(Given::Absent, given));
            }
        }
    }
}

fn given(found: Found<'_>) -> Given {
    match found {
        Found::Count(count) => count.into(),
        Found::Text(text) => text.into(),
        Found::Word("unlimited") => Given::Unlimited,
        Found::Word(word) => hexadecimal(word).map_or_else(|| word.into(), Given::from),
    }
}
