//! GPUs that a container holds and nobody uses.

use std::collections::BTreeMap;
use std::time::Duration;

use gaugelet_sdk::{Family, Measure, Output, PerWorkload, Plugin, Result, Setup, Snapshot, gpu};

#[derive(serde::Deserialize)]
struct Settings {
    busy_above: f64,
    /// Seconds.
    grace: f64,
}

struct GpuIdle {
    settings: Settings,
    allocations: gpu::Allocations,
    utilization: Measure,
    /// For each card that it holds, by UUID.
    idle_since: PerWorkload<BTreeMap<String, Duration>>,
    idle_seconds: Family,
    wasted: Family,
}

impl Plugin for GpuIdle {
    type Settings = Settings;

    fn configure(settings: Settings, setup: &mut Setup) -> Result<GpuIdle> {
        if !(0.0..1.0).contains(&settings.busy_above) {
            return Err("setting `busy_above`: it must be at least 0, and below 1".into());
        }
        Ok(GpuIdle {
            settings,
            allocations: gpu::Allocations::new(setup)?,
            utilization: setup.measure(&gpu::UTILIZATION)?,
            idle_since: PerWorkload::default(),
            idle_seconds: setup.gauge(
                "gpu_held_idle_seconds",
                "How long the card has been idle while this container held it.",
            )?,
            wasted: setup.gauge("gpu_held_wasted", "1 once that is longer than the grace.")?,
        })
    }

    fn collect(&mut self, snapshot: &Snapshot, output: &mut Output) -> Result<()> {
        let now = snapshot.monotonic_time();
        for container in snapshot.containers() {
            let idle_since = self.idle_since.entry(container, BTreeMap::new);
            for card in self.allocations.cards(container) {
                let utilization = card.get(&self.utilization);
                let seconds = if utilization.is_some_and(|share| share <= self.settings.busy_above)
                {
                    Some(
                        (now - *idle_since.entry(card.key().to_owned()).or_insert(now))
                            .as_secs_f64(),
                    )
                } else {
                    idle_since.remove(card.key());
                    // A card that does not say, such as one that is down or in MIG mode, is not known to be busy.
                    utilization.map(|_| 0.0)
                };
                let labels = container.labels().with(&[("UUID", card.key())]);
                output.set(self.idle_seconds, &labels, seconds);
                output.set(
                    self.wasted,
                    &labels,
                    seconds.map(|seconds| f64::from(seconds > self.settings.grace)),
                );
            }
        }
        Ok(())
    }
}

gaugelet_sdk::export!(GpuIdle);

#[cfg(test)]
mod tests {
    use gaugelet_sdk::testing::{Given, Harness};

    use super::*;

    #[test]
    fn idle_time_adds_up_until_the_card_is_used_or_unreadable() -> Result<()> {
        let mut harness = Harness::<GpuIdle>::new("grace = '15s'")?;
        harness.container("notebook").give_gpu("GPU-a");
        for (percent, expected) in [
            (Given::from(0), Some([0.0, 0.0])),
            (5.into(), Some([10.0, 0.0])),
            (0.into(), Some([20.0, 1.0])),
            (60.into(), Some([0.0, 0.0])),
            (Given::Absent, None),
            (0.into(), Some([0.0, 0.0])),
        ] {
            harness.machine().set_in_row("gpu:devices", "GPU-a", "utilization_percent", percent);
            let collected = harness.collect()?;
            let found = ["gpu_held_idle_seconds", "gpu_held_wasted"]
                .map(|family| collected.get(family, &[("name", "notebook"), ("UUID", "GPU-a")]));
            assert_eq!(found, expected.map_or([None; 2], |both| both.map(Some)));
        }
        Ok(())
    }
}
