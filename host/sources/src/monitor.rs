//! Every source's health, readable while the sources are busy.

use std::sync::Arc;

use gaugelet_model::health::{Health, SourceReport};
use gaugelet_model::snapshot::{FeedStatus, Filter, TableName};
use parking_lot::Mutex;

use crate::inventory::{Outcomes, Selection};

type ClientReports = Box<dyn Fn() -> Vec<SourceReport> + Send>;

#[derive(Clone)]
pub struct Monitor(Arc<Shared>);

struct Shared {
    healths: Mutex<Vec<Health>>,
    clients: Mutex<Vec<ClientReports>>,
    /// The tables that are being read, oldest first.
    reading: Mutex<Vec<TableName>>,
    selection: Selection,
    outcomes: Outcomes,
}

/// Its table counts as being read until this is dropped.
pub struct ReadingNote<'a> {
    monitor: &'a Monitor,
    table: &'a TableName,
}

impl Monitor {
    pub(crate) fn new(selection: Selection) -> Monitor {
        Monitor(Arc::new(Shared {
            healths: Mutex::default(),
            clients: Mutex::default(),
            reading: Mutex::default(),
            selection,
            outcomes: Outcomes::default(),
        }))
    }

    /// The health of the source with this name. The first call adds it to the reports.
    pub(crate) fn health(&self, name: &'static str) -> Health {
        let mut healths = self.0.healths.lock();
        if let Some(known) = healths.iter().find(|health| health.report().name == name) {
            return known.clone();
        }
        let health = Health::new(name);
        healths.push(health.clone());
        health
    }

    pub(crate) fn filter(&self) -> &Filter {
        &self.0.selection.filter
    }

    pub(crate) fn outcomes(&self) -> Outcomes {
        self.0.outcomes.clone()
    }

    /// Adds the reports of clients that run in the background and keep their own health.
    pub(crate) fn add_clients(&self, reports: impl Fn() -> Vec<SourceReport> + Send + 'static) {
        self.0.clients.lock().push(Box::new(reports));
    }

    pub(crate) fn note_reading<'a>(&'a self, table: &'a TableName) -> ReadingNote<'a> {
        self.0.reading.lock().push(table.clone());
        ReadingNote { monitor: self, table }
    }
}

impl FeedStatus for Monitor {
    fn sources(&self) -> Vec<SourceReport> {
        let mut reports = Vec::new();
        for health in self.0.healths.lock().iter() {
            let report = health.report();
            // A source that is not timed never counts as used, yet its files can block.
            if health.is_used() || report.errors > 0 {
                reports.push(report);
            }
        }
        for client in self.0.clients.lock().iter().flat_map(|reports| reports()) {
            match reports.iter_mut().find(|report| report.name == client.name) {
                Some(report) => *report = client.merged_with(report.clone()),
                None => reports.push(client),
            }
        }
        reports
    }

    fn now_reading(&self) -> Option<TableName> {
        self.0.reading.lock().last().cloned()
    }

    fn left_out(&self) -> Vec<(&'static str, usize)> {
        self.0.selection.left_out().to_vec()
    }

    fn endings(&self) -> Vec<(&'static str, u64)> {
        self.0.outcomes.counts()
    }
}

impl Drop for ReadingNote<'_> {
    fn drop(&mut self) {
        self.monitor.0.reading.lock().retain(|table| table != self.table);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_errors_of_a_source_that_is_not_timed_are_added_to_its_clients() {
        let monitor = Monitor::new(Selection::new(Filter::default(), 100));
        let health = monitor.health("nvml");
        assert!(monitor.sources().is_empty());

        monitor.add_clients(|| vec![SourceReport { errors: 2, ..Health::new("nvml").report() }]);
        health.error("a file blocks");
        let errors: Vec<_> = monitor.sources().iter().map(|report| report.errors).collect();
        assert_eq!(errors, [3]);
    }
}
