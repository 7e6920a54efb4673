//! The state of each Docker engine, as its client in `runtimes` last saw it.

use std::collections::BTreeSet;

use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Access, Table, TableName, TableSpec};

use crate::runtimes::docker::Engines;
use crate::source::{Collection, Setup, Source, SourceSpec};

pub const SOURCE: SourceSpec = SourceSpec { name: "docker", tables: TABLES, open };

#[rustfmt::skip]
const TABLES: &[TableSpec] = &[
    TableSpec::new("docker:engines", Access::Everyone, &[
        "up", "timed_out", "version", "api_version", "error",
    ]),
];

struct Docker(Engines);

fn open(setup: &Setup, _: Health) -> Box<dyn Source> {
    // CRI and the kubelet have no table, so their clients are reported with Docker's.
    let runtimes = setup.runtimes.clone();
    setup.monitor.add_clients(move || runtimes.reports().collect());
    Box::new(Docker(setup.runtimes.docker.clone()))
}

impl Source for Docker {
    fn read(&mut self, _: &TableName, columns: &BTreeSet<String>, _: &Collection) -> Table {
        self.0.read(columns)
    }

    fn is_timed(&self) -> bool {
        false
    }
}
