//! `gaugelet record`

use std::fs;
use std::num::NonZeroU32;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use futures_util::FutureExt;
use gaugelet_collector::Collection;
use gaugelet_manifest::Grants;
use gaugelet_model::report::Request;
use gaugelet_model::snapshot::{Frame, TableName};
use gaugelet_recording::{
    Redactor, Writer, check_tables, everything, open_files, parse_table, requested_tables,
};
use gaugelet_sources::catalogue;
use gaugelet_util::time::TimeRange;
use tokio::time::{MissedTickBehavior, sleep};

use super::stop::stop_signal;
use crate::config::{DEFAULT_REQUEST_DEADLINE, SourceFlags, exported_labels};
use crate::history::container_rows;
use crate::input::{Archive, ReplayFlags};
use crate::startup::{self, Subscribed};

const DEFAULT_COUNT: u32 = 5;
const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);
/// How long a read under way may take after a signal to stop.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Args)]
#[command(mut_group("SourceFlags", |group| group.conflicts_with("ReplayFlags")))]
pub struct Flags {
    /// The file to write
    file: PathBuf,
    /// Collections to record; a signal ends the recording sooner [default: 5; with --from, all]
    #[arg(long, value_name = "N")]
    count: Option<NonZeroU32>,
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
    #[arg(long, conflicts_with = "ReplayFlags")]
    traffic: bool,
    /// Keep the files that match, beside the open ones; repeatable
    #[arg(long, value_name = "PATTERN")]
    files: Vec<String>,
    /// A table to record beside the usual ones, such as cgroup2:misc.current or file:/proc/loadavg; repeatable
    #[arg(long = "table", value_name = "TABLE", conflicts_with = "ReplayFlags")]
    tables: Vec<String>,
    /// TOML config file; flags win over it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    replay: ReplayFlags,
    /// The daemon's state directory, for its history [default: the user's or the service's]
    #[arg(long, value_name = "DIR", requires = "ReplayFlags")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    sources: SourceFlags,
}

pub async fn run(flags: Flags) -> Result<()> {
    let grants = Grants {
        env: flags.env.clone(),
        mounts: flags.mounts.clone(),
        commands: flags.commands,
        logs: flags.logs,
        labels: flags.labels.clone(),
        files: flags.files.clone(),
        metrics: Vec::new(),
    };
    grants.check()?;
    let mut redactor = Redactor::new(catalogue(), grants);
    redactor.export_labels(exported_labels(flags.config.as_deref())?.into());
    let range = flags.replay.range()?;
    let count = match flags.replay.archive(flags.state_dir.as_deref(), flags.config.as_deref())? {
        Some(archive) => cut(&flags, &archive, range, redactor)?,
        None => record(&flags, redactor).await?,
    };
    tracing::info!("recorded {count} collections in {}", flags.file.display());
    Ok(())
}

/// Records this machine, and returns the number of collections.
async fn record(flags: &Flags, redactor: Redactor) -> Result<u32> {
    let stop = stop_signal()?.shared();
    let config = flags.sources.clone().resolve(flags.config.as_deref())?;
    let catalogue = catalogue();
    let tables = flags.tables.iter().map(|name| parse_table(&catalogue, name));
    let tables: Vec<_> = tables.collect::<Result<_>>().context("--table")?;
    for table in &tables {
        if let TableName::File(file) = table {
            let is_kept = file.is_given_by(&flags.files);
            ensure!(is_kept, "`{table}` can hold secrets; --files '{}' keeps it", file.as_grant());
        }
    }
    let demand = everything(
        &catalogue,
        redactor.grants(),
        &[open_files(&catalogue), tables.clone()].concat(),
    );
    let requested =
        requested_tables(&catalogue, &demand, |flag| flags.traffic && flag == "traffic");

    let interval = config.interval.unwrap_or(DEFAULT_INTERVAL);
    let mut machine =
        startup::subscribe(&config, interval, demand, DEFAULT_REQUEST_DEADLINE).await?;
    let mut ticks = tokio::time::interval(interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks.tick().await;

    let first = read(&mut machine, &requested, stop.clone()).await;
    let first = first.context("stopped before the first collection")?;
    check_tables(&catalogue, &tables, &first.snapshot).context("--table")?;
    let mut writer = create(flags, redactor, first)?;
    let mut count = 1;
    while count < flags.count.map_or(DEFAULT_COUNT, NonZeroU32::get) {
        tokio::select! {
            biased;
            () = stop.clone() => break,
            _ = ticks.tick() => {}
        }
        let Some(frame) = read(&mut machine, &requested, stop.clone()).await else { break };
        writer.add(&frame).with_context(|| in_file(flags))?;
        count += 1;
    }
    writer.finish().with_context(|| in_file(flags))?;
    Ok(count)
}

/// Copies a stretch of the history or of another recording, and returns the number of collections.
fn cut(flags: &Flags, archive: &Archive, range: TimeRange, redactor: Redactor) -> Result<u32> {
    if let Archive::Recording(source) = archive {
        let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
        let is_same = identity(source).is_some_and(|source| identity(&flags.file) == Some(source));
        ensure!(!is_same, "{}: it cannot be cut into itself", in_file(flags));
    }
    let mut frames = archive.frames(range)?;
    let first = frames.next_frame()?.context("there is nothing to record")?;
    let mut writer = create(flags, redactor, first)?;
    let mut count = 1;
    while count < flags.count.map_or(u32::MAX, NonZeroU32::get)
        && let Some(frame) = frames.next_frame()?
    {
        writer.add(&frame).with_context(|| in_file(flags))?;
        count += 1;
    }
    writer.finish().with_context(|| in_file(flags))?;
    Ok(count)
}

/// The file is touched only once there is a frame, so that a wrong flag costs no earlier recording.
fn create(flags: &Flags, redactor: Redactor, first: Frame) -> Result<Writer> {
    let writer = Writer::create(&flags.file, flags.label.clone(), redactor);
    let mut writer = writer.with_context(|| in_file(flags))?;
    writer.add(&first).with_context(|| in_file(flags))?;
    Ok(writer)
}

fn in_file(flags: &Flags) -> String {
    format!("recording {}", flags.file.display())
}

/// Takes one snapshot, and asks for each container's rows of the `requested` tables for the next.
/// Returns `None` if a signal comes and the read does not end soon after.
async fn read(
    machine: &mut Subscribed,
    requested: &[TableName],
    stop: impl Future<Output = ()>,
) -> Option<Frame> {
    machine.collector.trigger(Request::TICK);
    let Collection { snapshot, ended, .. } = tokio::select! {
        collection = machine.snapshots.next() => collection,
        () = stop.then(|()| sleep(SHUTDOWN_TIMEOUT)) => return None,
    };
    machine.snapshots.request_rows(container_rows(&snapshot, requested));
    Some(Frame { snapshot, ended })
}
