//! A workload's whole life: its memory warnings, and its totals and peaks at the end.

use crate::Dialect;
use crate::sample::{MEMORY_NAMES, Sample, Temp};

#[derive(Default)]
pub struct Totals {
    latest: Sample,
    peak_memory: [Option<f64>; 4],
    memory_limit: Option<f64>,
    fullest_temp: Option<Temp>,
    thresholds_passed: usize,
}

impl Totals {
    /// Takes a sample, and returns a warning for each of the rising `thresholds` that it is the first to reach.
    pub fn add(&mut self, sample: &Sample, thresholds: &[u32]) -> Vec<String> {
        self.latest.update(sample.clone());
        for (peak, now) in self.peak_memory.iter_mut().zip(sample.memory) {
            *peak = if now > *peak { now } else { *peak };
        }
        if sample.temp.map(|temp| temp.used) > self.fullest_temp.map(|temp| temp.used) {
            self.fullest_temp = sample.temp;
        }
        let Some(rss) = sample.rss() else { return Vec::new() };
        self.memory_limit = sample.memory_limit;
        let Some(limit) = sample.memory_limit else { return Vec::new() };
        let reached = thresholds[self.thresholds_passed..]
            .iter()
            .take_while(|percent| rss >= (limit * f64::from(**percent) / 100.0).trunc());
        let warnings: Vec<_> = reached
            .map(|percent| {
                format!("Container using over {percent}% of memory (rss {rss}/{limit} bytes)")
            })
            .collect();
        self.thresholds_passed += warnings.len();
        warnings
    }

    pub fn peak_rss(&self) -> Option<f64> {
        self.peak_memory[3]
    }

    /// A warning for each kind of figure that no sample has had.
    pub fn gaps(&self, has_cgroup: bool, dialect: Dialect) -> Vec<String> {
        let Sample { cpu, cpuset, disks, .. } = &self.latest;
        let kinds = [
            ("cpuset", has_cgroup && dialect == Dialect::Classic && cpuset.is_none()),
            ("CPU", cpu.is_none()),
            ("memory", self.peak_rss().is_none()),
            ("block I/O", has_cgroup && disks.is_none()),
        ];
        let missing = kinds.into_iter().filter(|(_, is_missing)| *is_missing);
        missing
            .map(|(what, _)| {
                format!("warning: no {what} statistics can be read, so their lines are left out")
            })
            .collect()
    }

    pub fn lines(&self) -> Vec<String> {
        let Sample { cpu, cpus, disks, interfaces, .. } = &self.latest;
        let share = |part: f64, whole: f64| {
            format!("{}%, {part}/{whole} bytes", (100.0 * part / whole) as u64)
        };
        let mut lines = Vec::new();
        for (_, [user, system]) in cpu.iter().flat_map(|cpu| &cpu.rows) {
            let on = cpus.map(|cpus| format!(" on {cpus:.2} CPUs")).unwrap_or_default();
            lines.push(format!("Total CPU usage was {user:.6} user and {system:.6} sys{on}"));
        }
        for (device, [written, read]) in disks.iter().flat_map(|disks| &disks.rows) {
            lines.push(format!(
                "Total disk I/O on {device} was {written} bytes written and {read} bytes read"
            ));
        }
        if let Some(temp) = self.fullest_temp.filter(|temp| temp.total > 0.0) {
            lines.push(format!("Maximum disk usage was {}", share(temp.used, temp.total)));
        }
        for (name, peak) in MEMORY_NAMES.into_iter().zip(self.peak_memory) {
            let Some(peak) = peak.filter(|peak| *peak > 0.0) else { continue };
            let amount = match (name, self.memory_limit) {
                ("rss", Some(limit)) => share(peak, limit),
                ("pgmajfault", _) => format!("{peak} faults"),
                _ => format!("{peak} bytes"),
            };
            lines.push(format!("Maximum container memory {name} usage was {amount}"));
        }
        for (name, [sent, received]) in interfaces.iter().flat_map(|all| &all.rows) {
            lines.push(format!(
                "Total network I/O on {name} was {sent} bytes written and {received} bytes read"
            ));
        }
        lines
    }
}
