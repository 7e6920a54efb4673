//! `gaugelet record`

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use futures_util::FutureExt;
use tokio::task::block_in_place;

use super::stop_signal;
use crate::config::{DEFAULT_REQUEST_DEADLINE, SourceFlags};
use crate::recording::{Writer, everything};
use crate::sandbox::Grants;
use crate::snapshot::{Feed, TableName};
use crate::startup;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);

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
    let grants =
        Grants { env: flags.env, mounts: flags.mounts, commands: flags.commands, logs: flags.logs };
    grants.check().map_err(|error| anyhow!(error))?;
    let demand = everything(&grants, &flags.tables)?;
    let in_file = || format!("recording {}", flags.file.display());
    let mut writer = Writer::create(&flags.file, flags.label, &grants).with_context(in_file)?;

    let interval = config.interval.unwrap_or(DEFAULT_INTERVAL);
    let mut sources =
        startup::open_sources(&config, interval, &demand, None, DEFAULT_REQUEST_DEADLINE).await;
    let requested =
        [(TableName::DockerLogs, flags.logs), (TableName::NetworkTraffic, flags.traffic)];
    let mut ticks = tokio::time::interval(interval);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let mut count = 0;
    while count < flags.count.get() {
        tokio::select! {
            biased;
            () = stop.clone(), if count > 0 => break,
            _ = ticks.tick() => count += 1,
        }
        let (snapshot, _) = block_in_place(|| sources.read(demand.clone()));
        writer.add(&snapshot).with_context(in_file)?;
        for container in snapshot
            .workloads
            .iter()
            .filter(|workload| workload.attribute("container.id").is_some())
        {
            requested
                .iter()
                .filter(|(_, is_wanted)| *is_wanted)
                .for_each(|(table, _)| sources.request(table, container.id));
        }
    }
    writer.finish().with_context(in_file)?;
    tracing::info!("recorded {count} collections in {}", flags.file.display());
    Ok(())
}
