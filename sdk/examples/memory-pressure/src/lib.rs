//! Early warning of containers that are running out of memory: they stall, or they grow towards their limit.

use std::collections::VecDeque;
use std::time::Duration;

use gaugelet_sdk::{
    Buckets, Family, Histogram, Measure, Output, PerWorkload, Plugin, Rate, Result, Setup,
    Snapshot, log, memory, pressure,
};

const BOUNDS: [f64; 6] = [0.001, 0.01, 0.05, 0.1, 0.25, 0.5];
/// Growth is taken over this many samples, so that one burst is no trend.
const WINDOW: usize = 6;

#[derive(serde::Deserialize)]
struct Settings {
    stalled_above: f64,
    /// Seconds.
    horizon: f64,
}

struct MemoryPressure {
    settings: Settings,
    stalled: Measure,
    used: Measure,
    limit: Measure,
    histories: PerWorkload<History>,
    stall_shares: Histogram,
    seconds_left: Family,
    warning: Family,
}

struct History {
    stalling: Rate,
    stall_shares: Buckets,
    working_sets: VecDeque<(Duration, f64)>,
    is_warned: bool,
}

impl History {
    /// How long until the limit, if it is growing.
    fn seconds_left(&mut self, now: Duration, used: f64, limit: f64) -> Option<f64> {
        self.working_sets.push_back((now, used));
        let is_full = self.working_sets.len() > WINDOW;
        let (then, earlier) = is_full.then(|| self.working_sets.pop_front())??;
        (used > earlier)
            .then(|| (limit - used).max(0.0) * (now - then).as_secs_f64() / (used - earlier))
    }
}

impl Plugin for MemoryPressure {
    type Settings = Settings;

    fn configure(settings: Settings, setup: &mut Setup) -> Result<MemoryPressure> {
        Ok(MemoryPressure {
            settings,
            stalled: setup.measure(&pressure::MEMORY_SOME)?,
            used: setup.measure(&memory::WORKING_SET)?,
            limit: setup.measure(&memory::LIMIT)?,
            histories: PerWorkload::default(),
            stall_shares: setup.histogram(
                "memory_pressure_stall_ratio",
                "Share of each interval spent waiting for memory.",
                &BOUNDS,
            )?,
            seconds_left: setup.gauge(
                "memory_pressure_time_to_limit_seconds",
                "Time until the limit, while the working set grows.",
            )?,
            warning: setup.gauge(
                "memory_pressure_warning",
                "1 while the container stalls, or nears its limit.",
            )?,
        })
    }

    fn collect(&mut self, snapshot: &Snapshot, output: &mut Output) -> Result<()> {
        let now = snapshot.monotonic_time();
        for container in snapshot.containers() {
            let history = self.histories.entry(container, || History {
                stalling: Rate::default(),
                stall_shares: self.stall_shares.buckets(),
                working_sets: VecDeque::new(),
                is_warned: false,
            });
            let (stalled, room) = (
                container.get(&self.stalled),
                container.get(&self.used).zip(container.get(&self.limit)),
            );
            let share = history.stalling.update(now, stalled);
            let left = room.and_then(|(used, limit)| history.seconds_left(now, used, limit));
            let is_in_danger = share > Some(self.settings.stalled_above)
                || left.is_some_and(|left| left < self.settings.horizon);
            if is_in_danger && !history.is_warned {
                log::warn(&format!(
                    "{} is running out of memory",
                    container.name().unwrap_or(container.path())
                ));
            }
            history.is_warned |= is_in_danger;

            history.stall_shares.observe(share);
            if stalled.is_some() {
                output.set_buckets(container.labels(), &history.stall_shares);
            }
            output.set(self.seconds_left, container.labels(), left);
            output.set(
                self.warning,
                container.labels(),
                (stalled.is_some() || room.is_some()).then_some(f64::from(is_in_danger)),
            );
        }
        Ok(())
    }
}

gaugelet_sdk::export!(MemoryPressure);

#[cfg(test)]
mod tests {
    use gaugelet_sdk::testing::Harness;

    use super::*;

    #[test]
    fn each_intervals_stall_is_counted_and_a_long_one_warns() -> Result<()> {
        let mut harness = Harness::<MemoryPressure>::new("")?;
        harness.container("unreadable");
        let mut warnings = Vec::new();
        for micros in [0, 0, 300_000, 3_300_000] {
            harness.container("db").set_in_row("cgroup2:memory.pressure", "some", "total", micros);
            warnings.push(harness.collect()?.get("memory_pressure_warning", &[]));
        }
        assert_eq!(warnings, [0.0, 0.0, 0.0, 1.0].map(Some));
        let (counts, sum) =
            harness.collect()?.histogram("memory_pressure_stall_ratio", &[("name", "db")]).unwrap();
        assert_eq!((counts, (sum * 100.0).round()), (vec![2, 0, 1, 0, 0, 1, 0], 33.0));
        Ok(())
    }

    #[test]
    fn steady_growth_gives_the_time_to_the_limit() -> Result<()> {
        let mut harness = Harness::<MemoryPressure>::new("horizon = '1m'")?;
        for step in 0..=6 {
            harness.container("leaky").memory(100.0 * f64::from(step)).memory_limit(1000);
            let collected = harness.collect()?;
            assert_eq!(
                collected.get("memory_pressure_time_to_limit_seconds", &[]),
                (step == 6).then_some(40.0)
            );
            assert_eq!(collected.get("memory_pressure_warning", &[]), Some(f64::from(step == 6)));
        }
        Ok(())
    }
}
