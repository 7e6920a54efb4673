//! What each workload has used in all, and its peaks.

use std::time::Duration;

use gaugelet_figures::{Definition, Figure, Meter, SUMMARY, Tally, gpu};
use gaugelet_sdk::{Family, Output, PerWorkload, Result, Setup, Snapshot};

/// Starting NVML can take seconds. No job should wait for it, and a very short one should not start it.
const GPU_START_DELAY: Duration = Duration::from_millis(100);

pub struct Totals {
    families: Vec<(Figure, Family)>,
    meter: Meter,
    tallies: PerWorkload<Tally>,
    first_collection: Option<Duration>,
}

impl Totals {
    pub fn new(setup: &mut Setup) -> Result<Totals> {
        let mut families = Vec::new();
        for Definition { figure, key, help, is_counter } in SUMMARY {
            let family = if is_counter {
                setup.counter(&format!("summary_{key}_total"), help)?
            } else {
                setup.gauge(&format!("summary_{key}"), help)?
            };
            families.push((figure, family));
        }
        setup.defer(gpu::PROCESSES);
        setup.defer(gpu::USAGE);
        let meter = Meter::new(setup, true)?;
        Ok(Totals { families, meter, tallies: PerWorkload::default(), first_collection: None })
    }

    pub fn report(&mut self, snapshot: &Snapshot, output: &mut Output) {
        self.start_reading_gpus_when_due(snapshot);
        for workload in snapshot.workloads() {
            let tally = self.tallies.entry(workload, Tally::default);
            self.meter.update(workload, tally);
            for (figure, family) in &self.families {
                output.set(*family, workload.labels(), tally.figures[*figure]);
            }
        }
    }

    fn start_reading_gpus_when_due(&mut self, snapshot: &Snapshot) {
        let now = snapshot.monotonic_time();
        let is_job = snapshot.workloads().all(|workload| workload.watch().is_some());
        let age = now.saturating_sub(*self.first_collection.get_or_insert(now));
        if let Some(gpu) = &self.meter.gpu
            && (!is_job || age >= GPU_START_DELAY)
        {
            gpu.start_reading(snapshot);
        }
    }
}
