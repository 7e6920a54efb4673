//! What each team's containers have cost. The totals survive a restart, and include all the CPU time of ended containers.

use std::collections::BTreeMap;
use std::time::Duration;

use gaugelet_sdk::gpu::Allocations;
use gaugelet_sdk::{
    Family, Labels, Measure, Output, Plugin, Reading, Request, Response, Result, Setup, Snapshot,
    Workload, cpu, memory, state,
};
use serde::{Deserialize, Serialize};

const HOUR: f64 = 3600.0;
const GIB: f64 = (1u64 << 30) as f64;

#[derive(Deserialize)]
struct Settings {
    label: String,
    prices: Prices,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Prices {
    cpu_hour: f64,
    gib_hour: f64,
    gpu_hour: f64,
    #[serde(default)]
    gpu_models: BTreeMap<String, f64>,
}

#[derive(Default, Deserialize, Serialize)]
struct Ledger {
    /// By team, and then by resource.
    costs: BTreeMap<String, BTreeMap<String, f64>>,
    /// The CPU seconds that each live container has been charged for, by its `uid`. `None` before the very first collection.
    charged: Option<BTreeMap<String, f64>>,
}

struct TeamCost {
    settings: Settings,
    ledger: Ledger,
    last_collection: Option<Duration>,
    cpu: Measure,
    memory: Measure,
    gpus: Allocations,
    model: Reading<str>,
    cost: Family,
    no_labels: Labels,
}

impl Plugin for TeamCost {
    type Settings = Settings;

    fn configure(settings: Settings, setup: &mut Setup) -> Result<TeamCost> {
        let Prices { cpu_hour, gib_hour, gpu_hour, gpu_models } = &settings.prices;
        if [cpu_hour, gib_hour, gpu_hour]
            .into_iter()
            .chain(gpu_models.values())
            .any(|price| *price < 0.0)
        {
            return Err("setting `prices`: a price cannot be negative".into());
        }
        Ok(TeamCost {
            settings,
            ledger: state::load()?.unwrap_or_default(),
            last_collection: None,
            cpu: setup.measure(&cpu::SECONDS)?,
            memory: setup.measure(&memory::WORKING_SET)?,
            gpus: Allocations::new(setup)?,
            model: setup.reading("gpu:devices", "name")?,
            cost: setup.counter("team_cost_total", "What the team's containers have cost.")?,
            no_labels: Labels::none(),
        })
    }

    fn collect(&mut self, snapshot: &Snapshot, output: &mut Output) -> Result<()> {
        let now = snapshot.monotonic_time();
        let hours = self
            .last_collection
            .replace(now)
            .map_or(0.0, |last| now.saturating_sub(last).as_secs_f64() / HOUR);
        // What was used before the plugin's very first collection is not charged for.
        let is_first = self.ledger.charged.is_none();
        let mut before = self.ledger.charged.take().unwrap_or_default();
        let mut charged = BTreeMap::new();

        for workload in snapshot.ended().chain(snapshot.workloads()).filter(is_outermost_container)
        {
            // Each run of a container has its own `uid`. Without one, the id stands in, and it is
            // the ended run that takes what was charged under it.
            let container_id = workload.container_id().unwrap_or_default();
            let id = workload.uid().unwrap_or(container_id);
            let earlier = before.remove(id).or_else(|| before.remove(container_id));
            let used = workload.get(&self.cpu);
            let growth = match (earlier, used) {
                (Some(earlier), Some(used)) if used >= earlier => used - earlier,
                (_, Some(used)) if !is_first => used,
                _ => 0.0,
            };
            self.charge(workload, "cpu", growth / HOUR * self.settings.prices.cpu_hour);
            if workload.ended_at().is_none() {
                charged.extend(used.or(earlier).map(|used| (id.to_owned(), used)));
                let gibibytes = workload.get(&self.memory).unwrap_or_default() / GIB;
                self.charge(workload, "memory", gibibytes * hours * self.settings.prices.gib_hour);
                let hourly: f64 = self
                    .gpus
                    .cards(workload)
                    .iter()
                    .map(|card| self.gpu_price(card.get(&self.model)))
                    .sum();
                self.charge(workload, "gpu", hourly * hours);
            }
        }
        self.ledger.charged = Some(charged);

        for (team, costs) in &self.ledger.costs {
            for (resource, cost) in costs {
                output.set(
                    self.cost,
                    &self.no_labels.with(&[("team", team), ("resource", resource)]),
                    *cost,
                );
            }
        }
        // Nothing fails after an ending has been counted, or it would come again and count twice.
        state::save(&self.ledger)
    }

    fn respond(&mut self, _: &Request) -> Response {
        Response::json(&self.ledger.costs)
    }
}

impl TeamCost {
    fn charge(&mut self, workload: Workload<'_>, resource: &str, cost: f64) {
        let team = workload
            .label(&self.settings.label)
            .filter(|team| !team.is_empty())
            .unwrap_or("unassigned");
        *self
            .ledger
            .costs
            .entry(team.to_owned())
            .or_default()
            .entry(resource.to_owned())
            .or_insert(0.0) += cost;
    }

    /// The longest part that matches wins, so that `A10` does not price an `A100`.
    fn gpu_price(&self, model: Option<&str>) -> f64 {
        let prices = &self.settings.prices;
        let matching = prices
            .gpu_models
            .iter()
            .filter(|(part, _)| model.is_some_and(|model| model.contains(*part)));
        matching.max_by_key(|(part, _)| part.len()).map_or(prices.gpu_hour, |(_, price)| *price)
    }
}

/// One inside another is part of that one's figures.
fn is_outermost_container(workload: &Workload<'_>) -> bool {
    let mut around = std::iter::successors(workload.parent(), |parent| parent.parent());
    workload.container_id().is_some() && around.all(|parent| parent.container_id().is_none())
}

gaugelet_sdk::export!(TeamCost);

#[cfg(test)]
mod tests {
    use gaugelet_sdk::testing::{Collected, Harness};

    use super::*;

    const PRICES: &str = "prices = { cpu_hour = 3600, gib_hour = 360, gpu_hour = 1, gpu_models = { A10 = 360, A100 = 720 } }";

    fn cost(collected: &Collected, team: &str, resource: &str) -> f64 {
        let exact =
            collected.get("team_cost_total", &[("team", team), ("resource", resource)]).unwrap();
        (exact * 1e6).round() / 1e6
    }

    #[test]
    fn totals_include_ended_containers_and_the_time_that_the_daemon_was_down() -> Result<()> {
        let mut harness = Harness::<TeamCost>::new(PRICES)?;
        harness.container("old").label("team", "ml").cpu_seconds(100.0);
        assert_eq!(cost(&harness.collect()?, "ml", "cpu"), 0.0);

        harness.container("old").cpu_seconds(103.0);
        harness.container("brief").label("team", "ml").cpu_seconds(2.0).end();
        assert_eq!(cost(&harness.collect()?, "ml", "cpu"), 5.0);

        harness.container("old").cpu_seconds(110.0);
        harness.restart()?;
        assert_eq!(cost(&harness.collect()?, "ml", "cpu"), 12.0);

        harness.container("old").cpu_seconds(111.0).end();
        harness.container("old").label("team", "ml").cpu_seconds(200.0);
        assert_eq!(cost(&harness.collect()?, "ml", "cpu"), 213.0);
        assert!(
            String::from_utf8(harness.respond("/team-cost.json").body)?
                .starts_with(r#"{"ml":{"cpu":213"#)
        );
        Ok(())
    }

    #[test]
    fn memory_and_gpus_are_charged_by_the_hour() -> Result<()> {
        let mut harness = Harness::<TeamCost>::new(PRICES)?;
        harness.machine().set_in_row("gpu:devices", "GPU-a", "name", "NVIDIA A100");
        harness.container("job").memory(3.0 * GIB).give_gpu("GPU-a");
        harness.collect()?;
        let collected = harness.collect()?;
        assert_eq!(
            ["memory", "gpu"].map(|resource| cost(&collected, "unassigned", resource)),
            [3.0, 2.0]
        );
        Ok(())
    }

    #[test]
    fn a_label_of_the_sites_own_names_the_team_once_it_is_granted() -> Result<()> {
        let mut harness = Harness::<TeamCost>::new(&format!("label = 'site.unit'\n{PRICES}"))?;
        harness.container("job").label("site.unit", "ml").cpu_seconds(0.0);
        harness.collect()?;
        harness.container("job").cpu_seconds(2.0);
        assert_eq!(cost(&harness.collect()?, "unassigned", "cpu"), 2.0);

        harness.grant_labels("site.*").container("job").cpu_seconds(5.0);
        assert_eq!(cost(&harness.collect()?, "ml", "cpu"), 3.0);
        Ok(())
    }

    #[test]
    fn a_wrong_price_table_is_refused() {
        for (settings, cause) in [
            ("prices.cpu_huor = 1", "cpu_huor"),
            ("prices = { cpu_hour = -1, gib_hour = 0, gpu_hour = 0 }", "negative"),
            ("lable = 'x'", "did you mean `label`"),
        ] {
            let error = Harness::<TeamCost>::new(settings).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
