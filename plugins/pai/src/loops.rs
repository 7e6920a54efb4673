//! The exporter's own pace. Upstream runs five loops; here each tick runs them all, and a loop's
//! latency is that of the source that does its work.

use gaugelet_sdk::{Buckets, Family, Labels, Output, Reading, Result, Setup, Snapshot};

use crate::Dialect;

/// Each loop with its source.
const LOOPS: [(&str, &str); 5] = [
    ("docker_daemon_collector", "docker"),
    ("gpu_collector", "nvml"),
    ("container_collector", "cgroup"),
    ("zombie_collector", "logs"),
    ("process_collector", "process"),
];
const BOUNDS: [f64; 18] = [
    0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0, 12.5, 15.0,
    17.5, 20.0,
];

pub struct Loops {
    duration: Reading<f64>,
    families: Families,
}

enum Families {
    Classic { seconds: Family },
    Later { count: Family, ticks: f64, latencies: Vec<Buckets> },
}

impl Loops {
    pub fn new(setup: &mut Setup, dialect: Dialect) -> Result<Loops> {
        let families = if dialect == Dialect::Classic {
            Families::Classic {
                seconds: setup.gauge(
                    "job_exporter_iteration_seconds",
                    "Whole seconds that reading the containers took.",
                )?,
            }
        } else {
            let count =
                setup.counter("collector_iteration_count_total", "Times that the loop has run.")?;
            let latencies = LOOPS.iter().map(|(name, source)| {
                let help = format!("Time that the {source} source's last read took.");
                let family = setup.histogram(
                    &format!("collector_{name}_iteration_latency_seconds"),
                    &help,
                    &BOUNDS,
                )?;
                Ok(family.buckets())
            });
            Families::Later { count, ticks: 0.0, latencies: latencies.collect::<Result<_>>()? }
        };
        Ok(Loops { duration: setup.reading("gaugelet:sources", "duration_seconds")?, families })
    }

    pub fn report(&mut self, snapshot: &Snapshot, no_labels: &Labels, output: &mut Output) {
        let duration_of = |source| snapshot.machine().row(source).get(&self.duration);
        match &mut self.families {
            Families::Classic { seconds } => {
                output.set(*seconds, no_labels, duration_of("cgroup").map(f64::floor))
            }
            Families::Later { count, ticks, latencies } => {
                *ticks += 1.0;
                for ((name, source), latency) in LOOPS.into_iter().zip(latencies) {
                    output.set(*count, &no_labels.with(&[("name", name)]), *ticks);
                    latency.observe(duration_of(source));
                    output.set_buckets(no_labels, latency);
                }
            }
        }
    }
}
