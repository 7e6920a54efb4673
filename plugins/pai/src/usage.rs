//! Each job's and service's CPU, memory, block I/O and traffic, as `docker stats` works them out.

use std::collections::BTreeMap;
use std::time::Duration;

use gaugelet_sdk::block_io::{Operation, TotalBytes};
use gaugelet_sdk::{
    Family, Measure, Output, PerWorkload, Rate, Reading, Result, Setup, Snapshot, Workload, cpu,
    memory,
};

use crate::Dialect;
use crate::network::{Network, Rates};
use crate::roles::Container;

/// The end of each name, a classic job's whole name, and the help. The last is worked out from the others.
const FAMILIES: [(&str, &str, &str); 8] = [
    ("cpu_percent", "container_CPUPerc", "CPU use, where one busy core is 100."),
    ("mem_usage_byte", "container_MemUsage", "Memory less inactive page cache."),
    ("mem_limit_byte", "container_MemLimit", "The memory limit, or else the machine's RAM."),
    ("block_in_byte", "container_BlockIn", "Bytes read so far."),
    ("block_out_byte", "container_BlockOut", "Bytes written so far."),
    ("net_in_byte", "container_NetIn", "Bytes received a second; in the dlts dialect, so far."),
    ("net_out_byte", "container_NetOut", "Bytes sent a second; in the dlts dialect, so far."),
    ("mem_usage_percent", "container_MemPerc", "Memory over its limit, in percent."),
];

/// In the order of [`FAMILIES`].
type Figures = [Option<f64>; 7];

pub struct Usage {
    dialect: Dialect,
    of_jobs: Vec<Family>,
    of_services: Vec<Family>,
    cpu_seconds: Measure,
    /// For the times at which each version's CPU counter was read.
    cpu_files: [Reading<u64>; 2],
    charged: Measure,
    inactive: Measure,
    limit: Measure,
    block_io: TotalBytes,
    network: Network,
    rates: PerWorkload<(Rate, Rates)>,
}

impl Usage {
    pub fn new(setup: &mut Setup, dialect: Dialect) -> Result<Usage> {
        let mut declare = |prefix: Option<&str>| {
            let name = |ending, classic: &str| {
                prefix.map_or_else(|| classic.to_owned(), |prefix| format!("{prefix}_{ending}"))
            };
            FAMILIES
                .iter()
                .map(|(ending, classic, help)| setup.gauge(&name(ending, classic), help))
                .collect::<Result<_>>()
        };
        Ok(Usage {
            dialect,
            of_jobs: declare((dialect != Dialect::Classic).then_some("task"))?,
            of_services: declare(Some("service"))?,
            cpu_seconds: setup.measure(&cpu::SECONDS)?,
            cpu_files: [
                setup.reading("cgroup1.cpuacct:cpuacct.usage", "")?,
                setup.reading("cgroup2:cpu.stat", "usage_usec")?,
            ],
            charged: setup.measure(&memory::USAGE)?,
            inactive: setup.measure(&memory::INACTIVE_FILE)?,
            limit: setup.measure(&memory::LIMIT_OR_RAM)?,
            block_io: TotalBytes::new(setup)?,
            network: Network::new(setup)?,
            rates: PerWorkload::default(),
        })
    }

    pub fn report(
        &mut self,
        snapshot: &Snapshot,
        containers: &[Container<'_>],
        output: &mut Output,
    ) {
        // Containers with equal labels are one series, so their figures are added.
        let mut totals = BTreeMap::new();
        for Container { workload, role } in containers {
            let figures = self.figures(snapshot, *workload);
            let (_, total) = totals.entry(&role.key).or_insert((role, [Some(0.0); 7]));
            *total = std::array::from_fn(|index| Some(total[index]? + figures[index]?));
        }
        for (role, figures) in totals.into_values() {
            let [_, used, limit, ..] = figures;
            let percent = used
                .zip(limit)
                .map(|(used, limit)| if limit > 0.0 { 100.0 * used / limit } else { 0.0 });
            let families = if role.is_job { &self.of_jobs } else { &self.of_services };
            for (family, value) in families.iter().zip(figures.into_iter().chain([percent])) {
                output.set(*family, &role.labels, value);
            }
        }
    }

    fn figures(&mut self, snapshot: &Snapshot, workload: Workload<'_>) -> Figures {
        let cpu_file = self.cpu_files.iter().find(|file| workload.get(*file).is_some());
        let cpu_read_at = cpu_file.map_or(Duration::ZERO, |file| snapshot.read_time(file));
        let traffic = self.network.sample(snapshot, workload);
        let (cpu, network) = self.rates.entry(workload, Default::default);
        let [received, sent] =
            if self.dialect == Dialect::Dlts { traffic.bytes } else { network.update(&traffic) };
        let memory = workload.get(&self.charged).zip(workload.get(&self.inactive));
        [
            cpu.update(cpu_read_at, workload.get(&self.cpu_seconds)).map(|cpus| 100.0 * cpus),
            memory.map(
                |(charged, inactive)| if inactive < charged { charged - inactive } else { charged },
            ),
            workload.get(&self.limit),
            self.block_io.of(workload, Operation::Read),
            self.block_io.of(workload, Operation::Write),
            received,
            sent,
        ]
    }
}
