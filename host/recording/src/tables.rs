//! Which tables are recorded.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, bail};

use super::WHOLE_TEXT;
use gaugelet_manifest::Grants;
use gaugelet_model::snapshot::{Demand, Snapshot, TableName, catalogue};
use gaugelet_util::text::nearest;

/// Files that kernels have beyond the catalogue. A cgroup that has one may yet come, or be on the next machine.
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

/// Every known table, and `more`, as far as `grants` allow.
pub fn everything(grants: &Grants, more: &[String]) -> Result<Demand> {
    let mut demand =
        Demand { attributes: grants.narrow("*").into_iter().collect(), ..Demand::default() };
    for name in catalogue::TABLES.keys().chain(more) {
        let table = parse(name)?;
        let keys = match table {
            TableName::Cgroup { .. } => BTreeSet::from([WHOLE_TEXT.to_owned()]),
            _ => catalogue::TABLES[name]
                .iter()
                .filter(|key| grants.allows_column(name, key))
                .cloned()
                .collect(),
        };
        demand.tables.extend((!keys.is_empty()).then_some((table, keys)));
    }
    Ok(demand)
}

/// Refuses a table that is no known file, and that no cgroup had in the `first` collection.
pub fn check_tables(names: &[String], first: &Snapshot) -> Result<()> {
    for name in names {
        let is_there = first.tables.get(&parse(name)?).is_some_and(|table| table.row_count() > 0);
        if !is_there && !known().any(|known| known == name) {
            bail!("--table: no cgroup here has the file of `{name}`; {}", hint(name));
        }
    }
    Ok(())
}

fn parse(name: &str) -> Result<TableName> {
    name.parse().map_err(|error| match with_source(name) {
        Some(whole) => anyhow!("--table: `{name}` lacks its source; did you mean `{whole}`?"),
        None => anyhow!("--table: {error}"),
    })
}

fn known<'a>() -> impl Iterator<Item = &'a str> {
    catalogue::TABLES.keys().map(String::as_str).chain(OTHER_KERNEL_FILES)
}

/// The table of a file, v2's if both versions have one.
fn with_source(file: &str) -> Option<&'static str> {
    known().filter(|known| known.split_once(':').is_some_and(|(_, name)| name == file)).max()
}

fn hint(name: &str) -> String {
    let elsewhere = || with_source(name.split_once(':')?.1);
    match nearest(name, known()).or_else(elsewhere) {
        Some(right) => format!("did you mean `{right}`?"),
        None => "a table is cgroup2:FILE or cgroup1.CONTROLLER:FILE".to_owned(),
    }
}
