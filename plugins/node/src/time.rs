//! The clock, and how well it is kept.

use gaugelet_sdk::{Result, Setup};

use crate::Settings;
use crate::collectors::Collect;
use crate::files::Files;

/// `adjtimex` gives frequencies in parts per million, with 16 bits of fraction.
const FREQUENCY_UNIT: f64 = 1e6 * 65_536.0;
/// The bit of `status` that makes `offset` and `jitter` nanoseconds, and not microseconds.
const STA_NANO: u64 = 0x2000;
/// The `state` of a clock that is not synchronised.
const TIME_ERROR: f64 = 5.0;

/// A key of `machine:timex`, its family, and how many of its units make one of the family's.
const TIMEX: [(&str, &str, f64); 17] = [
    ("state", "timex_sync_status", 1.0),
    ("offset", "timex_offset_seconds", 1e6),
    ("freq", "timex_frequency_adjustment_ratio", FREQUENCY_UNIT),
    ("maxerror", "timex_maxerror_seconds", 1e6),
    ("esterror", "timex_estimated_error_seconds", 1e6),
    ("status", "timex_status", 1.0),
    ("constant", "timex_loop_time_constant", 1.0),
    ("tick", "timex_tick_seconds", 1e6),
    ("ppsfreq", "timex_pps_frequency_hertz", FREQUENCY_UNIT),
    ("jitter", "timex_pps_jitter_seconds", 1e6),
    ("shift", "timex_pps_shift_seconds", 1.0),
    ("stabil", "timex_pps_stability_hertz", FREQUENCY_UNIT),
    ("jitcnt", "timex_pps_jitter_total", 1.0),
    ("calcnt", "timex_pps_calibration_total", 1.0),
    ("errcnt", "timex_pps_error_total", 1.0),
    ("stbcnt", "timex_pps_stability_exceeded_total", 1.0),
    ("tai", "timex_tai_offset_seconds", 1.0),
];

pub fn time(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let sources = Files::new(
        setup,
        "/sys/devices/system/clocksource/clocksource*/{available,current}_clocksource",
    )?;
    Ok(Box::new(move |snapshot, metrics| {
        metrics.gauge(
            "time_seconds",
            "The machine's clock, in Unix seconds.",
            &[],
            snapshot.unix_time().as_secs_f64(),
        );
        for (device, files) in sources.directories(snapshot) {
            for which in ["available", "current"] {
                for source in files.text(&format!("{which}_clocksource")).split_ascii_whitespace() {
                    let labels = [
                        ("device", device.trim_start_matches("clocksource")),
                        ("clocksource", source),
                    ];
                    metrics.gauge(
                        &format!("time_clocksource_{which}_info"),
                        "Always 1, with a source of time.",
                        &labels,
                        1.0,
                    );
                }
            }
        }
        Some(())
    }))
}

/// <https://man7.org/linux/man-pages/man2/adjtimex.2.html>
pub fn timex(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let status = setup.reading::<u64>("machine:timex", "status")?;
    let readings = TIMEX.iter().map(|(key, ..)| setup.reading::<f64>("machine:timex", key));
    let readings: Vec<_> = readings.collect::<Result<_>>()?;
    Ok(Box::new(move |snapshot, metrics| {
        let is_nano = snapshot.machine().get(&status)? & STA_NANO != 0;
        for ((key, name, per_unit), reading) in TIMEX.into_iter().zip(&readings) {
            let value = snapshot.machine().get(reading)? / per_unit;
            let value = match key {
                "state" => f64::from(value != TIME_ERROR),
                "freq" => 1.0 + value,
                "offset" | "jitter" if is_nano => value / 1e3,
                _ => value,
            };
            metrics.by_name(
                name,
                "A figure of the clock's synchronisation, from adjtimex.",
                &[],
                value,
            );
        }
        Some(())
    }))
}
