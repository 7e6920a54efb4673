//! The `gaugelet_*` families that only the daemon has.

use std::sync::Arc;

use gaugelet_collector::Collector;
use gaugelet_model::metrics::{Kind, Samples};
use gaugelet_model::report::own_family;
use gaugelet_outputs::http::{Access, Server};
use gaugelet_util::stderr;

pub fn add_own_metrics(
    collector: &Collector,
    server: &Server,
    access: &Arc<Access>,
    is_replay: bool,
) {
    let access = access.clone();
    collector.add_own_metrics(move || access.own_metrics());
    // A replay gives the same output whether it is served or printed.
    if !is_replay {
        collector.add_own_metrics(log_metrics);
        collector.add_own_metrics(server.connection_metrics());
    }
    if let Some(pusher) = server.pusher.clone() {
        collector.add_own_metrics(move || pusher.own_metrics());
    }
}

fn log_metrics() -> Vec<Samples> {
    vec![own_family(
        "log_dropped_lines_total",
        Kind::Counter,
        "Lines of the log that were dropped because stderr was not read.",
        [(vec![], stderr::dropped_lines() as f64)],
    )]
}
