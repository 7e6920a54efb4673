//! What plugins have subscribed to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::table_name::TableName;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Demand {
    /// The column keys wanted of each table.
    pub tables: BTreeMap<TableName, BTreeSet<String>>,
    /// Each of these tables is wanted only for the workloads that lack one of its preferred tables.
    pub fallbacks: BTreeMap<TableName, BTreeSet<TableName>>,
    /// Patterns for the sensitive attributes that are both wanted and granted.
    pub attributes: BTreeSet<String>,
}

impl Demand {
    /// The tables that are preferred to a fallback. There are none unless each is read for every workload.
    pub fn preferred_to(&self, table: &TableName) -> Vec<&TableName> {
        let is_read_in_full =
            |name| self.tables.contains_key(name) && !self.fallbacks.contains_key(name);
        match self.fallbacks.get(table) {
            Some(preferred) if preferred.iter().all(is_read_in_full) => preferred.iter().collect(),
            _ => Vec::new(),
        }
    }

    /// What to read for the plugins `taking_part`, out of those `loaded`.
    ///
    /// A table that is read gets every loaded plugin's columns. They cost little more, and any
    /// plugin may need this read later as an ended workload's last one.
    pub fn of(taking_part: &[Arc<Demand>], loaded: &[Arc<Demand>]) -> Demand {
        let mut all = Demand::default();
        for demand in loaded {
            for (name, keys) in &demand.tables {
                if taking_part.iter().any(|part| part.tables.contains_key(name)) {
                    all.tables.entry(name.clone()).or_default().extend(keys.iter().cloned());
                }
            }
            all.attributes.extend(demand.attributes.iter().cloned());
        }
        // A table is a fallback only if every plugin that reads it says so.
        for name in all.tables.keys() {
            let readers = loaded.iter().filter(|demand| demand.tables.contains_key(name));
            if readers.clone().all(|demand| demand.fallbacks.contains_key(name)) {
                let preferred = readers.flat_map(|demand| &demand.fallbacks[name]);
                all.fallbacks.insert(name.clone(), preferred.cloned().collect());
            }
        }
        all
    }
}
