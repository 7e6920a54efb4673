//! The figures that `top` and the page show, and how each is written.

use super::figures::OOM_KILLS;

/// Stands for a missing figure, which is never shown as zero.
pub const NOT_MEASURED: &str = "-";

pub struct Column {
    /// The column's name in `--sort` and in the page's query.
    pub key: &'static str,
    pub title: &'static str,
    /// The tooltip on the page.
    pub meaning: &'static str,
    /// The key in the JSON.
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

const fn column(
    key: &'static str,
    title: &'static str,
    meaning: &'static str,
    figure: &'static str,
    unit: Unit,
) -> Column {
    Column { key, title, meaning, figure, unit }
}

/// The table's columns.
pub static COLUMNS: [Column; 10] = [
    column("cpu", "CPU", "CPU, where 100% is one", "cpus", Percent),
    column("throttled", "Throttled", "Quota periods throttled", "throttled_ratio", Percent),
    column("memory", "Memory", "Working set", "memory_bytes", Bytes),
    column("pressure", "Pressure", "Time spent waiting for a resource", "pressure_ratio", Percent),
    column("read", "Read/s", "Bytes read a second", "read_bytes_per_second", Bytes),
    column("write", "Write/s", "Bytes written a second", "written_bytes_per_second", Bytes),
    column("rx", "Rx/s", "Bytes received a second", "received_bytes_per_second", Bytes),
    column("tx", "Tx/s", "Bytes sent a second", "sent_bytes_per_second", Bytes),
    column("gpu", "GPU", "GPU, where 100% is one", "gpus", Percent),
    column("gpu-memory", "GPU mem", "GPU memory", "gpu_memory_bytes", Bytes),
];

/// Each limit has the key of the column that it limits.
pub static LIMITS: [Column; 2] = [
    column("cpu", "CPU limit", "", "cpu_limit_cpus", Percent),
    column("memory", "Memory limit", "", "memory_limit_bytes", Bytes),
];

/// The figures that only a workload's detail shows.
pub static DETAILS: [Column; 1] = [column("", "OOM kills", "", OOM_KILLS, Count)];

/// For writing a figure that has no column.
pub static PERCENT: Column = column("", "", "", "", Percent);
pub static BYTES: Column = column("", "", "", "", Bytes);

impl Column {
    pub fn limit(&self) -> Option<&'static Column> {
        LIMITS.iter().find(|limit| limit.key == self.key)
    }

    /// Fits about six characters, so a size is `1.5G` here and `1.5 GiB` elsewhere.
    pub fn format(&self, value: f64) -> String {
        match self.unit {
            Percent => format!("{}%", three_digits(value * 100.0)),
            Count => format!("{value:.0}"),
            Bytes => match (value as u64).checked_ilog(1024).unwrap_or(0) as usize {
                0 => format!("{value:.0}"),
                power => {
                    let scaled = value / 1024f64.powi(power as i32);
                    three_digits(scaled) + &"KMGTPE"[power - 1..power]
                }
            },
        }
    }

    pub fn format_or_dash(&self, value: Option<f64>) -> String {
        value.map_or_else(|| NOT_MEASURED.to_owned(), |value| self.format(value))
    }

    /// A round value for the top of a chart. It has a floor, so that noise does not look like load.
    pub fn chart_top(&self, highest: f64) -> f64 {
        let (floor, base) =
            if matches!(self.unit, Bytes) { (16384.0, 1024f64) } else { (0.04, 10.0) };
        let least = highest.max(floor);
        let unit = base.powf(least.log(base).floor());
        let decade = unit * 10f64.powf((least / unit).log10().floor());
        let mut tops = [1.0, 1.2, 1.6, 2.0, 3.0, 4.0, 6.0, 8.0].into_iter().map(|top| top * decade);
        tops.find(|top| *top >= least).unwrap_or(10.0 * decade)
    }
}

fn three_digits(value: f64) -> String {
    if value != 0.0 && value < 99.95 { format!("{value:.1}") } else { format!("{value:.0}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_short() {
        let cpu = &COLUMNS[0];
        let memory = &COLUMNS[2];
        let percents = [0.0, 0.0004, 0.256, 0.9999, 12.0].map(|value| cpu.format(value));
        assert_eq!(percents, ["0%", "0.0%", "25.6%", "100%", "1200%"]);
        let sizes = [0.0, 1023.0, 1536.0, 1e6, 1e30].map(|value| memory.format(value));
        assert_eq!(sizes[..4], ["0", "1023", "1.5K", "977K"]);
        assert!(sizes[4].ends_with('E'));
    }
}
