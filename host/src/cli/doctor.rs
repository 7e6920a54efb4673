//! `gaugelet doctor`

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use gaugelet_manifest::toml_text;
use gaugelet_model::report::{PluginStatus, Reporter, Request};
use gaugelet_sandbox::Cache;
use gaugelet_sources::Sources;
use gaugelet_sources::diagnosis::{self, Finding};
use gaugelet_util::text::printable;
use serde::Deserialize;
use tokio::task::block_in_place;

use super::console::print;
use crate::config::{CollectFlags, Config};
use crate::input::Input;
use crate::startup::{self, Subscribed, discard_lines};

/// What each missing thing costs. The text names plugins' metrics, so it is kept with the bundle.
const ADVICE: &str = include_str!("../../../plugins/doctor.toml");
/// There is only one collection, so this only sets how soon the GPUs are sampled.
const INTERVAL: Duration = Duration::from_secs(1);

const NODE_PLUGIN: &str = "node";
const NODE_IS_OFF: &str = "node is off, since beside a node_exporter it would double every sum; \
    `[plugins.node] enabled = true` turns it on";

#[derive(Deserialize)]
struct Advice {
    costs: String,
    remedy: String,
}

pub async fn run(flags: CollectFlags) -> Result<()> {
    let mut config = flags.resolve()?;
    // This collection must not add to a daemon's totals.
    config.state_dir = None;
    config.sources.is_read_once = true;
    let mut findings = examine_machine(&config).await?;
    match examine_plugins(config).await {
        Ok(of_plugins) => findings.extend(of_plugins),
        Err(error) => findings.push(missing("plugin", format!("{error:#}"))),
    }

    let advice: BTreeMap<String, Advice> = toml_text::parse(ADVICE)?;
    let mut text = String::new();
    for finding in &findings {
        let verdict = if finding.lack.is_some() { "MISSING" } else { "ok" };
        text += &format!("{verdict:9}{:12}{}\n", finding.topic, printable(&finding.text));
        if let Some(Advice { costs, remedy }) = finding.lack.and_then(|lack| advice.get(lack)) {
            text += &format!("{:21}costs: {costs}\n{:21}remedy: {remedy}\n", "", "");
        }
    }
    print(text.as_bytes())
}

async fn examine_machine(config: &Config) -> Result<Vec<Finding>> {
    let Subscribed { collector, mut snapshots } =
        startup::subscribe(&config.sources, INTERVAL, diagnosis::demand(), config.request_deadline)
            .await?;
    collector.trigger(Request::TICK);
    let snapshot = snapshots.next().await.snapshot;
    let sources: Box<Sources> = collector.into_feed().await.context("the sources have gone")?;
    Ok(block_in_place(move || diagnosis::examine(&sources, &snapshot)))
}

async fn examine_plugins(config: Config) -> Result<Vec<Finding>> {
    let mut findings = vec![examine_cache(config.cache_dir.as_deref())];
    let (collector, _) = startup::start(config, INTERVAL, Input::Machine, discard_lines()).await?;
    collector.collect(Request::FULL).await;
    let status = collector.status();
    if !status.plugins.iter().any(|plugin| plugin.name == NODE_PLUGIN) {
        findings.push(found("plugin", NODE_IS_OFF.to_owned()));
    }
    for plugin in status.plugins {
        findings.push(examine_plugin(&plugin));
        findings.extend(plugin.withheld_grants.into_iter().map(|line| missing("grant", line)));
    }
    findings.extend(status.refusals.into_values().map(|cause| missing("plugin", cause)));
    Ok(findings)
}

fn examine_cache(directory: Option<&Path>) -> Finding {
    let Some(directory) = directory else { return missing("cache", "none".to_owned()) };
    match Cache::open(directory) {
        Ok(_) => found("cache", directory.display().to_string()),
        Err(error) => missing("cache", format!("{}: {error:#}", directory.display())),
    }
}

fn examine_plugin(plugin: &PluginStatus) -> Finding {
    let PluginStatus { name, version, .. } = plugin;
    if plugin.set.is_some() {
        return found("plugin", format!("{name} {version}: {} series", plugin.series_count()));
    }
    let cause = plugin.last_error.as_deref().unwrap_or_default();
    missing("plugin", format!("{name} {version}: {cause}"))
}

fn found(topic: &'static str, text: String) -> Finding {
    Finding { topic, text, lack: None }
}

/// The topic is also the key of the advice.
fn missing(topic: &'static str, text: String) -> Finding {
    Finding { topic, text, lack: Some(topic) }
}
