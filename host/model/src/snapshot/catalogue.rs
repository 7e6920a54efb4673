//! The tables that a host has, with their keys and who may read them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gaugelet_manifest::Grants;
use gaugelet_manifest::files::{FileError, FileTable};
use gaugelet_util::text::nearest;

use super::table_name::{HierarchyName, TableName, is_bare_name};

/// What a source declares about one of its tables.
#[derive(Clone, Copy)]
pub struct TableSpec {
    /// Such as `machine:cpus`.
    pub name: &'static str,
    /// The keys that `record` keeps and `plugin check` knows. A source may fill others too.
    pub keys: &'static [&'static str],
    pub access: Access,
    pub fill: Fill,
}

/// Who may read a table. There is no default, so that no table is open by oversight.
#[derive(Clone, Copy)]
pub enum Access {
    /// The table holds no secret.
    Everyone,
    /// The whole table needs a grant, as in `Access::Granted(|grants| grants.logs)`.
    Granted(fn(&Grants) -> bool),
    /// The `open` keys are for everyone, and the table's other listed keys need the grant. A key
    /// that is not listed is absent for every plugin, even if the source fills it.
    Partly { open: &'static [&'static str], rest: fn(&Grants) -> bool },
}

/// When a table has rows.
#[derive(Clone, Copy, PartialEq)]
pub enum Fill {
    Always,
    /// Only for the workloads that a plugin has asked for. `record` asks for every container.
    OnRequest,
    /// As `OnRequest`, but a request burdens the workload, so `record` asks only when given this flag.
    OnCostlyRequest {
        record_flag: &'static str,
    },
}

impl TableSpec {
    pub const fn new(
        name: &'static str,
        access: Access,
        keys: &'static [&'static str],
    ) -> TableSpec {
        TableSpec { name, keys, access, fill: Fill::Always }
    }

    pub const fn filled(self, fill: Fill) -> TableSpec {
        TableSpec { fill, ..self }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum TableNameError {
    #[error("this host has no table `{0}`; see `gaugelet plugin readings`")]
    Unknown(String),
    #[error("this host has no table `{text}`; did you mean `{nearest}`?")]
    Misspelt { text: String, nearest: &'static str },
    #[error("`{file}` in table `{text}` is not a bare file name")]
    NotAFile { text: String, file: String },
    #[error(transparent)]
    File(#[from] FileError),
}

/// Every source's tables. A clone is cheap.
#[derive(Clone, Default)]
pub struct Catalogue(Arc<BTreeMap<&'static str, &'static TableSpec>>);

impl Catalogue {
    pub fn new(specs: impl IntoIterator<Item = &'static TableSpec>) -> Catalogue {
        Catalogue(Arc::new(specs.into_iter().map(|spec| (spec.name, spec)).collect()))
    }

    /// In alphabetical order.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.keys().copied()
    }

    /// `None` for a table that is not listed.
    pub fn keys(&self, name: &str) -> Option<BTreeSet<&'static str>> {
        self.0.get(name).map(|spec| spec.keys.iter().copied().collect())
    }

    /// Accepts the listed tables and any file, so that a new kernel's files need no new host.
    pub fn parse(&self, text: &str) -> Result<TableName, TableNameError> {
        if let Some((source, file)) = text.split_once(':')
            && let Some(hierarchy) = HierarchyName::parse(source)
        {
            let file = file.to_owned();
            if !is_bare_name(&file) {
                return Err(TableNameError::NotAFile { text: text.to_owned(), file });
            }
            return Ok(TableName::Cgroup { hierarchy, file });
        }
        if let Some(file) = FileTable::parse(text) {
            return Ok(TableName::File(file?));
        }
        if let Some(spec) = self.0.get(text) {
            return Ok(TableName::Named(spec.name));
        }
        Err(match nearest(text, self.names()) {
            Some(nearest) => TableNameError::Misspelt { text: text.to_owned(), nearest },
            None => TableNameError::Unknown(text.to_owned()),
        })
    }

    /// Whether the holder of `grants` may subscribe to a column. Cgroup files are open to everyone.
    /// A misspelt key is allowed, so that it is not reported as a secret; see [`Self::is_withheld`].
    pub fn allows(&self, table: &TableName, key: &str, grants: &Grants) -> bool {
        let name = match table {
            TableName::Cgroup { .. } => return true,
            TableName::File(file) => return file.is_given_by(&grants.files),
            TableName::Named(name) => name,
        };
        self.0.get(name).is_some_and(|spec| match spec.access {
            Access::Everyone => true,
            Access::Granted(is_granted) => is_granted(grants),
            Access::Partly { open, rest } => {
                open.contains(&key) || !spec.keys.contains(&key) || rest(grants)
            }
        })
    }

    /// Whether nobody may have a column's cells, because its table holds secrets and does not list it.
    pub fn is_withheld(&self, table: &TableName, key: &str) -> bool {
        let TableName::Named(name) = table else { return false };
        self.0.get(name).is_some_and(|spec| {
            matches!(spec.access, Access::Partly { .. }) && !spec.keys.contains(&key)
        })
    }

    pub fn fill(&self, table: &TableName) -> Fill {
        let TableName::Named(name) = table else { return Fill::Always };
        self.0.get(name).map_or(Fill::Always, |spec| spec.fill)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLES: &[TableSpec] = &[
        TableSpec::new("test:open", Access::Everyone, &["count"]),
        TableSpec::new("test:logs", Access::Granted(|grants| grants.logs), &["tail"]),
        TableSpec::new(
            "test:processes",
            Access::Partly { open: &["name"], rest: |grants| grants.commands },
            &["name", "command"],
        ),
    ];

    #[test]
    fn a_column_is_closed_unless_its_table_opens_it() {
        let catalogue = Catalogue::new(TABLES);
        let none = Grants::default();
        let logs = Grants { logs: true, ..Grants::default() };
        let commands = Grants { commands: true, ..Grants::default() };
        for (table, key, grants, expected) in [
            ("test:unlisted", "count", &logs, false),
            ("test:logs", "tail", &commands, false),
            ("test:processes", "command", &logs, false),
            ("test:processes", "misspelt", &none, true),
            ("test:processes", "name", &none, true),
            ("test:processes", "command", &commands, true),
            ("test:logs", "tail", &logs, true),
            ("test:open", "count", &none, true),
        ] {
            let is_allowed = catalogue.allows(&TableName::Named(table), key, grants);
            assert_eq!(is_allowed, expected, "`{key}` of `{table}`");
        }
    }

    #[test]
    fn an_unlisted_key_is_withheld_only_in_a_partly_open_table() {
        let catalogue = Catalogue::new(TABLES);
        assert!(catalogue.is_withheld(&TableName::Named("test:processes"), "environment"));
        assert!(!catalogue.is_withheld(&TableName::Named("test:processes"), "command"));
        assert!(!catalogue.is_withheld(&TableName::Named("test:open"), "unlisted"));
    }

    #[test]
    fn a_reading_is_never_a_path() {
        let catalogue = Catalogue::new(TABLES);
        for name in [
            "cgroup2:../../etc/shadow",
            "cgroup2:/etc/shadow",
            "cgroup2:child/cpu.stat",
            "cgroup2:..",
            "cgroup2:",
            "cgroup1.../x:cpu.stat",
            "cgroup1.:cpu.stat",
            "test:secrets",
            "cpu.stat",
        ] {
            assert!(catalogue.parse(name).is_err(), "{name}");
        }
        assert!(catalogue.parse("cgroup2:hugetlb.2MB.current").is_ok());
    }
}
