use gaugelet_sdk::{Family, Measure, Output, Plugin, Result, Setup, Snapshot, memory};

/// As `plugin.toml` declares them.
#[derive(serde::Deserialize)]
struct Settings {
    containers_only: bool,
}

struct MemoryFill {
    settings: Settings,
    used: Measure,
    limit: Measure,
    fill: Family,
}

impl Plugin for MemoryFill {
    type Settings = Settings;

    fn configure(settings: Settings, setup: &mut Setup) -> Result<Self> {
        Ok(MemoryFill {
            settings,
            used: setup.measure(&memory::WORKING_SET)?,
            limit: setup.measure(&memory::LIMIT_OR_RAM)?,
            fill: setup.gauge("my_plugin_memory_fill_ratio", "Working set over the limit.")?,
        })
    }

    fn collect(&mut self, snapshot: &Snapshot, output: &mut Output) -> Result<()> {
        for workload in snapshot.workloads() {
            if self.settings.containers_only && workload.container_id().is_none() {
                continue;
            }
            if let (Some(used), Some(limit)) = (workload.get(&self.used), workload.get(&self.limit))
            {
                output.set(self.fill, workload.labels(), used / limit);
            }
        }
        Ok(())
    }
}

gaugelet_sdk::export!(MemoryFill);

#[cfg(test)]
mod tests {
    use gaugelet_sdk::testing::Harness;

    use super::*;

    #[test]
    fn it_reports_how_full_each_container_is() -> Result<()> {
        let mut harness = Harness::<MemoryFill>::new("containers_only = true")?;
        harness.container("web").memory(250.0).memory_limit(1000.0);
        harness.cgroup("/session").memory(250.0).memory_limit(1000.0);

        let collected = harness.collect()?;
        assert_eq!(collected.get("my_plugin_memory_fill_ratio", &[("name", "web")]), Some(0.25));
        assert_eq!(collected.count("my_plugin_memory_fill_ratio"), 1);
        Ok(())
    }
}
