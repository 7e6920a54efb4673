//! Which readings the history keeps.

use std::sync::Arc;

use gaugelet_manifest::Grants;
use gaugelet_model::snapshot::{Catalogue, Demand, Snapshot, TableName, WorkloadId};
use gaugelet_recording::{every_key, everything, requested_tables, stored_key};

use super::views;
use crate::config::HistoryConfig;

/// Each key of these costs a driver call or a file of its own, so only those that are read anyway are kept.
const READ_BY_KEY: [&str; 5] =
    ["process:descriptors", "gpu:devices", "gpu:instances", "network:infiniband", "cgroup:subtree"];

pub struct Wanted {
    catalogue: Catalogue,
    grants: Grants,
    /// What the config asks for by name, or by granting it.
    configured: Arc<Demand>,
    views: Arc<Demand>,
}

impl Wanted {
    pub fn new(catalogue: Catalogue, config: &HistoryConfig) -> Wanted {
        let grants = config.grants();
        let open = everything(&catalogue, &Grants::default(), &[]);
        let mut configured = everything(&catalogue, &grants, &config.tables);
        configured
            .tables
            .retain(|table, _| config.tables.contains(table) || !open.tables.contains_key(table));
        let mut views = views::demand(&catalogue);
        if !config.processes {
            views.tables.remove(&TableName::Named("process:list"));
        }
        Wanted { catalogue, grants, configured: Arc::new(configured), views: Arc::new(views) }
    }

    /// All that is kept while the loaded plugins read `plugins`.
    pub fn beside(&self, plugins: Demand) -> Demand {
        let is_of_gpus =
            |table: &_| matches!(table, TableName::Named(name) if name.starts_with("gpu:"));
        let reads_gpus = plugins.tables.keys().chain(self.configured.tables.keys()).any(is_of_gpus);
        let readers = [Arc::new(plugins), self.views.clone(), self.configured.clone()];
        let mut all = Demand::of(&readers, &readers);
        // An open driver cannot be upgraded, so the views alone never keep it open.
        all.tables.retain(|table, _| reads_gpus || !is_of_gpus(table));
        all.attributes.clone_from(&self.configured.attributes);
        all.tables.retain(|table, keys| {
            match table {
                TableName::Cgroup { .. } => keys.clear(),
                TableName::File(file) => {
                    let kept = keys.iter().filter(|_| file.is_given_by(&self.grants.files));
                    *keys = kept.map(|key| stored_key(key).to_owned()).collect();
                    return !keys.is_empty();
                }
                TableName::Named(_) => {
                    keys.retain(|key| self.catalogue.allows(table, key, &self.grants));
                }
            }
            if !matches!(table, TableName::Named(name) if READ_BY_KEY.contains(name)) {
                keys.extend(every_key(&self.catalogue, table, &self.grants));
            }
            !keys.is_empty()
        });
        all
    }

    /// The configured tables that have rows only on request. Naming one is consent to its cost.
    pub fn on_request(&self) -> Vec<TableName> {
        requested_tables(&self.catalogue, &self.configured, |_| true)
    }
}

/// Each container's row of each of the `tables`, to be requested for the next snapshot.
pub fn container_rows(snapshot: &Snapshot, tables: &[TableName]) -> Vec<(TableName, WorkloadId)> {
    let containers =
        snapshot.workloads.iter().filter(|one| one.attribute("container.id").is_some());
    containers.flat_map(|one| tables.iter().map(|table| (table.clone(), one.id))).collect()
}

#[cfg(test)]
mod tests {
    use gaugelet_sources::catalogue;

    use super::*;

    #[test]
    fn what_plugins_read_is_kept_whole_unless_it_is_secret_or_costs_more_reads() {
        let name = |name| catalogue().parse(name).unwrap();
        let tables = [
            ("cgroup2:misc.current", "sev"),
            ("cgroup1.misc:misc.current", "sev"),
            ("machine:vmstat", "thp_fault_alloc"),
            ("gpu:devices", "temperature_celsius"),
            ("process:list", "command"),
            ("docker:logs", "tail"),
        ];
        let plugins = Demand {
            tables: tables.map(|(table, key)| (name(table), [key.to_owned()].into())).into(),
            fallbacks: [(name("cgroup1.misc:misc.current"), [name("cgroup2:misc.current")].into())]
                .into(),
            attributes: ["env.TOKEN".to_owned()].into(),
        };
        let kept = Wanted::new(catalogue(), &HistoryConfig::default()).beside(plugins);
        let keys = |table| Vec::from_iter(kept.tables[&name(table)].iter().map(String::as_str));
        assert_eq!(keys("cgroup2:misc.current"), ["#text"]);
        assert_eq!(kept.preferred_to(&name("cgroup1.misc:misc.current")).len(), 1);
        assert!(
            ["thp_fault_alloc", "oom_kill"].iter().all(|key| keys("machine:vmstat").contains(key))
        );
        assert!(keys("gpu:devices").contains(&"temperature_celsius"));
        assert!(!keys("gpu:devices").contains(&"pcie_tx_kb_per_second"));
        assert_eq!(keys("process:list"), ["name", "rss_bytes", "state"]);
        assert!(!kept.tables.contains_key(&name("docker:logs")) && kept.attributes.is_empty());
    }
}
