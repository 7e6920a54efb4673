//! Every source's health, readable while the sources are busy.

use std::collections::BTreeSet;

use super::docker::Engines;
use super::gpu::Gpus;
use super::health::{Health, SourceReport};
use crate::snapshot::{Cell, MACHINE, Table, TableName};

#[derive(Clone)]
pub struct Monitor {
    pub(super) cgroup: Health,
    pub(super) network: Health,
    pub(super) machine: Health,
    pub(super) process: Health,
    pub(super) infiniband: Health,
    pub(super) traffic: Health,
    pub(super) logs: Health,
    pub(super) disk: Health,
    pub(super) docker: Engines,
    pub(super) gpus: Gpus,
}

impl Monitor {
    pub(super) fn new(docker: Engines, gpus: Gpus) -> Monitor {
        Monitor {
            cgroup: Health::new("cgroup"),
            network: Health::new("network"),
            machine: Health::new("machine"),
            process: Health::new("process"),
            infiniband: Health::new("infiniband"),
            traffic: Health::new("traffic"),
            logs: Health::new("logs"),
            disk: Health::new("disk"),
            docker,
            gpus,
        }
    }

    pub fn reports(&self) -> Vec<SourceReport> {
        let Monitor {
            cgroup,
            network,
            machine,
            process,
            infiniband,
            traffic,
            logs,
            disk,
            docker,
            gpus,
        } = self;
        let reports = [cgroup, network, machine, process, infiniband, traffic, logs, disk]
            .map(Health::report_if_used);
        reports.into_iter().chain([docker.report(), gpus.report()]).flatten().collect()
    }

    /// The source that a table's read is charged to. Those that run apart time themselves.
    pub(super) fn timed_with(&self, table: &TableName) -> Option<Health> {
        match table {
            TableName::Cgroup { .. } => Some(&self.cgroup),
            TableName::NetworkInterfaces => Some(&self.network),
            TableName::Machine(_) => Some(&self.machine),
            TableName::Processes => Some(&self.process),
            TableName::TempSpace => Some(&self.disk),
            TableName::Infiniband => Some(&self.infiniband),
            TableName::NetworkTraffic => {
                Some(&self.traffic).filter(|health| health.report_if_used().is_some())
            }
            _ => None,
        }
        .cloned()
    }

    pub(super) fn read(&self, columns: &BTreeSet<String>) -> Table {
        let mut table = Table::new(columns);
        for report in self.reports() {
            let cells = [
                ("up", Cell::Unsigned(report.up.into())),
                ("duration_seconds", Cell::Float(report.duration_seconds)),
                ("errors", Cell::Unsigned(report.errors)),
            ];
            table.push_named(MACHINE, report.name, cells);
        }
        table
    }
}
