//! What plugins have subscribed to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::TableName;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Demand {
    /// The column keys wanted of each table.
    pub tables: BTreeMap<TableName, BTreeSet<String>>,
    /// Tables that are wanted only for workloads that lack one of these others.
    pub fallbacks: BTreeMap<TableName, BTreeSet<TableName>>,
    /// Patterns for the sensitive attributes that are both wanted and granted.
    pub attributes: BTreeSet<String>,
}

impl Demand {
    /// The tables that stand in for a fallback. None do unless each is read in full.
    pub fn preferred_to(&self, table: &TableName) -> Vec<&TableName> {
        let is_full = |name| self.tables.contains_key(name) && !self.fallbacks.contains_key(name);
        self.fallbacks
            .get(table)
            .filter(|preferred| preferred.iter().all(is_full))
            .into_iter()
            .flatten()
            .collect()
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
        for name in all.tables.keys() {
            let users = loaded.iter().filter(|demand| demand.tables.contains_key(name));
            if let Some(preferred) =
                users.map(|demand| demand.fallbacks.get(name)).collect::<Option<Vec<_>>>()
            {
                all.fallbacks
                    .insert(name.clone(), preferred.into_iter().flatten().cloned().collect());
            }
        }
        all
    }
}
