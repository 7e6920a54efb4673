//! `gaugelet record`

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use futures_util::FutureExt;
use gaugelet_manifest::Grants;
use gaugelet_model::report::Request;
use gaugelet_model::snapshot::{Snapshot, TableName};
use gaugelet_recording::{Writer, check_tables, everything, requested_tables};
use tokio::time::{MissedTickBehavior, sleep};

use super::stop::stop_signal;
use crate::config::{DEFAULT_REQUEST_DEADLINE, SourceFlags, exported_labels};
use crate::startup::{self, Subscribed};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);
/// How long a read under way may take after a signal to stop.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Flags {
    /// The file to write
    file: PathBuf,
    /// Collections to record; a signal ends the recording sooner
    #[arg(long, value_name = "N", default_value = "5")]
    count: NonZeroU32,
    /// What the recording is of, to be shown when it is replayed
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    label: String,
    /// Keep the container labels whose keys match, beside the identity labels; repeatable
    #[arg(long, value_name = "PATTERN")]
    labels: Vec<String>,
    /// Keep the environment variables whose keys match; repeatable
    #[arg(long, value_name = "PATTERN")]
    env: Vec<String>,
    /// Keep the sources of the mounts whose destinations match; repeatable
    #[arg(long, value_name = "PATTERN")]
    mounts: Vec<String>,
    /// Keep command lines
    #[arg(long)]
    commands: bool,
    /// Keep the last lines of containers' logs
    #[arg(long)]
    logs: bool,
    /// Count the traffic of containers on the host's network, with eBPF
    #[arg(long)]
    traffic: bool,
    /// A cgroup file to record beside the usual ones, such as cgroup2:misc.current; repeatable
    #[arg(long = "table", value_name = "TABLE")]
    tables: Vec<String>,
    /// TOML config file; flags win over it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    sources: SourceFlags,
}

pub async fn run(flags: Flags) -> Result<()> {
    let stop = stop_signal()?.shared();
    let config = flags.sources.resolve(flags.config.as_deref())?;
    let exported_labels = exported_labels(flags.config.as_deref())?;
    let grants = Grants {
        env: flags.env,
        mounts: flags.mounts,
        commands: flags.commands,
        logs: flags.logs,
        labels: flags.labels,
        metrics: Vec::new(),
    };
    grants.check()?;
    let catalogue = gaugelet_sources::catalogue();
    let demand = everything(&catalogue, &grants, &flags.tables)?;
    let costly: &[&str] = if flags.traffic { &["traffic"] } else { &[] };
    let requested = requested_tables(&catalogue, &demand, costly);

    let interval = config.interval.unwrap_or(DEFAULT_INTERVAL);
    let mut machine =
        startup::subscribe(&config, interval, demand, DEFAULT_REQUEST_DEADLINE).await?;
    let mut ticks = tokio::time::interval(interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks.tick().await;

    // The file is touched only now, so that a wrong flag costs no earlier recording.
    let first = read(&mut machine, &requested, stop.clone()).await;
    let first = first.context("stopped before the first collection")?;
    check_tables(&catalogue, &flags.tables, &first)?;
    let in_file = || format!("recording {}", flags.file.display());
    let mut writer =
        Writer::create(&flags.file, flags.label, grants, exported_labels).with_context(in_file)?;
    writer.add(&first).with_context(in_file)?;
    drop(first);

    let mut count = 1;
    while count < flags.count.get() {
        tokio::select! {
            biased;
            () = stop.clone() => break,
            _ = ticks.tick() => {}
        }
        let Some(snapshot) = read(&mut machine, &requested, stop.clone()).await else { break };
        writer.add(&snapshot).with_context(in_file)?;
        count += 1;
    }
    writer.finish().with_context(in_file)?;
    tracing::info!("recorded {count} collections in {}", flags.file.display());
    Ok(())
}

/// Takes one snapshot, and asks for each container's rows of the `requested` tables for the next.
/// Returns `None` if a signal comes and the read does not end soon after.
async fn read(
    machine: &mut Subscribed,
    requested: &[TableName],
    stop: impl Future<Output = ()>,
) -> Option<Arc<Snapshot>> {
    machine.collector.trigger(Request::TICK);
    let snapshot = tokio::select! {
        collection = machine.snapshots.next() => collection.snapshot,
        () = stop.then(|()| sleep(SHUTDOWN_TIMEOUT)) => return None,
    };
    let mut rows = Vec::new();
    for workload in &snapshot.workloads {
        if workload.attribute("container.id").is_some() {
            rows.extend(requested.iter().map(|table| (table.clone(), workload.id)));
        }
    }
    machine.snapshots.request_rows(rows);
    Some(snapshot)
}
