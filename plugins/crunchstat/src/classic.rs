//! The lines of 2014.
//!
//! ```text
//! cpuset.cpus 2
//! cpuacct.stat user 49
//! blkio.io_service_bytes 8:0 read 4096
//! ```

use crate::Interval;

pub fn write(interval: &Interval<'_>, lines: &mut Vec<String>) {
    let now = interval.now;
    if let Some(count) =
        now.cpuset.filter(|count| interval.before.and_then(|before| before.cpuset) != Some(*count))
    {
        lines.push(format!("cpuset.cpus {}", count as u64));
    }
    for step in interval.steps(|sample| &sample.cpu) {
        if let Some(((seconds, growth), cpus)) = step.growth.zip(now.cpus) {
            let [user, system] = growth.map(|used| (100.0 * used / (seconds * cpus)) as u64);
            lines.extend([
                format!("cpuacct.stat user {user}"),
                format!("cpuacct.stat sys {system}"),
            ]);
        }
    }
    for step in interval.steps(|sample| &sample.disks) {
        if let Some((_, [written, read])) = step.growth {
            lines.push(format!("blkio.io_service_bytes {} read {}", step.key, read as u64));
            lines.push(format!("blkio.io_service_bytes {} write {}", step.key, written as u64));
        }
    }
    lines.extend(now.rss().map(|rss| format!("memory.stat rss {}", rss as u64)));
}
