//! Taking the `report` plugin's lines into the history.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use gaugelet_collector::Collector;
use gaugelet_history::Writer;
use gaugelet_history::reports::Report;
use gaugelet_model::metrics::{Kind, Line, Samples};
use gaugelet_model::report::{Reporter, own_family};
use gaugelet_outputs::reports::{NO_PLUGIN, PLUGIN};
use gaugelet_util::text::excerpt;

pub struct ReportSink {
    writer: Writer,
    refused: AtomicU64,
}

impl ReportSink {
    pub fn new(writer: Writer) -> Arc<ReportSink> {
        Arc::new(ReportSink { writer, refused: AtomicU64::new(0) })
    }

    /// Adds its metric to the host's own, and says so if no plugin will make reports.
    pub fn announce(self: Arc<Self>, collector: &Collector) {
        if collector.status().plugins.iter().all(|plugin| plugin.name != PLUGIN) {
            tracing::info!("{NO_PLUGIN}");
        }
        collector.add_own_metrics(move || self.own_metrics());
    }

    /// `plugin` is the name of an entry, which the operator chooses, so no other plugin can add a report.
    pub fn take(&self, plugin: &str, lines: &[Line]) {
        if plugin != PLUGIN {
            return;
        }
        let mut reports = Vec::new();
        for line in lines.iter().filter(|line| line.is_data()) {
            match Report::parse(&line.text) {
                Ok(report) => reports.push(report),
                Err(error) => self.refuse(&format!("{error:#}")),
            }
        }
        self.writer.add_reports(reports);
    }

    fn refuse(&self, cause: &str) {
        if self.refused.fetch_add(1, Ordering::Relaxed) == 0 {
            let cause = excerpt(cause);
            tracing::warn!(
                "a line of plugin {PLUGIN} is no report ({cause}); such lines are only counted"
            );
        }
    }

    fn own_metrics(&self) -> Vec<Samples> {
        vec![own_family(
            "reports_refused_total",
            Kind::Counter,
            "Lines of the plugin `report` that were not stored, because they were no valid report.",
            [(vec![], self.refused.load(Ordering::Relaxed) as f64)],
        )]
    }
}
