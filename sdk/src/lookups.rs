//! What a plugin looks for and never finds, for `gaugelet plugin check` to explain an empty result.

use std::cell::RefCell;
use std::collections::BTreeMap;

use crate::host::metrics::emit_line;

const MAX_LOOKUPS: usize = 256;

/// Whether each was ever found, by the line that the WIT gives for it.
#[derive(Default)]
pub(crate) struct Lookups(RefCell<BTreeMap<String, bool>>);

impl Lookups {
    #[cold]
    pub fn note(&self, fields: &[&str], is_found: bool) {
        let mut all = self.0.borrow_mut();
        let line = fields.join("\t");
        if all.len() < MAX_LOOKUPS || all.contains_key(&line) {
            *all.entry(line).or_default() |= is_found;
        }
    }

    pub fn report(&self) {
        for (line, _) in self.0.borrow().iter().filter(|(_, is_found)| !**is_found) {
            emit_line("check", line);
        }
    }
}
