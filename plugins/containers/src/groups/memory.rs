//! Huge pages, and where a workload's memory and CPUs are.

use gaugelet_sdk::{Result, Setup};

use super::Group;

const PAGE_SIZES: [&str; 2] = ["2MB", "1GB"];
const NUMA_TYPES: [&str; 3] = ["anon", "file", "unevictable"];

pub fn huge_pages(setup: &mut Setup) -> Result<Group> {
    let usage = setup.gauge("container_hugetlb_usage_bytes", "Huge pages in use.")?;
    let peak = setup.gauge("container_hugetlb_max_usage_bytes", "The most that were in use.")?;
    let failures =
        setup.counter("container_hugetlb_failcnt", "Times that the limit refused one.")?;
    let mut series = Vec::new();
    for size in PAGE_SIZES {
        for (family, v1_file, v2) in [
            (usage, "usage_in_bytes", Some(("current", ""))),
            (peak, "max_usage_in_bytes", None),
            (failures, "failcnt", Some(("events", "max"))),
        ] {
            let mut readings = vec![
                setup.reading::<f64>(&format!("cgroup1.hugetlb:hugetlb.{size}.{v1_file}"), "")?,
            ];
            if let Some((file, key)) = v2 {
                readings.push(setup.reading(&format!("cgroup2:hugetlb.{size}.{file}"), key)?);
            }
            series.push((size, family, readings));
        }
    }
    Ok(Box::new(move |_, workload, labels, output| {
        for (size, family, readings) in &series {
            if let Some(value) = readings.iter().find_map(|reading| workload.get(reading)) {
                output.set(*family, &labels.with(&[("pagesize", size)]), value);
            }
        }
    }))
}

/// v1 has lines such as `hierarchical_file=3 N0=3`, in pages. v2 has `file N0=12288`, in bytes, and
/// always counts the cgroups beneath.
pub fn numa(setup: &mut Setup) -> Result<Group> {
    let family = setup.gauge("container_memory_numa_pages", "Its pages on each NUMA node.")?;
    let v1 = setup.reading::<str>("cgroup1.memory:memory.numa_stat", "#text")?;
    let v2 = setup.reading::<str>("cgroup2:memory.numa_stat", "#text")?;
    let page_size = setup.reading::<f64>("machine:info", "page_size")?;
    Ok(Box::new(move |snapshot, workload, labels, output| {
        let in_bytes =
            || Some((workload.get(&v2)?, snapshot.machine().get(&page_size)?, "hierarchy"));
        let in_pages = workload.get(&v1).map(|text| (text, 1.0, "container"));
        let Some((text, per_page, scope)) = in_pages.or_else(in_bytes) else { return };
        for (head, nodes) in text.lines().filter_map(|line| line.split_once(' ')) {
            let name = head.split_once('=').map_or(head, |(name, _)| name);
            let (scope, kind) = name
                .strip_prefix("hierarchical_")
                .map_or((scope, name), |kind| ("hierarchy", kind));
            let nodes = nodes.split(' ').filter_map(|pair| pair.strip_prefix('N')?.split_once('='));
            for (node, amount) in nodes.filter(|_| NUMA_TYPES.contains(&kind)) {
                let labels = labels.with(&[("type", kind), ("scope", scope), ("node", node)]);
                output.set(
                    family,
                    &labels,
                    amount.parse().ok().map(|amount: f64| amount / per_page),
                );
            }
        }
    }))
}

pub fn cpuset(setup: &mut Setup) -> Result<Group> {
    let migrate =
        setup.gauge("container_memory_migrate", "1 if its pages follow a change of its nodes.")?;
    let migrates = setup.reading::<f64>("cgroup1.cpuset:cpuset.memory_migrate", "")?;
    let cpus = setup.gauge("container_spec_cpuset_cpus", "How many CPUs it may run on.")?;
    let counts = [
        setup.reading::<f64>("cgroup1.cpuset:cpuset.effective_cpus", "#count")?,
        setup.reading("cgroup2:cpuset.cpus.effective", "#count")?,
    ];
    Ok(Box::new(move |_, workload, labels, output| {
        output.set(migrate, labels, workload.get(&migrates));
        output.set(cpus, labels, counts.iter().find_map(|count| workload.get(count)));
    }))
}
