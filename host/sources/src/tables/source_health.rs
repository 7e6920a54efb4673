//! The sources' own health, as a table for plugins.

use std::collections::BTreeSet;

use gaugelet_model::snapshot::{Access, Cell, FeedStatus, MACHINE, Table, TableName, TableSpec};

use crate::monitor::Monitor;
use crate::source::{Collection, Source, SourceSpec};

pub const SOURCE: SourceSpec = SourceSpec {
    name: "gaugelet",
    tables: TABLES,
    open: |setup, _health| Box::new(SourceHealth(setup.monitor.clone())),
};

#[rustfmt::skip]
const TABLES: &[TableSpec] = &[
    TableSpec::new("gaugelet:sources", Access::Everyone, &["up", "duration_seconds", "errors"]),
];

struct SourceHealth(Monitor);

impl Source for SourceHealth {
    fn read(&mut self, _: &TableName, columns: &BTreeSet<String>, _: &Collection) -> Table {
        let mut table = Table::new(columns);
        for report in self.0.sources() {
            let cells = [
                ("up", Cell::Unsigned(report.up.into())),
                ("duration_seconds", Cell::Float(report.duration_seconds)),
                ("errors", Cell::Unsigned(report.errors)),
            ];
            table.push_named(MACHINE, report.name, cells);
        }
        table
    }

    fn is_timed(&self) -> bool {
        false
    }
}
