//! Each CPU's time, clock, scheduling and interrupts.

use std::collections::{BTreeMap, BTreeSet};

use gaugelet_sdk::{Result, Setup};

use crate::Settings;
use crate::collectors::Collect;
use crate::files::{Files, numbers};
use crate::metrics::Metrics;

/// The columns of a CPU's line in `/proc/stat`. Its guests' user and nice time follow them.
const MODES: [&str; 8] = ["user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal"];
const IDLE: usize = 3;
/// `/proc/stat` counts in hundredths of a second on every architecture that Gaugelet runs on.
const TICKS_PER_SECOND: f64 = 100.0;
/// Idle time that falls by more than this many ticks means that the CPU was plugged in anew.
const MAX_STEP_BACK: f64 = 300.0;

const FREQUENCIES: [(&str, &str); 6] = [
    ("cpuinfo_cur_freq", "cpu_frequency_hertz"),
    ("cpuinfo_min_freq", "cpu_frequency_min_hertz"),
    ("cpuinfo_max_freq", "cpu_frequency_max_hertz"),
    ("scaling_cur_freq", "cpu_scaling_frequency_hertz"),
    ("scaling_min_freq", "cpu_scaling_frequency_min_hertz"),
    ("scaling_max_freq", "cpu_scaling_frequency_max_hertz"),
];

/// Each line such as `cpu3 71 0 591`, as the CPU's number and the rest.
fn cpu_lines(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = text.lines().filter_map(|line| line.strip_prefix("cpu")?.split_once(' '));
    lines.filter(|(cpu, _)| !cpu.is_empty())
}

pub fn times(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let stat = Files::new(setup, "/proc/stat")?;
    let isolated = setup.reading::<str>("file:/sys/devices/system/cpu/isolated", "#text")?;
    let throttles = Files::new(
        setup,
        "/sys/devices/system/cpu/cpu*/thermal_throttle/{core,package}_throttle_count",
    )?;
    let topology = [
        setup.reading::<str>("machine:cpus", "physical_package_id")?,
        setup.reading("machine:cpus", "core_id")?,
    ];
    let mut highest = BTreeMap::<String, Vec<f64>>::new();
    Ok(Box::new(move |snapshot, metrics| {
        for (cpu, rest) in cpu_lines(stat.text(snapshot)?) {
            let ticks: Vec<_> = numbers(rest).collect::<Option<_>>()?;
            let kept = highest.entry(cpu.to_owned()).or_default();
            keep_rising(kept, ticks);
            report_times(cpu, kept, metrics);
        }
        let ranges = snapshot.machine().get(&isolated).unwrap_or_default().split(',');
        for cpu in ranges.filter_map(parse_range).flatten() {
            let help = "1 for each CPU that the scheduler leaves alone.";
            metrics.gauge("cpu_isolated", help, &[("cpu", &cpu.to_string())], 1.0);
        }
        let mut seen = BTreeSet::new();
        for (cpu, counts) in throttles.directories(snapshot) {
            let row = snapshot.machine().row(cpu.trim_start_matches("cpu"));
            let [Some(package), Some(core)] = topology.map(|id| row.get(&id)) else { continue };
            for (part, core) in [("package", ""), ("core", core)] {
                let count = counts
                    .number(&format!("{part}_throttle_count"))
                    .filter(|_| seen.insert((package, core)));
                let labels = [("package", package), ("core", core)];
                metrics.counter(
                    &format!("cpu_{part}_throttles_total"),
                    "Times that heat has slowed it.",
                    &labels,
                    count,
                );
            }
        }
        Some(())
    }))
}

/// The kernel's idle and iowait times can fall a little, which `rate()` would take for a reset.
fn keep_rising(kept: &mut Vec<f64>, ticks: Vec<f64>) {
    let is_reset =
        kept.get(IDLE).zip(ticks.get(IDLE)).is_none_or(|(old, new)| old - new >= MAX_STEP_BACK);
    if is_reset {
        *kept = ticks;
    } else {
        kept.iter_mut().zip(ticks).for_each(|(old, new)| *old = old.max(new));
    }
}

fn report_times(cpu: &str, ticks: &[f64], metrics: &mut Metrics<'_>) {
    let mut seconds = ticks.iter().map(|ticks| ticks / TICKS_PER_SECOND);
    for mode in MODES {
        let labels = [("cpu", cpu), ("mode", mode)];
        metrics.counter(
            "cpu_seconds_total",
            "The CPU's time in each mode.",
            &labels,
            seconds.next(),
        );
    }
    for mode in ["user", "nice"] {
        let help = "The CPU's time in virtual machines, which is part of its time in that mode.";
        metrics.counter(
            "cpu_guest_seconds_total",
            help,
            &[("cpu", cpu), ("mode", mode)],
            seconds.next(),
        );
    }
}

/// `3` or `3-5`.
fn parse_range(text: &str) -> Option<std::ops::RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.parse().ok()?..=last.parse().ok()?)
}

pub fn frequencies(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let files = Files::new(
        setup,
        "/sys/devices/system/cpu/cpu*/cpufreq/{cpuinfo_cur_freq,cpuinfo_min_freq,cpuinfo_max_freq,scaling_cur_freq,scaling_min_freq,scaling_max_freq,scaling_governor,scaling_available_governors}",
    )?;
    Ok(Box::new(move |snapshot, metrics| {
        for (cpu, policy) in files.directories(snapshot) {
            let cpu = cpu.trim_start_matches("cpu");
            for (file, name) in FREQUENCIES {
                let hertz = policy.number(file).map(|kilohertz| kilohertz * 1e3);
                metrics.gauge(
                    name,
                    "A frequency of the CPU, as cpufreq gives it.",
                    &[("cpu", cpu)],
                    hertz,
                );
            }
            for governor in policy.text("scaling_available_governors").split_ascii_whitespace() {
                let is_used = f64::from(governor == policy.text("scaling_governor"));
                metrics.gauge(
                    "cpu_scaling_governor",
                    "1 for the governor in use.",
                    &[("cpu", cpu), ("governor", governor)],
                    is_used,
                );
            }
        }
        Some(())
    }))
}

/// <https://docs.kernel.org/scheduler/sched-stats.html>
pub fn schedstat(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let file = Files::new(setup, "/proc/schedstat")?;
    Ok(Box::new(move |snapshot, metrics| {
        for (cpu, rest) in cpu_lines(file.text(snapshot)?) {
            let mut values = numbers(rest).skip(6);
            for (name, help, per_unit) in [
                ("schedstat_running_seconds_total", "Time that tasks ran on the CPU.", 1e9),
                ("schedstat_waiting_seconds_total", "Time that tasks waited for the CPU.", 1e9),
                ("schedstat_timeslices_total", "Turns that tasks had on the CPU.", 1.0),
            ] {
                metrics.counter(name, help, &[("cpu", cpu)], values.next()?? / per_unit);
            }
        }
        Some(())
    }))
}

/// Lines such as `  8:  1  0  IR-IO-APIC-edge  rtc0`, under a line of the CPUs that are online.
pub fn interrupts(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let file = Files::new(setup, "/proc/interrupts")?;
    Ok(Box::new(move |snapshot, metrics| {
        let mut lines = file.text(snapshot)?.lines();
        let cpus: Vec<_> = lines
            .next()?
            .split_ascii_whitespace()
            .map(|name| name.trim_start_matches("CPU"))
            .collect();
        for (name, rest) in lines.filter_map(|line| line.trim_start().split_once(':')) {
            let words: Vec<_> = rest.split_ascii_whitespace().collect();
            // A line such as `ERR: 0` is for no one CPU.
            let Some((counts, about @ [first, devices @ ..])) = words.split_at_checked(cpus.len())
            else {
                continue;
            };
            let (info, devices) = match name.parse::<u32>() {
                Ok(_) => ((*first).to_owned(), devices.join(" ")),
                Err(_) => (about.join(" "), String::new()),
            };
            for (cpu, count) in cpus.iter().zip(counts) {
                let labels =
                    [("cpu", *cpu), ("type", name), ("info", &info), ("devices", &devices)];
                metrics.counter(
                    "interrupts_total",
                    "Interrupts that the CPU has served.",
                    &labels,
                    count.parse().ok(),
                );
            }
        }
        Some(())
    }))
}
