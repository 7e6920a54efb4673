//! Containers' logs: the last lines on request, and every line for the plugins that follow them.

mod buffer;
mod follower;
mod following;
mod position;
mod tails;

use std::collections::BTreeSet;
use std::sync::Arc;

use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{
    Access, Fill, Filter, Table, TableName, TableSpec, Workload, WorkloadId,
};
use tokio::runtime::Handle;

use self::following::Following;
use self::tails::Tails;
use crate::inventory::{Inventory, Tracked};
use crate::runtimes::docker::Engines;
use crate::source::{Collection, Setup, Source, SourceSpec};

pub const SOURCE: SourceSpec = SourceSpec { name: "logs", tables: TABLES, open };

const TABLES: &[TableSpec] = &[TableSpec {
    name: "docker:logs",
    keys: &["tail", "age_seconds", "lines", "missed_lines", "gaps", "log_id"],
    access: Access::Granted(|grants| grants.logs),
    fill: Fill::OnRequest,
}];

struct Logs {
    tails: Tails,
    /// `None` unless a plugin subscribes to `lines`.
    following: Option<Following>,
    engines: Engines,
    /// Which containers to follow before a collection has seen them. `None` under `run`.
    filter: Option<Filter>,
    runtime: Handle,
    health: Health,
}

fn open(setup: &Setup, health: Health) -> Box<dyn Source> {
    let engines = setup.runtimes.docker.clone();
    Box::new(Logs {
        tails: Tails::new(engines.clone(), health.clone()),
        following: None,
        engines,
        filter: setup.run_target.is_none().then(|| setup.monitor.filter().clone()),
        runtime: Handle::current(),
        health,
    })
}

impl Logs {
    fn table_of<'a>(
        &self,
        columns: &BTreeSet<String>,
        workloads: impl Iterator<Item = &'a Arc<Workload>>,
    ) -> Table {
        let mut table = Table::new(columns);
        for workload in workloads {
            let Some(container_id) = workload.attribute("container.id") else { continue };
            let mut cells = self.tails.cells(workload.id);
            if let Some(following) = &self.following {
                cells.extend(following.cells(container_id));
            }
            if !cells.is_empty() {
                table.push_named(workload.id, "", cells);
            }
        }
        table
    }
}

impl Source for Logs {
    fn read(
        &mut self,
        _: &TableName,
        columns: &BTreeSet<String>,
        collection: &Collection,
    ) -> Table {
        if !columns.contains("lines") {
            self.following = None;
        } else if self.following.is_none() {
            let (engines, health) = (self.engines.clone(), self.health.clone());
            let (filter, runtime) = (self.filter.clone(), self.runtime.clone());
            self.following = Some(Following::start(engines, filter, runtime, health));
        }
        self.table_of(columns, collection.inventory.workloads().iter().map(Tracked::workload))
    }

    fn last_rows(
        &mut self,
        _: &TableName,
        columns: &BTreeSet<String>,
        ended: &[Arc<Workload>],
    ) -> Option<Table> {
        let following = self.following.as_ref()?;
        following.read_to_end(ended);
        let table = self.table_of(columns, ended.iter());
        following.release(ended);
        Some(table)
    }

    fn is_timed(&self) -> bool {
        false
    }

    fn request(&mut self, workload: &Tracked, _: &Inventory) {
        self.tails.request(workload);
    }

    fn forget(&mut self, workloads: &[WorkloadId]) {
        self.tails.forget(workloads);
    }

    fn unsubscribe(&mut self, _: &TableName, _: &Inventory) {
        self.following = None;
    }
}
