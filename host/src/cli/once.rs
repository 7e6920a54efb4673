//! `gaugelet once`

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use clap::{Args, ValueEnum};

use super::print;
use crate::config::{CollectFlags, Config};
use crate::input::Input;
use crate::startup::{self};
use gaugelet_collector::{Collector, LineSink};
use gaugelet_manifest::Occasion;
use gaugelet_outputs::lines::log_notices;
use gaugelet_outputs::prometheus::Dialect;
use gaugelet_outputs::textfile::Textfile;
use gaugelet_outputs::{json, prometheus, text};
use gaugelet_recording::{Player, Reader};
use gaugelet_util::text::suggest;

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
    /// Collections to run, printing the last [default: 1, or 2 if a plugin needs the timer; all of a recording]
    #[arg(long, value_name = "N")]
    count: Option<NonZeroU32>,
    /// Read a recording in place of this machine
    #[arg(long, value_name = "FILE|demo")]
    replay: Option<PathBuf>,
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
    let config = flags.collect.resolve()?;
    let route = flags.route.as_deref().map(|route| route.split_once('?').unwrap_or((route, "")));
    if let Some((path, _)) = route {
        check_route(&config, path)?;
    }
    let textfile = flags.textfile.as_deref().map(Textfile::new).transpose()?;
    let collector = match &flags.replay {
        Some(file) => {
            let player = Player::new(Reader::open(file, gaugelet_sources::catalogue())?)?;
            replay(config, player, flags.count, Arc::new(log_notices)).await?
        }
        None => collect(config, flags.count).await?,
    };
    match (route, textfile) {
        (Some((path, query)), _) => print_route(&collector, path, query).await,
        (None, Some(file)) => put_metrics(&collector, Format::Prometheus, |text| file.write(text)),
        (None, None) => print_metrics(&collector, flags.format),
    }
}

async fn collect(config: Config, count: Option<NonZeroU32>) -> Result<Collector> {
    let interval = config.sources.interval.unwrap_or(DEFAULT_INTERVAL);
    let (collector, _) =
        startup::start(config, interval, Input::Machine, Arc::new(log_notices)).await?;
    let needs_timer = collector.plugins().iter().any(|plugin| plugin.runs_on(Occasion::Timer));
    let mut ticks = tokio::time::interval(interval);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    for _ in 0..count.map_or(1 + u32::from(needs_timer), NonZeroU32::get) {
        ticks.tick().await;
        collector.collect_all().await;
    }
    Ok(collector)
}

/// With no waiting between the collections.
pub async fn replay(
    mut config: Config,
    player: Player,
    count: Option<NonZeroU32>,
    lines: LineSink,
) -> Result<Collector> {
    // Each plugin has its own time limit, and one that was merely late would miss a frame.
    config.request_deadline = Duration::from_secs(24 * 3600);
    let (collector, _) =
        startup::start(config, DEFAULT_INTERVAL, Input::Recorded(player.clone()), lines).await?;
    collector.collect_all().await;
    for _ in 1..count.map_or(u32::MAX, NonZeroU32::get) {
        if !player.advance()? {
            break;
        }
        collector.collect_all().await;
    }
    Ok(collector)
}

fn check_route(config: &Config, path: &str) -> Result<()> {
    let plugins = config
        .plugins
        .iter()
        .chain(config.found.iter().filter_map(|choice| choice.outcome.as_ref().ok()));
    let routes: Vec<&str> = plugins.flat_map(|plugin| &plugin.routes).map(String::as_str).collect();
    ensure!(
        routes.contains(&path),
        "--route {path}: not a route of the loaded plugins; {}",
        suggest(path, routes)
    );
    Ok(())
}

async fn print_route(collector: &Collector, path: &str, query: &str) -> Result<()> {
    let Some(plugin) = collector.owner_of_route(path) else { bail!("no plugin serves {path}") };
    let reply = collector.respond(&plugin, path, query).await.map_err(|cause| anyhow!(cause))?;
    ensure!(
        reply.status < 400,
        "--route {path}: status {}: {}",
        reply.status,
        String::from_utf8_lossy(&reply.body).trim()
    );
    print(&reply.body)
}

pub fn print_metrics(collector: &Collector, format: Format) -> Result<()> {
    put_metrics(collector, format, print)
}

fn put_metrics(
    collector: &Collector,
    format: Format,
    put: impl FnOnce(&[u8]) -> Result<()>,
) -> Result<()> {
    let report = collector.report(None);
    let output = match format {
        Format::Prometheus => prometheus::encode(&report, Dialect::Prometheus).collect(),
        Format::Json => json::metrics(&report) + "\n",
        Format::Text => text::encode(&report),
    };
    put(output.as_bytes())?;
    ensure!(!report.sets.is_empty(), "no plugin finished its collection");
    Ok(())
}
