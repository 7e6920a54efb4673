//! The figures that `top` and the page show, and how each is written.

/// In place of a missing figure, which is never shown as zero.
pub const NOT_MEASURED: &str = "-";
/// The figure that counts a workload's OOM kills.
pub const OOM_KILLS: &str = "oom_kills";

pub struct Column {
    /// What it is called in `--sort` and in the page's query.
    pub key: &'static str,
    pub title: &'static str,
    pub meaning: &'static str,
    pub figure: &'static str,
    unit: Unit,
}

#[derive(Clone, Copy)]
enum Unit {
    Percent,
    Bytes,
    Count,
}

use Unit::{Bytes, Count, Percent};

const fn column(names: [&'static str; 4], unit: Unit) -> Column {
    let [key, title, meaning, figure] = names;
    Column { key, title, meaning, figure, unit }
}

/// These have a history.
pub static COLUMNS: [Column; 10] = [
    column(["cpu", "CPU", "CPU, where 100% is one", "cpus"], Percent),
    column(["throttled", "Throttled", "Quota periods throttled", "throttled_ratio"], Percent),
    column(["memory", "Memory", "Working set", "memory_bytes"], Bytes),
    column(
        ["pressure", "Pressure", "Time spent waiting for a resource", "pressure_ratio"],
        Percent,
    ),
    column(["read", "Read/s", "Bytes read a second", "read_bytes_per_second"], Bytes),
    column(["write", "Write/s", "Bytes written a second", "written_bytes_per_second"], Bytes),
    column(["rx", "Rx/s", "Bytes received a second", "received_bytes_per_second"], Bytes),
    column(["tx", "Tx/s", "Bytes sent a second", "sent_bytes_per_second"], Bytes),
    column(["gpu", "GPU", "GPU, where 100% is one", "gpus"], Percent),
    column(["gpu-memory", "GPU mem", "GPU memory", "gpu_memory_bytes"], Bytes),
];

/// Each has the key of the column that it bears on.
pub static LIMITS: [Column; 2] = [
    column(["cpu", "CPU limit", "", "cpu_limit_cpus"], Percent),
    column(["memory", "Memory limit", "", "memory_limit_bytes"], Bytes),
];

/// These are shown only in a workload's detail.
pub static DETAILS: [Column; 4] = [
    column(["", "OOM kills", "", OOM_KILLS], Count),
    column(["", "CPU pressure", "", "cpu_pressure_ratio"], Percent),
    column(["", "Memory pressure", "", "memory_pressure_ratio"], Percent),
    column(["", "I/O pressure", "", "io_pressure_ratio"], Percent),
];

impl Column {
    /// In six characters or so. Sizes are powers of 1024.
    pub fn format_number(&self, value: f64) -> String {
        let short = |value: f64| format!("{value:.*}", usize::from(value != 0.0 && value < 99.95));
        match self.unit {
            Percent => format!("{}%", short(value * 100.0)),
            Count => format!("{value:.0}"),
            Bytes => match (value as u64).checked_ilog(1024).unwrap_or(0) as usize {
                0 => format!("{value:.0}"),
                power => short(value / 1024f64.powi(power as i32)) + &"KMGTPE"[power - 1..power],
            },
        }
    }

    pub fn spell_or_dash(&self, value: Option<f64>) -> String {
        value.map_or_else(|| NOT_MEASURED.to_owned(), |value| self.format_number(value))
    }

    /// What a chart's top stands for. It has a floor, so that noise does not look like load.
    pub fn chart_top(&self, values: &[Option<f32>]) -> f32 {
        let floor = if matches!(self.unit, Bytes) { 16384.0 } else { 0.05 };
        values.iter().flatten().copied().fold(floor, f32::max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_short() {
        let (cpu, memory) = (&COLUMNS[0], &COLUMNS[2]);
        let percents = [0.0, 0.0004, 0.256, 0.9999, 12.0].map(|value| cpu.format_number(value));
        assert_eq!(percents, ["0%", "0.0%", "25.6%", "100%", "1200%"]);
        let sizes = [0.0, 1023.0, 1536.0, 1e6, 1e30].map(|value| memory.format_number(value));
        assert_eq!(sizes[..4], ["0", "1023", "1.5K", "977K"]);
        assert!(sizes[4].ends_with('E'));
    }
}
