//! Every source's health, readable while the sources are busy.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::gpu::Gpus;
use super::inventory::Selection;
use super::runtimes::Runtimes;
use gaugelet_model::health::{Health, SourceReport};
use gaugelet_model::snapshot::{Cell, FeedStatus, MACHINE, Table, TableName};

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
    pub(super) runtimes: Runtimes,
    pub selection: Selection,
    pub(super) reading: Arc<NowReading>,
    pub(super) gpus: Gpus,
}

/// The table that each of two threads is reading, for whoever finds the reading stuck.
pub type NowReading = Mutex<[Option<TableName>; 2]>;

impl FeedStatus for Monitor {
    fn sources(&self) -> Vec<SourceReport> {
        self.reports()
    }

    fn now_reading(&self) -> Option<TableName> {
        Monitor::now_reading(self)
    }

    fn left_out(&self) -> Vec<(&'static str, usize)> {
        self.selection.left_out().into()
    }
}

impl Monitor {
    pub(super) fn new(runtimes: Runtimes, gpus: Gpus, selection: Selection) -> Monitor {
        Monitor {
            cgroup: Health::new("cgroup"),
            network: Health::new("network"),
            machine: Health::new("machine"),
            process: Health::new("process"),
            infiniband: Health::new("infiniband"),
            traffic: Health::new("traffic"),
            logs: Health::new("logs"),
            disk: Health::new("disk"),
            runtimes,
            selection,
            reading: Arc::default(),
            gpus,
        }
    }

    pub fn now_reading(&self) -> Option<TableName> {
        self.reading.lock().iter().find_map(Clone::clone)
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
            runtimes,
            gpus,
            ..
        } = self;
        let reports = [cgroup, network, machine, process, infiniband, traffic, logs, disk]
            .map(Health::report_if_used);
        reports.into_iter().flatten().chain(runtimes.reports()).chain(gpus.report()).collect()
    }

    /// The source that a table's read is charged to. Those that run apart time themselves.
    pub(super) fn timed_with(&self, table: &TableName) -> Option<Health> {
        match table {
            TableName::Cgroup { .. } | TableName::Named("cgroup:subtree") => Some(&self.cgroup),
            TableName::Named("network:interfaces") => Some(&self.network),
            TableName::Named(name) if name.starts_with("machine:") => Some(&self.machine),
            TableName::Named("process:list") => Some(&self.process),
            TableName::Named("disk:temp") | TableName::Named("disk:usage") => Some(&self.disk),
            TableName::Named("network:infiniband") => Some(&self.infiniband),
            TableName::Named("network:traffic") => {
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
