//! Splits the energy of the CPU packages among containers, by their CPU time.
//!
//! RAPL counts each package's energy in microjoules, and starts again from 0 at the end of its range.
//! <https://docs.kernel.org/power/powercap/powercap.html>

use std::collections::BTreeMap;

use gaugelet_sdk::{
    Family, Labels, Measure, NoSettings, Output, PerWorkload, Plugin, Reading, Result, Setup,
    Snapshot, Workload, cpu,
};

const ZONES: &str = "file:/sys/class/powercap/intel-rapl:*";

struct CpuEnergy {
    name: Reading<str>,
    energy: Reading<f64>,
    range: Reading<f64>,
    cpu: Measure,
    of_machine: Family,
    of_containers: Family,
    /// By package, as of the last collection.
    microjoules: BTreeMap<String, f64>,
    joules: f64,
    accounts: PerWorkload<Account>,
}

#[derive(Default)]
struct Account {
    cpu_seconds: Option<f64>,
    joules: f64,
}

impl CpuEnergy {
    /// The joules since the last collection. `None` at the first, and if a package cannot be read.
    fn used(&mut self, snapshot: &Snapshot) -> Option<f64> {
        let earlier = std::mem::take(&mut self.microjoules);
        let mut parts = Vec::new();
        // The other zones, such as `core`, lie within a package.
        for zone in snapshot.machine().rows(&self.name) {
            if zone.get(&self.name)?.starts_with("package") {
                let (now, range) = (zone.get(&self.energy)?, zone.get(&self.range)?);
                self.microjoules.insert(zone.key().to_owned(), now);
                parts.push(
                    earlier.get(zone.key()).map(|before| (now - before).rem_euclid(range) / 1e6),
                );
            }
        }
        parts.into_iter().reduce(|sum, part| Some(sum? + part?))?
    }

    /// The workload's CPU seconds since the last collection. One that is new has used them all since.
    fn cpu_used(&mut self, workload: Workload<'_>) -> Option<f64> {
        let now = workload.get(&self.cpu);
        let before = std::mem::replace(
            &mut self.accounts.entry(workload, Account::default).cpu_seconds,
            now,
        );
        Some((now? - before.or(workload.is_new().then_some(0.0))?).max(0.0))
    }
}

impl Plugin for CpuEnergy {
    type Settings = NoSettings;

    fn configure(_: NoSettings, setup: &mut Setup) -> Result<CpuEnergy> {
        Ok(CpuEnergy {
            name: setup.reading(&format!("{ZONES}/name"), "")?,
            energy: setup.reading(&format!("{ZONES}/energy_uj"), "")?,
            range: setup.reading(&format!("{ZONES}/max_energy_range_uj"), "")?,
            cpu: setup.measure(&cpu::SECONDS)?,
            of_machine: setup.counter("cpu_energy_joules_total", "Energy of all CPU packages.")?,
            of_containers: setup
                .counter("container_cpu_energy_joules_total", "Its part of that.")?,
            microjoules: BTreeMap::new(),
            joules: 0.0,
            accounts: PerWorkload::default(),
        })
    }

    fn collect(&mut self, snapshot: &Snapshot, output: &mut Output) -> Result<()> {
        let joules = self.used(snapshot);
        let root = snapshot.workloads().find(|workload| workload.is_root());
        let all_seconds =
            root.and_then(|root| self.cpu_used(root)).filter(|seconds| *seconds > 0.0);
        for container in snapshot.containers() {
            let share =
                self.cpu_used(container).zip(all_seconds).map(|(own, all)| (own / all).min(1.0));
            let account = self.accounts.entry(container, Account::default);
            if let Some(joules) = joules {
                account.joules += joules * share.unwrap_or(0.0);
                output.set(self.of_containers, container.labels(), share.map(|_| account.joules));
            }
        }
        self.joules += joules.unwrap_or(0.0);
        output.set(self.of_machine, &Labels::none(), joules.map(|_| self.joules));
        Ok(())
    }
}

gaugelet_sdk::export!(CpuEnergy);

#[cfg(test)]
mod tests {
    use gaugelet_sdk::testing::Harness;

    use super::*;

    #[test]
    fn energy_is_split_by_cpu_time_across_a_wrap_around() -> Result<()> {
        let mut harness = Harness::<CpuEnergy>::new("")?;
        let mut totals = Vec::new();
        for (joules, seconds) in [(900, 0.0), (980, 1.0), (20, 2.0)] {
            for (zone, name) in [("intel-rapl:0", "package-0"), ("intel-rapl:0:0", "core")] {
                let machine = harness.machine();
                machine.file(&format!("{ZONES}/name"), zone, name);
                machine.file(&format!("{ZONES}/energy_uj"), zone, &format!("{joules}000000"));
                machine.file(&format!("{ZONES}/max_energy_range_uj"), zone, "1000000000");
            }
            harness.cgroup("/").cpu_seconds(4.0 * seconds);
            harness.container("web").cpu_seconds(seconds);
            let collected = harness.collect()?;
            totals.push(
                ["cpu_energy_joules_total", "container_cpu_energy_joules_total"]
                    .map(|name| collected.get(name, &[])),
            );
        }
        assert_eq!(totals, [[None, None], [Some(80.0), Some(20.0)], [Some(120.0), Some(30.0)]]);
        Ok(())
    }
}
