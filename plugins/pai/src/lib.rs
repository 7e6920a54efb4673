//! OpenPAI's job exporter, in its three dialects.

mod dcgm;
mod gpus;
mod infiniband;
mod loops;
mod network;
mod node;
mod roles;
mod services;
#[cfg(test)]
mod tests;
mod usage;
mod zombies;

use std::time::Duration;

use gaugelet_sdk::{Labels, Output, PerWorkload, Plugin, Result, Setup, Snapshot, block_io, cpu};
use serde::Deserialize;

use crate::gpus::Gpus;
use crate::infiniband::Infiniband;
use crate::loops::Loops;
use crate::node::Node;
use crate::roles::{Container, JobLabels, Role};
use crate::usage::Usage;
use crate::zombies::Zombies;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Dialect {
    Classic,
    Current,
    Dlts,
}

#[derive(Deserialize)]
struct Settings {
    dialect: Dialect,
    services: Option<Vec<String>>,
    launcher_type: String,
    node_name: Option<String>,
    configured_gpu_count: Option<i64>,
    leak_threshold: f64,
    zombie_after: f64,
}

struct Pai {
    dialect: Dialect,
    services: Vec<String>,
    roles: PerWorkload<Option<Role>>,
    job_labels: JobLabels,
    no_labels: Labels,
    usage: Usage,
    zombies: Zombies,
    gpus: Gpus,
    node: Node,
    loops: Loops,
    infiniband: Option<Infiniband>,
}

impl Plugin for Pai {
    type Settings = Settings;

    fn configure(settings: Settings, setup: &mut Setup) -> Result<Pai> {
        if let Some(count) = settings.configured_gpu_count.filter(|count| *count < 0) {
            return Err(format!("setting `configured_gpu_count`: {count} is below zero").into());
        }
        if settings.services.iter().flatten().any(String::is_empty) {
            return Err("setting `services`: a name is empty".into());
        }
        setup.attributes("env.*");
        let dialect = settings.dialect;
        let plugin = Pai {
            dialect,
            roles: PerWorkload::default(),
            job_labels: JobLabels::new(setup)?,
            no_labels: Labels::none(),
            usage: Usage::new(setup, dialect)?,
            zombies: Zombies::new(setup, dialect, Duration::from_secs_f64(settings.zombie_after))?,
            gpus: Gpus::new(setup, &settings)?,
            node: Node::new(setup, dialect)?,
            loops: Loops::new(setup, dialect)?,
            infiniband: (dialect == Dialect::Dlts).then(|| Infiniband::new(setup)).transpose()?,
            services: settings.services.unwrap_or_else(|| services::defaults(dialect)),
        };
        cpu::skip_redundant(setup);
        block_io::skip_redundant(setup);
        Ok(plugin)
    }

    fn collect(&mut self, snapshot: &Snapshot, output: &mut Output) -> Result<()> {
        let mut containers = Vec::new();
        snapshot.ended().for_each(|workload| self.job_labels.set(workload, output));
        for workload in snapshot.workloads() {
            let recognise = || {
                self.job_labels.set(workload, output);
                Role::of(workload, self.dialect, &self.services)
            };
            if let Some(role) = self.roles.derived(workload, recognise) {
                containers.push(Container { workload, role: role.clone() });
            }
        }
        self.usage.report(snapshot, &containers, output);
        let zombies = self.zombies.report(snapshot, &containers, &self.no_labels, output);
        self.gpus.report(snapshot, &containers, &zombies, &self.no_labels, output);
        self.node.report(snapshot, !containers.is_empty(), &self.no_labels, output);
        self.loops.report(snapshot, &self.no_labels, output);
        if let Some(infiniband) = &self.infiniband {
            infiniband.report(snapshot, &containers, &self.no_labels, output);
        }
        Ok(())
    }
}

gaugelet_sdk::export!(Pai);
