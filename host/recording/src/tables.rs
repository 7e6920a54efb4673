//! Which tables are recorded.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, bail};
use gaugelet_cgroupfs::file_rows::STORED_KEYS;
use gaugelet_manifest::{Grants, OPEN_FILES, glob};
use gaugelet_model::snapshot::{Catalogue, Demand, Fill, Snapshot, TableName};
use gaugelet_util::text::nearest;

use super::WHOLE_TEXT;

/// Files that some kernels have beyond the catalogue. `--table` accepts these even if no cgroup has them yet.
const OTHER_KERNEL_FILES: [&str; 24] = [
    "cgroup2:cgroup.stat.local",
    "cgroup2:cpu.stat.local",
    "cgroup2:cpu.uclamp.max",
    "cgroup2:cpu.uclamp.min",
    "cgroup2:cpuset.cpus.partition",
    "cgroup2:dmem.current",
    "cgroup2:dmem.max",
    "cgroup2:hugetlb.1GB.current",
    "cgroup2:hugetlb.1GB.max",
    "cgroup2:hugetlb.2MB.current",
    "cgroup2:hugetlb.2MB.max",
    "cgroup2:io.bfq.weight",
    "cgroup2:io.latency",
    "cgroup2:memory.numa_stat",
    "cgroup2:misc.capacity",
    "cgroup2:misc.current",
    "cgroup2:misc.events",
    "cgroup2:misc.max",
    "cgroup2:rdma.current",
    "cgroup2:rdma.max",
    "cgroup1.freezer:freezer.state",
    "cgroup1.hugetlb:hugetlb.1GB.usage_in_bytes",
    "cgroup1.hugetlb:hugetlb.2MB.usage_in_bytes",
    "cgroup1.memory:memory.numa_stat",
];

/// Every table of the catalogue, and the files in `more`, as far as `grants` allow.
pub fn everything(catalogue: &Catalogue, grants: &Grants, more: &[TableName]) -> Demand {
    let known = catalogue.names().filter_map(|name| catalogue.parse(name).ok());
    let tables = known.chain(more.iter().cloned()).map(|table| {
        let keys = every_key(catalogue, &table, grants);
        (table, keys)
    });
    Demand {
        tables: tables.filter(|(_, keys)| !keys.is_empty()).collect(),
        attributes: grants.narrow("*").into_iter().collect(),
        ..Demand::default()
    }
}

/// The tables of the open files. Those of processes are left out, since they are many.
pub fn open_files(catalogue: &Catalogue) -> Vec<TableName> {
    let of_machine = OPEN_FILES.iter().filter(|entry| entry.starts_with('/'));
    let of_networks = OPEN_FILES.iter().filter(|entry| entry.starts_with("net:"));
    let names = of_machine
        .map(|pattern| format!("file:{pattern}"))
        .chain(of_networks.flat_map(|entry| glob::expand(entry)));
    names.filter_map(|name| catalogue.parse(&name).ok()).collect()
}

/// The columns that keep the whole of a table, as far as `grants` allow.
pub fn every_key(catalogue: &Catalogue, table: &TableName, grants: &Grants) -> BTreeSet<String> {
    let keys = match table {
        TableName::Cgroup { .. } => BTreeSet::from([WHOLE_TEXT]),
        TableName::File(_) => BTreeSet::from(STORED_KEYS),
        TableName::Named(name) => catalogue.keys(name).unwrap_or_default(),
    };
    keys.into_iter().filter(|key| catalogue.allows(table, key, grants)).map(str::to_owned).collect()
}

/// The tables of `demand` to request for every container. A costly one needs its flag of `record`.
pub fn requested_tables(
    catalogue: &Catalogue,
    demand: &Demand,
    has_flag: impl Fn(&str) -> bool,
) -> Vec<TableName> {
    let is_requested = |table: &&TableName| match catalogue.fill(table) {
        Fill::Always => false,
        Fill::OnRequest => true,
        Fill::OnCostlyRequest { record_flag } => has_flag(record_flag),
    };
    demand.tables.keys().filter(is_requested).cloned().collect()
}

/// Refuses a table that is no known file, and that no cgroup had in the `first` collection.
pub fn check_tables(catalogue: &Catalogue, tables: &[TableName], first: &Snapshot) -> Result<()> {
    for table in tables {
        let name = table.to_string();
        let has_rows = first.tables.get(table).is_some_and(|table| table.row_count() > 0);
        if !has_rows && matches!(table, TableName::File(_)) {
            bail!("this machine has no file for `{name}`");
        }
        if !has_rows && !known_tables(catalogue).any(|known| known == name) {
            bail!("no cgroup here has the file of `{name}`; {}", hint(catalogue, &name));
        }
    }
    Ok(())
}

/// The grant that is needed to store a table, if `grants` lack it.
pub fn lacking_grant(catalogue: &Catalogue, table: &TableName, grants: &Grants) -> Option<Grants> {
    if !every_key(catalogue, table, grants).is_empty() {
        return None;
    }
    let files = if let TableName::File(file) = table { vec![file.as_grant()] } else { Vec::new() };
    let candidates = [
        Grants { files, ..Grants::default() },
        Grants { logs: true, ..Grants::default() },
        Grants { mounts: vec!["*".to_owned()], ..Grants::default() },
    ];
    candidates.into_iter().find(|grant| !every_key(catalogue, table, grant).is_empty())
}

/// Parses a table's name as an operator has written it.
pub fn parse_table(catalogue: &Catalogue, name: &str) -> Result<TableName> {
    let of_machine = || name.starts_with('/').then(|| format!("file:{name}"));
    let whole = || table_of_file(catalogue, name).map(str::to_owned).or_else(of_machine);
    catalogue.parse(name).map_err(|error| match whole() {
        Some(whole) => anyhow!("`{name}` lacks its source; did you mean `{whole}`?"),
        None => error.into(),
    })
}

fn known_tables(catalogue: &Catalogue) -> impl Iterator<Item = &'static str> {
    catalogue.names().chain(OTHER_KERNEL_FILES)
}

/// Prefers v2's table if both versions have the file.
fn table_of_file(catalogue: &Catalogue, file: &str) -> Option<&'static str> {
    let has_file = |table: &&str| table.split_once(':').is_some_and(|(_, name)| name == file);
    known_tables(catalogue).filter(has_file).max()
}

fn hint(catalogue: &Catalogue, name: &str) -> String {
    let in_other_hierarchy = || table_of_file(catalogue, name.split_once(':')?.1);
    match nearest(name, known_tables(catalogue)).or_else(in_other_hierarchy) {
        Some(right) => format!("did you mean `{right}`?"),
        None => "a table is cgroup2:FILE or cgroup1.CONTROLLER:FILE".to_owned(),
    }
}
