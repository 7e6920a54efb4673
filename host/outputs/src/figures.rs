//! A workload's totals as text, for `run`'s summary and for a report, which have the same keys.

use gaugelet_manifest::units::format_size;
use gaugelet_util::text::printable;

pub trait Figures {
    fn figure(&self, key: &str) -> Option<f64>;

    /// As in `1.500 s busy`, where `suffix` is ` busy`.
    fn seconds(&self, key: &str, suffix: &str) -> Option<String> {
        self.figure(key).map(|seconds| format!("{seconds:.3} s{suffix}"))
    }

    fn size(&self, key: &str, suffix: &str) -> Option<String> {
        self.figure(key).map(|bytes| format_size(bytes as u64) + suffix)
    }

    /// The rows from the wall time to the OOM kills.
    fn rows(&self) -> String {
        let io =
            join([self.size("io_read_bytes", " read"), self.size("io_written_bytes", " written")]);
        let gpu = gpu(self);
        let oom_kills = self.figure("oom_kills").map(|kills| kills.to_string());
        [
            row("wall time", &self.seconds("wall_seconds", "").unwrap_or_default()),
            row("CPU", &cpu(self)),
            row("throttled", &throttling(self)),
            row("peak memory", &memory(self)),
            row("I/O", &io),
            if gpu.is_empty() { gpu } else { row("GPU", &gpu) },
            row("OOM kills", &oom_kills.unwrap_or_default()),
        ]
        .concat()
    }
}

/// An indented line with a title. An empty `value` is one that was not measured.
pub fn row(title: &str, value: &str) -> String {
    let value = if value.is_empty() { "not measured" } else { value.trim_end() };
    format!("  {title:13}{}\n", printable(value))
}

pub fn join(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn cpu(figures: &(impl Figures + ?Sized)) -> String {
    let user = figures.seconds("cpu_user_seconds", " user");
    let system = figures.seconds("cpu_system_seconds", " system");
    let split = user.zip(system).map(|(user, system)| format!(" ({user}, {system})"));
    let average = match (figures.figure("cpu_seconds"), figures.figure("wall_seconds")) {
        (Some(used), Some(wall)) if wall > 0.0 => {
            Some(format!("{:.2} CPUs on average", used / wall))
        }
        _ => None,
    };
    let limit = figures.figure("cpu_limit_cpus").map(|cpus| format!("limit {cpus}"));
    join([figures.seconds("cpu_seconds", &split.unwrap_or_default()), average, limit])
}

fn throttling(figures: &(impl Figures + ?Sized)) -> String {
    let periods = match (figures.figure("cpu_throttled_periods"), figures.figure("cpu_periods")) {
        (Some(throttled), Some(all)) if all > 0.0 => {
            Some(format!("in {throttled} of {all} periods"))
        }
        _ => None,
    };
    join([figures.seconds("cpu_throttled_seconds", ""), periods])
}

fn memory(figures: &(impl Figures + ?Sized)) -> String {
    join([
        figures.size("memory_peak_bytes", " with page cache"),
        figures.size("memory_peak_without_cache_bytes", " without page cache"),
        figures.size("memory_limit_bytes", "").map(|limit| format!("limit {limit}")),
    ])
}

fn gpu(figures: &(impl Figures + ?Sized)) -> String {
    join([
        figures.seconds("gpu_busy_seconds", " busy"),
        figures.seconds("gpu_held_seconds", " held"),
        figures.size("gpu_memory_peak_bytes", " peak memory"),
        figures.figure("gpu_energy_joules").map(|joules| format!("{joules:.0} J")),
    ])
}
