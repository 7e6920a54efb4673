//! The `machine_*` families, and those about the exporter itself.

use std::collections::{BTreeMap, BTreeSet};

use gaugelet_sdk::{
    Family, Labels, Measure, Output, Reading, Result, Setup, Snapshot, Workload, machine,
};

use gaugelet_sdk::families::{Declared, Definition, declare, gauge};

const SIZES: &[Definition] = &[
    gauge("machine_memory_bytes", "RAM.", machine::MEMORY),
    gauge("machine_swap_bytes", "Swap space.", machine::SWAP),
];

/// A family, with its help, that counts the different values which the CPUs have for some keys.
struct Topology {
    name: &'static str,
    help: &'static str,
    /// The first set of keys that every CPU has is taken.
    choices: &'static [&'static [&'static str]],
}

const TOPOLOGY: [Topology; 4] = [
    Topology {
        name: "machine_cpu_physical_cores",
        help: "Physical cores.",
        // A core's id can repeat on each die or cluster of a package.
        choices: &[
            &["thread_siblings_list"],
            &["physical_package_id", "die_id", "core_id"],
            &["physical_package_id", "core_id"],
        ],
    },
    Topology {
        name: "machine_cpu_sockets",
        help: "CPU sockets.",
        choices: &[&["physical_package_id"]],
    },
    Topology { name: "machine_cpu_books", help: "CPU books, on s390.", choices: &[&["book_id"]] },
    Topology {
        name: "machine_cpu_drawers",
        help: "CPU drawers, on s390.",
        choices: &[&["drawer_id"]],
    },
];

type Keys = Vec<Reading<str>>;

pub struct Machine {
    no_labels: Labels,
    /// From the `machine:info` table, by key.
    facts: BTreeMap<&'static str, Reading<str>>,
    docker_version: Reading<str>,
    sizes: Declared,
    /// For `machine_scrape_error`, since `sizes` reads only what is exported.
    memory: [Measure; 2],
    cpus: (Family, Reading<i64>),
    topology: Vec<(Family, Vec<Keys>)>,
    dimm_type: Reading<str>,
    dimm_mib: Reading<f64>,
    dimm_count: Family,
    dimm_capacity: Family,
    version: Family,
    dying: (Family, Reading<f64>),
    container_error: Family,
    machine_error: Family,
}

impl Machine {
    pub fn new(setup: &mut Setup) -> Result<Machine> {
        let facts = ["machine_id", "system_uuid", "boot_id", "kernel", "os", "gaugelet_version"];
        let facts = facts
            .into_iter()
            .map(|key| Ok((key, setup.reading("machine:info", key)?)))
            .collect::<Result<_>>()?;
        let topology = TOPOLOGY.into_iter().map(|Topology { name, help, choices }| {
            let subscribe = |keys: &&[&str]| {
                keys.iter().map(|key| setup.reading("machine:cpus", key)).collect::<Result<Keys>>()
            };
            let choices = choices.iter().map(subscribe).collect::<Result<_>>()?;
            Ok((setup.gauge(name, help)?, choices))
        });
        Ok(Machine {
            no_labels: Labels::none(),
            facts,
            topology: topology.collect::<Result<_>>()?,
            docker_version: setup.reading("docker:engines", "version")?,
            sizes: declare(setup, SIZES)?,
            memory: [setup.measure(&machine::MEMORY)?, setup.measure(&machine::SWAP)?],
            dying: (
                setup.gauge(
                    "machine_cgroups_dying",
                    "Removed cgroups that the kernel still holds, which slow its statistics.",
                )?,
                setup.reading("machine:info", "dying_cgroups")?,
            ),
            cpus: (
                setup.gauge("machine_cpu_cores", "Logical CPUs online.")?,
                setup.reading("machine:cpus", "core_id")?,
            ),
            dimm_type: setup.reading("machine:dimms", "type")?,
            dimm_mib: setup.reading("machine:dimms", "size_mib")?,
            dimm_count: setup.gauge("machine_dimm_count", "Memory modules, by type.")?,
            dimm_capacity: setup
                .gauge("machine_dimm_capacity_bytes", "Size of the memory modules, by type.")?,
            version: setup.gauge("cadvisor_version_info", "Always 1, with versions as labels.")?,
            container_error: setup
                .gauge("container_scrape_error", "1 if a reading failed or no cgroup was found.")?,
            machine_error: setup
                .gauge("machine_scrape_error", "1 if the machine's CPUs or memory are unknown.")?,
        })
    }

    pub fn report(&self, snapshot: &Snapshot, output: &mut Output) {
        let machine = snapshot.machine();
        let fact = |key| machine.get(&self.facts[key]).unwrap_or_default();
        // cAdvisor falls back in the same way.
        let uuid = machine.get(&self.facts["system_uuid"]).unwrap_or(fact("machine_id"));
        let labels = self.no_labels.with(&[
            ("machine_id", fact("machine_id")),
            ("system_uuid", uuid),
            ("boot_id", fact("boot_id")),
        ]);

        let cpus = Some(machine.rows(&self.cpus.1).count() as f64).filter(|count| *count > 0.0);
        output.set(self.cpus.0, &labels, cpus);
        for (family, choices) in &self.topology {
            let count = choices.iter().find_map(|keys| self.count_distinct(machine, keys));
            output.set(*family, &labels, count);
        }
        for (family, measure) in &self.sizes {
            output.set(*family, &labels, machine.get(measure));
        }
        output.set(self.dying.0, &labels, machine.get(&self.dying.1));
        self.report_dimms(machine, &labels, output);

        let docker =
            machine.rows(&self.docker_version).find_map(|engine| engine.get(&self.docker_version));
        let versions = self.no_labels.with(&[
            ("kernelVersion", fact("kernel")),
            ("osVersion", fact("os")),
            ("dockerVersion", docker.unwrap_or_default()),
            ("cadvisorVersion", &format!("gaugelet-{}", fact("gaugelet_version"))),
        ]);
        output.set(self.version, &versions, 1.0);

        let is_unknown =
            cpus.is_none() || self.memory.iter().any(|size| machine.get(size).is_none());
        output.set(self.machine_error, &self.no_labels, f64::from(is_unknown));
        let has_failed = snapshot.has_failed_readings() || snapshot.workloads().next().is_none();
        output.set(self.container_error, &self.no_labels, f64::from(has_failed));
    }

    /// `None` unless every CPU has all of the keys.
    fn count_distinct(&self, machine: Workload<'_>, keys: &Keys) -> Option<f64> {
        let ids = machine
            .rows(&self.cpus.1)
            .map(|cpu| keys.iter().map(|key| cpu.get(key)).collect::<Option<Vec<_>>>());
        let distinct = ids.collect::<Option<BTreeSet<_>>>()?;
        (!distinct.is_empty()).then_some(distinct.len() as f64)
    }

    fn report_dimms(&self, machine: Workload<'_>, labels: &Labels, output: &mut Output) {
        let mut by_type = BTreeMap::<&str, (f64, f64)>::new();
        for dimm in machine.rows(&self.dimm_type) {
            if let (Some(kind), Some(mib)) = (dimm.get(&self.dimm_type), dimm.get(&self.dimm_mib)) {
                let (count, bytes) = by_type.entry(kind).or_default();
                *count += 1.0;
                *bytes += mib * 1_048_576.0;
            }
        }
        for (kind, (count, bytes)) in by_type {
            let labels = labels.with(&[("type", kind)]);
            output.set(self.dimm_count, &labels, count);
            output.set(self.dimm_capacity, &labels, bytes);
        }
    }
}
