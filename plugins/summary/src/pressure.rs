//! The share of time in which some of a workload's tasks waited for a resource.

use std::time::Duration;

use gaugelet_sdk::families::{Declared, Definition, declare, gauge};
use gaugelet_sdk::pressure::{CPU_SOME, IO_SOME, MEMORY_SOME};
use gaugelet_sdk::{Family, Labels, Output, Rate, Result, Setup, Workload};

/// Each family is the rate of its quantity.
const RESOURCES: [Definition; 3] = [
    gauge("summary_now_cpu_pressure_ratio", "Share of time waiting for a CPU.", CPU_SOME),
    gauge("summary_now_memory_pressure_ratio", "Share of time waiting for memory.", MEMORY_SOME),
    gauge("summary_now_io_pressure_ratio", "Share of time waiting for I/O.", IO_SOME),
];

pub struct Pressure {
    resources: Declared,
    highest: Family,
}

#[derive(Default)]
pub struct PressureRates([Rate; RESOURCES.len()]);

impl Pressure {
    pub fn new(setup: &mut Setup) -> Result<Pressure> {
        Ok(Pressure {
            resources: declare(setup, &RESOURCES)?,
            highest: setup.gauge("summary_now_pressure_ratio", "The highest of the pressures.")?,
        })
    }

    pub fn report(
        &self,
        workload: Workload<'_>,
        labels: &Labels,
        rates: &mut PressureRates,
        time: Duration,
        output: &mut Output,
    ) {
        let mut highest = None;
        for ((family, measure), rate) in self.resources.iter().zip(&mut rates.0) {
            // A file is read a moment before the collection's time, so a rate can come out above 1.
            let ratio = rate.update(time, workload.get(measure)).map(|ratio| ratio.min(1.0));
            output.set(*family, labels, ratio);
            if ratio > highest {
                highest = ratio;
            }
        }
        output.set(self.highest, labels, highest);
    }
}
