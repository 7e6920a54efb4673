//! The charts of a workload's view, which the page draws as SVG and `top` in characters.

use super::columns::{BYTES, Column, PERCENT};
use super::detail::Detail;
use super::figures::{CPU_LIMIT, MEMORY, MEMORY_LIMIT, MEMORY_PEAK};

/// A limit this many times as high as any use is left above the chart, since it would flatten that.
const MAX_LIMIT_FACTOR: f64 = 20.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Stroke {
    First,
    Second,
    Third,
    Limit,
    /// Single points.
    Peak,
}

use Stroke::{First, Limit, Peak, Second, Third};

/// A figure, its label and how it is drawn.
type LineSpec = (&'static str, &'static str, Stroke);

#[rustfmt::skip]
static CHARTS: [(&str, &Column, &[LineSpec]); 8] = [
    ("Memory", &BYTES, &[
        (MEMORY, "working set", First),
        (MEMORY_LIMIT, "limit", Limit),
        (MEMORY_PEAK, "kernel's peak", Peak),
    ]),
    ("CPU", &PERCENT, &[("cpus", "used", First), (CPU_LIMIT, "limit", Limit)]),
    ("Throttled", &PERCENT, &[("throttled_ratio", "of quota periods", Second)]),
    ("Pressure", &PERCENT, &[
        ("cpu_pressure_ratio", "CPU", First),
        ("memory_pressure_ratio", "memory", Second),
        ("io_pressure_ratio", "I/O", Third),
    ]),
    ("I/O", &BYTES, &[
        ("read_bytes_per_second", "read/s", First),
        ("written_bytes_per_second", "written/s", Second),
    ]),
    ("Network", &BYTES, &[
        ("received_bytes_per_second", "received/s", First),
        ("sent_bytes_per_second", "sent/s", Second),
    ]),
    ("GPU", &PERCENT, &[("gpus", "used", First)]),
    ("GPU memory", &BYTES, &[("gpu_memory_bytes", "held", First)]),
];

pub struct Chart {
    pub title: &'static str,
    unit: &'static Column,
    /// The value at the top of the value axis, which begins at zero.
    pub top: f64,
    pub lines: Vec<Line>,
}

pub struct Line {
    label: &'static str,
    pub stroke: Stroke,
    /// Times and values. No line joins one stretch to the next.
    stretches: Vec<Vec<(f64, f64)>>,
}

impl Detail {
    /// Only those that have a figure.
    pub fn charts(&self) -> Vec<Chart> {
        let mut charts = Vec::new();
        for &(title, unit, specs) in &CHARTS {
            let lines = specs.iter().map(|&(figure, label, stroke)| Line {
                label,
                stroke,
                stretches: self.series.stretches(figure),
            });
            let mut lines: Vec<_> = lines.filter(|line| !line.stretches.is_empty()).collect();
            if let Some(limit) = self.oom.as_ref().and_then(|oom| oom.other_limit_bytes)
                && specs[0].0 == MEMORY
            {
                let stretches = vec![vec![(self.from, limit), (self.to, limit)]];
                lines.push(Line { label: "limit reached", stroke: Limit, stretches });
            }
            if !lines.is_empty() {
                charts.push(Chart {
                    title,
                    unit,
                    top: unit.chart_top(highest_shown(&lines)),
                    lines,
                });
            }
        }
        charts
    }
}

fn highest_shown(lines: &[Line]) -> f64 {
    let (limits, uses): (Vec<_>, Vec<_>) = lines.iter().partition(|line| line.stroke == Limit);
    let used = uses.into_iter().map(Line::highest).reduce(f64::max);
    let is_near = |limit: &f64| used.is_none_or(|used| *limit <= MAX_LIMIT_FACTOR * used);
    // A limit gets some room above it.
    let limits = limits.into_iter().map(Line::highest).filter(is_near).map(|limit| 1.05 * limit);
    limits.chain(used).fold(0.0, f64::max)
}

impl Line {
    fn values(&self) -> impl Iterator<Item = f64> {
        self.stretches.iter().flatten().map(|(_, value)| *value)
    }

    fn highest(&self) -> f64 {
        self.values().fold(0.0, f64::max)
    }
}

impl Chart {
    /// The parts of a line that are within the chart. Only a limit can be above it.
    pub fn shown_stretches(&self, line: &Line) -> Vec<Vec<(f64, f64)>> {
        let parts = line.stretches.iter().flat_map(|one| one.split(|(_, value)| *value > self.top));
        parts.filter(|part| !part.is_empty()).map(<[_]>::to_vec).collect()
    }

    /// The label on the value axis at this share of its height.
    pub fn value_label(&self, share: f64) -> String {
        self.unit.format(self.top * share).replace(".0", "")
    }

    /// As in `working set 1.5G, max 2.0G`, where the first is the last value.
    pub fn legend(&self, line: &Line) -> String {
        let last = self.unit.format_or_dash(line.values().last());
        let highest = self.unit.format(line.highest());
        let more = match line.stroke {
            Limit if line.highest() > self.top => " (far above)".to_owned(),
            Limit | Peak => String::new(),
            _ if highest == last => String::new(),
            _ => format!(", max {highest}"),
        };
        format!("{} {last}{more}", line.label)
    }
}
