//! A card's own figures. The names are neutral, since `DCGM_` would say NVIDIA.

use gaugelet_drm::Card;
use gaugelet_sdk::{Family, Labels, Output, Reading, Result, Setup, Snapshot};

/// A family, its help, the files of which the first that exists gives it, and their units in one of its own.
const SINGLE: [(&str, &str, &[&str], f64); 8] = [
    (
        "gpu_card_utilization_ratio",
        "Share of this moment that it is busy.",
        &["gpu_busy_percent"],
        100.0,
    ),
    ("gpu_card_memory_utilization_ratio", "The same for its memory.", &["mem_busy_percent"], 100.0),
    ("gpu_card_memory_used_bytes", "Its own memory in use.", &["mem_info_vram_used"], 1.0),
    ("gpu_card_memory_total_bytes", "Its own memory.", &["mem_info_vram_total"], 1.0),
    (
        "gpu_card_system_memory_used_bytes",
        "The machine's memory that it uses.",
        &["mem_info_gtt_used"],
        1.0,
    ),
    (
        "gpu_card_power_watts",
        "Its power. An APU's includes its CPU.",
        &["power1_average", "power1_input"],
        1e6,
    ),
    ("gpu_card_power_limit_watts", "The limit on its power.", &["power1_cap", "power1_max"], 1e6),
    (
        "gpu_card_pcie_replays_total",
        "Packets that PCIe had to send again.",
        &["pcie_replay_count"],
        1.0,
    ),
];

const ERRORS: &str = "file:/sys/class/drm/card*/device/ras/*_err_count";

pub struct Figures {
    single: Vec<Family>,
    temperature: Family,
    energy: Family,
    clock: Family,
    ecc: Family,
    /// In MHz.
    i915_clock: Reading<f64>,
    xe_clocks: Reading<f64>,
    errors: [(&'static str, Reading<f64>); 2],
}

impl Figures {
    pub fn new(setup: &mut Setup) -> Result<Figures> {
        let single = SINGLE.iter().map(|(name, help, ..)| {
            if name.ends_with("_total") {
                setup.counter(name, help)
            } else {
                setup.gauge(name, help)
            }
        });
        Ok(Figures {
            single: single.collect::<Result<_>>()?,
            temperature: setup
                .gauge("gpu_card_temperature_celsius", "The temperature at each sensor.")?,
            energy: setup.counter(
                "gpu_card_energy_joules_total",
                "Energy used, as each sensor counts it.",
            )?,
            clock: setup.gauge("gpu_card_clock_hertz", "The frequency of each clock.")?,
            ecc: setup.counter("gpu_card_ecc_errors_total", "ECC errors in each block.")?,
            i915_clock: setup.reading("file:/sys/class/drm/card*/gt_act_freq_mhz", "")?,
            xe_clocks: setup
                .reading("file:/sys/class/drm/card*/device/tile*/gt*/freq0/act_freq", "")?,
            errors: [
                ("corrected", setup.reading(ERRORS, "ce")?),
                ("uncorrected", setup.reading(ERRORS, "ue")?),
            ],
        })
    }

    pub fn report(
        &self,
        snapshot: &Snapshot,
        card: &Card<'_>,
        labels: &Labels,
        output: &mut Output,
    ) {
        for (family, (.., files, per_unit)) in self.single.iter().zip(SINGLE) {
            let value = files.iter().find_map(|file| card.number(file));
            output.set(*family, labels, value.map(|value| value / per_unit));
        }
        for (sensor, millis) in card.sensors("temp") {
            output.set(self.temperature, &labels.with(&[("sensor", sensor)]), millis / 1e3);
        }
        // A card that does not measure one of its counters keeps it at 0.
        for (sensor, micros) in card.sensors("energy").filter(|(_, micros)| *micros > 0.0) {
            output.set(self.energy, &labels.with(&[("sensor", sensor)]), micros / 1e6);
        }

        let machine = snapshot.machine();
        let own_rows = |reading| {
            machine.rows(reading).filter_map(|row| {
                Some((row.key().strip_prefix(card.name)?.strip_prefix('/')?, row))
            })
        };
        let of_i915 =
            machine.row(card.name).get(&self.i915_clock).map(|megahertz| ("gt", megahertz));
        let of_xe = own_rows(&self.xe_clocks)
            .filter_map(|(unit, row)| Some((unit, row.get(&self.xe_clocks)?)));
        let of_intel = of_xe.chain(of_i915).map(|(clock, megahertz)| (clock, megahertz * 1e6));
        for (clock, hertz) in card.sensors("freq").chain(of_intel) {
            output.set(self.clock, &labels.with(&[("clock", clock)]), hertz);
        }
        for (kind, count) in &self.errors {
            for (file, row) in own_rows(count) {
                let block = file.trim_end_matches("_err_count");
                output.set(
                    self.ecc,
                    &labels.with(&[("block", block), ("type", kind)]),
                    row.get(count),
                );
            }
        }
    }
}
