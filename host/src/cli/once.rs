//! `gaugelet once`

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use gaugelet_collector::{Collector, LineSink};
use gaugelet_manifest::Occasion;
use gaugelet_model::metrics::Line;
use gaugelet_model::report::{Report, Reporter, Request, Scope};
use gaugelet_outputs::lines::log_notices;
use gaugelet_outputs::prometheus::Dialect;
use gaugelet_outputs::textfile::Textfile;
use gaugelet_outputs::{json, prometheus, reports, text};
use gaugelet_util::text::suggest;
use tokio::time::MissedTickBehavior;

use super::console::print;
use crate::config::{CollectFlags, Config};
use crate::input::{Input, Replay, ReplayFlags};
use crate::startup;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Flags {
    /// How to print the metrics
    #[arg(long, value_enum, default_value_t = Format::Prometheus)]
    format: Format,
    /// Print the body of this plugin route instead; it may have a query
    #[arg(long, value_name = "PATH", conflicts_with = "format")]
    route: Option<String>,
    /// Write the metrics to this file instead, for node_exporter's textfile collector
    #[arg(long, value_name = "FILE.prom", conflicts_with_all = ["format", "route"])]
    textfile: Option<PathBuf>,
    /// Print plugins' data lines instead, those of every collection [default: if `report` is the only plugin]
    #[arg(long, conflicts_with_all = ["format", "route", "textfile"])]
    lines: bool,
    /// Collections to run, printing the last [default: 1, or 2 if a plugin needs the timer; all of a replay]
    #[arg(long, value_name = "N")]
    count: Option<NonZeroU32>,
    #[command(flatten)]
    replay: ReplayFlags,
    #[command(flatten)]
    collect: CollectFlags,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Prometheus,
    Json,
    Text,
}

pub async fn run(flags: Flags) -> Result<()> {
    let config = flags.collect.clone().resolve()?;
    let route = flags.route.as_deref().map(|route| route.split_once('?').unwrap_or((route, "")));
    if let Some((path, _)) = route {
        check_route(&config, path)?;
    }
    let textfile = flags.textfile.as_deref().map(Textfile::new).transpose()?;
    let is_only_report = flags.collect.plugins.plugins == [reports::PLUGIN];
    let prints_lines = flags.lines || (is_only_report && textfile.is_none());
    let lines: LineSink = if prints_lines { Arc::new(print_lines) } else { Arc::new(log_notices) };
    let collector = match flags.replay.open(&flags.collect)? {
        Some(stored) => replay(config, stored, flags.count, lines).await?,
        None => read_machine(config, flags.count, lines).await?,
    };
    if let Some((path, query)) = route {
        return print_route(&collector, path, query).await;
    }
    let report = collector.report(Scope::default());
    match textfile {
        None if prints_lines => check_finished(&report),
        Some(file) => write_metrics(&report, Format::Prometheus, |text| file.write(text)),
        None => write_metrics(&report, flags.format, print),
    }
}

fn print_lines(plugin: &str, lines: &[Line]) {
    log_notices(plugin, lines);
    if let Err(error) = print(text::data_lines(lines).as_bytes()) {
        tracing::warn!("{error:#}");
    }
}

async fn read_machine(
    mut config: Config,
    count: Option<NonZeroU32>,
    lines: LineSink,
) -> Result<Collector> {
    let interval = config.sources.interval.unwrap_or(DEFAULT_INTERVAL);
    let has_timer =
        config.plugins.iter().any(|spec| spec.package.manifest.runs.contains(&Occasion::Timer));
    config.sources.is_read_once = count.map_or(!has_timer, |count| count == NonZeroU32::MIN);
    let (collector, _) = startup::start(config, interval, Input::Machine, lines).await?;
    let plugins = collector.status().plugins;
    let needs_timer = plugins.iter().any(|plugin| plugin.runs.contains(&Occasion::Timer));
    let default_count = if needs_timer { 2 } else { 1 };
    let mut ticks = tokio::time::interval(interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for _ in 0..count.map_or(default_count, NonZeroU32::get) {
        ticks.tick().await;
        collector.collect(Request::FULL).await;
    }
    Ok(collector)
}

/// Runs the plugins on the first `count` frames, or on all, with no pause between them.
pub async fn replay(
    config: Config,
    stored: Replay,
    count: Option<NonZeroU32>,
    lines: LineSink,
) -> Result<Collector> {
    let player = stored.player.clone();
    let input = Input::SteppedReplay(stored);
    let (collector, _) = startup::start(config, DEFAULT_INTERVAL, input, lines).await?;
    collector.collect(Request::FULL).await;
    for _ in 1..count.map_or(u32::MAX, NonZeroU32::get) {
        if !player.advance()? {
            break;
        }
        collector.collect(Request::FULL).await;
    }
    Ok(collector)
}

fn check_route(config: &Config, path: &str) -> Result<()> {
    let found = config.found.iter().filter_map(|candidate| candidate.outcome.as_ref().ok());
    let plugins = config.plugins.iter().chain(found);
    let routes: Vec<&str> = plugins.flat_map(|plugin| &plugin.routes).map(String::as_str).collect();
    ensure!(
        routes.contains(&path),
        "--route {path}: not a route of the loaded plugins; {}",
        suggest(path, routes)
    );
    Ok(())
}

async fn print_route(collector: &Collector, path: &str, query: &str) -> Result<()> {
    let reply = collector.respond(path, query).await?;
    ensure!(
        reply.status < 400,
        "--route {path}: status {}: {}",
        reply.status,
        String::from_utf8_lossy(&reply.body).trim()
    );
    print(&reply.body)
}

/// Writes the report, and then fails if no plugin is in it.
pub fn write_metrics(
    report: &Report,
    format: Format,
    write: impl FnOnce(&[u8]) -> Result<()>,
) -> Result<()> {
    let output = match format {
        Format::Prometheus => prometheus::encode(report, Dialect::Prometheus).collect(),
        Format::Json => json::metrics(report) + "\n",
        Format::Text => text::encode(report),
    };
    write(output.as_bytes())?;
    check_finished(report)
}

fn check_finished(report: &Report) -> Result<()> {
    ensure!(!report.sets.is_empty(), "no plugin finished its collection");
    Ok(())
}
