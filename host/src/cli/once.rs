//! `gaugelet once`

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use clap::{Args, ValueEnum};

use super::print;
use crate::collector::Collector;
use crate::config::{CollectFlags, Config};
use crate::outputs::lines::log_notices;
use crate::outputs::prometheus::Dialect;
use crate::outputs::{json, prometheus, text};
use crate::sandbox::manifest::Occasion;
use crate::startup;
use crate::text::suggest;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Flags {
    /// How to print the metrics
    #[arg(long, value_enum, default_value_t = Format::Prometheus)]
    format: Format,
    /// Print the body of this plugin route instead; it may have a query
    #[arg(long, value_name = "PATH", conflicts_with = "format")]
    route: Option<String>,
    /// Collections to run, printing the last [default: 1, or 2 if a plugin needs the timer]
    #[arg(long, value_name = "N")]
    count: Option<NonZeroU32>,
    #[command(flatten)]
    collect: CollectFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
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
    let interval = config.interval.unwrap_or(DEFAULT_INTERVAL);
    let mut ticks = tokio::time::interval(interval);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let collector = startup::start(config, interval, None, Arc::new(log_notices)).await?;

    let needs_timer = collector.plugins().iter().any(|plugin| plugin.runs_on(Occasion::Timer));
    ticks.reset_immediately();
    for _ in 0..flags.count.map_or(1 + u32::from(needs_timer), NonZeroU32::get) {
        ticks.tick().await;
        collector.collect_all().await;
    }
    match route {
        Some((path, query)) => print_route(&collector, path, query).await,
        None => print_metrics(&collector, flags.format),
    }
}

fn check_route(config: &Config, path: &str) -> Result<()> {
    let routes = || {
        config.plugins.iter().flat_map(|plugin| &plugin.package.manifest.routes).map(String::as_str)
    };
    ensure!(
        routes().any(|route| route == path),
        "--route {path}: not a route of the loaded plugins; {}",
        suggest(path, routes())
    );
    Ok(())
}

async fn print_route(collector: &Collector, path: &str, query: &str) -> Result<()> {
    let Some(plugin) = collector.owner_of_route(path) else { bail!("no plugin serves {path}") };
    let reply = collector.respond(plugin, path, query).await.map_err(|cause| anyhow!(cause))?;
    ensure!(
        reply.status < 400,
        "--route {path}: status {}: {}",
        reply.status,
        String::from_utf8_lossy(&reply.body).trim()
    );
    print(&reply.body)
}

fn print_metrics(collector: &Collector, format: Format) -> Result<()> {
    let report = collector.report(None);
    let output = match format {
        Format::Prometheus => prometheus::encode(&report, Dialect::Prometheus),
        Format::Json => json::metrics(&report) + "\n",
        Format::Text => text::encode(&report),
    };
    print(output.as_bytes())?;
    ensure!(!report.sets.is_empty(), "no plugin finished its collection");
    Ok(())
}
