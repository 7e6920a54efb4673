//! Telling the user what a plugin reads and the history lacks. It would look like a machine without it.

use std::collections::BTreeSet;

use anyhow::Result;
use gaugelet_history::{History, Query, Search};
use gaugelet_manifest::Grants;
use gaugelet_model::snapshot::{Demand, TableName, Tables};
use gaugelet_recording::{every_key, lacking_grant, stored_key, stored_table};
use gaugelet_sources::catalogue;
use gaugelet_util::text::matches;
use gaugelet_util::time::TimeRange;

/// What a stretch of the history holds.
#[derive(Clone)]
pub struct Contents {
    /// The tables of the first collection, and of the last.
    first: Tables,
    last: Tables,
    /// The names of the attributes of its newest workloads.
    attributes: BTreeSet<String>,
}

impl Contents {
    pub fn of(history: &History, range: TimeRange, first: Tables) -> Result<Contents> {
        let no_rows = Query { workloads: Some(BTreeSet::new()), ..Query::default() };
        let last = history.frame_at(range.to.unwrap_or(u64::MAX), no_rows)?;
        let search = Search { from: range.from, to: range.to, ..Search::default() };
        let workloads = history.workloads(&search)?;
        let attributes = workloads.iter().flat_map(|stored| &stored.workload.attributes);
        Ok(Contents {
            first,
            last: last.map(|frame| frame.snapshot.tables.clone()).unwrap_or_default(),
            attributes: attributes.map(|(name, _)| name.clone()).collect(),
        })
    }

    /// Sentences about a plugin that subscribes to `demand`, and is granted these `labels`.
    pub fn gaps(&self, demand: &Demand, labels: &[String]) -> Vec<String> {
        let catalogue = catalogue();
        let mut secrets = self.lacking_secrets(demand, labels);
        let [mut lacking, mut unlisted, mut late] = [const { BTreeSet::new() }; 3];
        for (table, keys) in &demand.tables {
            let is_kept_with = |grants: Grants, key| {
                matches!(table, TableName::Cgroup { .. })
                    || every_key(&catalogue, table, &grants).contains(key)
            };
            for key in keys {
                let key = if let TableName::File(_) = table { stored_key(key) } else { key };
                if has_key(&self.last, table, key) {
                    late.extend((!has_key(&self.first, table, key)).then(|| table.to_string()));
                } else if is_kept_with(Grants::default(), key) {
                    lacking.insert(table.to_string());
                } else if is_kept_with(Grants { commands: true, ..Grants::default() }, key) {
                    secrets.commands = true;
                } else if is_kept_with(Grants { logs: true, ..Grants::default() }, key) {
                    secrets.logs = true;
                } else if let Some(grant) = lacking_grant(&catalogue, table, &Grants::default()) {
                    lacking.insert(table.to_string());
                    secrets.files.extend(grant.files);
                    secrets.mounts.extend(grant.mounts);
                } else {
                    unlisted.insert(format!("`{key}` of {table}"));
                }
            }
        }
        secrets.files.dedup();
        secrets.mounts.dedup();
        let tables = toml::Value::from(Vec::from_iter(lacking.clone()));
        let tables = (!lacking.is_empty()).then(|| format!("tables = {tables}"));
        let settings = tables.into_iter().chain(secrets.as_toml());
        let sentences = [
            (
                "it reads what this history lacks, and what these config lines would keep",
                settings.map(|line| format!("history.{line}")).collect(),
            ),
            ("it reads what history has only while a plugin of the daemon reads it", unlisted),
            ("it reads what this history has only for a later part of the range", late),
        ];
        let said = sentences.into_iter().filter(|(_, items)| !items.is_empty());
        said.map(|(words, items)| format!("{words}: {}", Vec::from_iter(items).join(", ")))
            .collect()
    }

    /// The attributes that the plugin may see, and that no stored workload has.
    fn lacking_secrets(&self, demand: &Demand, labels: &[String]) -> Grants {
        let is_lacking = |pattern: &str| !self.attributes.iter().any(|name| matches(pattern, name));
        let lacking = |prefix| {
            let patterns = demand.attributes.iter().filter(|pattern| is_lacking(pattern));
            Vec::from_iter(
                patterns.filter_map(|pattern| pattern.strip_prefix(prefix)).map(Into::into),
            )
        };
        let is_secret = |label: &str| Grants::default().withheld_label(&[], label).is_some();
        let mut labels = labels.to_vec();
        labels.retain(|key| {
            let label = format!("label.{key}");
            // A wide pattern matches identity labels too, which are kept in any case.
            let mut kept =
                self.attributes.iter().map(String::as_str).filter(|name| is_secret(name));
            is_secret(&label) && !kept.any(|name| matches(&label, name))
        });
        Grants {
            env: lacking("env."),
            mounts: lacking("mount."),
            commands: !lacking("command.").is_empty(),
            labels,
            ..Grants::default()
        }
    }
}

fn has_key(tables: &Tables, name: &TableName, key: &str) -> bool {
    let is_file = matches!(name, TableName::Cgroup { .. });
    stored_table(tables, name).is_some_and(|table| is_file || table.column(key).is_some())
}
