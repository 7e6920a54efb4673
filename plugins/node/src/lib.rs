//! The machine's figures under node_exporter's names, types and labels.

mod collectors;
mod cpu;
mod disks;
mod files;
mod filesystems;
mod hardware;
mod hwmon;
mod infiniband;
mod kernel;
mod matcher;
mod memory;
mod metrics;
mod network;
mod nfs;
mod protocols;
mod raid;
#[cfg(test)]
mod tests;
mod textfile;
mod time;
mod xfs;
mod zfs;

use std::collections::BTreeSet;

use gaugelet_sdk::{Labels, Output, Plugin, Reading, Result, Setup, Snapshot};
use serde::Deserialize;

use crate::collectors::Collect;
use crate::metrics::Metrics;

/// The host's sources that do this plugin's reading.
const SOURCES: [&str; 5] = ["files", "disk", "kernel", "sockets", "process"];

#[derive(Deserialize)]
struct Settings {
    enable: Vec<String>,
    disable: Vec<String>,
    textfile_directories: Vec<String>,
    disk_exclude: String,
    mount_point_exclude: String,
    filesystem_type_exclude: String,
    interface_exclude: String,
    netstat_fields: String,
    vmstat_fields: String,
}

struct Node {
    collectors: Vec<(&'static str, Collect)>,
    durations: Reading<f64>,
    no_labels: Labels,
    /// Every family that a collector has reported.
    own_names: BTreeSet<String>,
}

impl Plugin for Node {
    type Settings = Settings;

    fn configure(settings: Settings, setup: &mut Setup) -> Result<Node> {
        setup.claim_prefix("")?;
        Ok(Node {
            collectors: collectors::chosen(&settings, setup)?,
            durations: setup.reading("gaugelet:sources", "duration_seconds")?,
            no_labels: Labels::none(),
            own_names: BTreeSet::new(),
        })
    }

    fn collect(&mut self, snapshot: &Snapshot, output: &mut Output) -> Result<()> {
        let mut metrics = Metrics::new(output, &self.no_labels, &mut self.own_names);
        for source in snapshot.machine().rows(&self.durations) {
            let help = "How long the host took to read this kind of input.";
            let seconds = source.get(&self.durations).filter(|_| SOURCES.contains(&source.key()));
            let labels = [("collector", source.key())];
            metrics.gauge("scrape_collector_duration_seconds", help, &labels, seconds);
        }
        for (name, collect) in &mut self.collectors {
            let has_data = collect(snapshot, &mut metrics).is_some();
            let help = "1 if the collector found its input.";
            let labels = [("collector", *name)];
            metrics.gauge("scrape_collector_success", help, &labels, f64::from(has_data));
        }
        Ok(())
    }
}

gaugelet_sdk::export!(Node);
