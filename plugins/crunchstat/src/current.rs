//! The lines that crunchstat-summary reads.
//!
//! ```text
//! mem 0 swap 27 pgmajfault 68902912 rss
//! cpu 0.7033 user 1.0473 sys 2.00 cpus -- interval 10.0001 seconds 0.0100 user 0.0000 sys
//! ```

use crate::Interval;
use crate::counters::{Pair, Step};
use crate::sample::MEMORY_NAMES;

pub fn write(interval: &Interval<'_>, whole_cpus: bool, lines: &mut Vec<String>) {
    let now = interval.now;
    let memory = now
        .memory
        .iter()
        .zip(MEMORY_NAMES)
        .filter_map(|(value, name)| Some(format!(" {} {name}", (*value)? as u64)));
    let memory: String = memory.collect();
    if !memory.is_empty() {
        lines.push(format!("mem{memory}"));
    }
    for step in interval.steps(|sample| &sample.cpu) {
        let times = |[user, system]: Pair| format!("{user:.4} user {system:.4} sys");
        let cpus = now.cpus.map(|cpus| {
            if whole_cpus { format!(" {} cpus", cpus.ceil()) } else { format!(" {cpus:.2} cpus") }
        });
        lines.push(format!(
            "cpu {}{}{}",
            times(step.total),
            cpus.unwrap_or_default(),
            ending(step.growth, times)
        ));
    }
    let bytes = |category: &str, [first, second]: [&str; 2], step: &Step<'_>| {
        let spell = |pair: Pair| format!("{} {first} {} {second}", pair[0] as u64, pair[1] as u64);
        format!("{category}:{} {}{}", step.key, spell(step.total), ending(step.growth, spell))
    };
    lines.extend(
        interval
            .steps(|sample| &sample.disks)
            .iter()
            .map(|step| bytes("blkio", ["write", "read"], step)),
    );
    lines.extend(
        interval
            .steps(|sample| &sample.interfaces)
            .iter()
            .map(|step| bytes("net", ["tx", "rx"], step)),
    );
    if let Some(temp) = now.temp {
        let [available, used, total] =
            [temp.available, temp.used, temp.total].map(|bytes| bytes as u64);
        let change = ending(interval.temp_change(), |change| format!("{} used", change as i64));
        lines.push(format!("statfs {available} available {used} used {total} total{change}"));
    }
}

fn ending<T>(change: Option<(f64, T)>, spell: impl Fn(T) -> String) -> String {
    change
        .map(|(seconds, change)| format!(" -- interval {seconds:.4} seconds {}", spell(change)))
        .unwrap_or_default()
}
