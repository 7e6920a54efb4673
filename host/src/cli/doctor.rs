//! `gaugelet doctor`

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use gaugelet_manifest::toml_text;
use serde::Deserialize;

use super::print;
use crate::config::{CollectFlags, Config};
use crate::input::Input;
use crate::startup::{self};
use gaugelet_sources::diagnosis::{self, Finding};
use gaugelet_util::text::printable;

/// What each missing thing costs, which is the bundle's to say.
const ADVICE: &str = include_str!("../../../plugins/doctor.toml");

#[derive(Deserialize)]
struct Advice {
    costs: String,
    remedy: String,
}

pub async fn run(flags: CollectFlags) -> Result<()> {
    let mut config = flags.resolve()?;
    // Its one collection must not add to a daemon's totals.
    config.state_dir = None;
    let demand = diagnosis::demand();
    let sources = startup::open_sources(
        &config.sources,
        Duration::from_secs(1),
        &demand,
        None,
        config.request_deadline,
    )
    .await;
    let mut findings = tokio::task::block_in_place(|| diagnosis::examine(sources, demand));
    findings.extend(of_plugins(config).await);

    let advice: BTreeMap<String, Advice> =
        toml_text::parse(ADVICE).map_err(|error| anyhow!(error))?;
    let mut text = String::new();
    for Finding { topic, text: found, lack } in &findings {
        text += &format!(
            "{:9}{topic:12}{}\n",
            if lack.is_some() { "MISSING" } else { "ok" },
            printable(found)
        );
        if let Some(Advice { costs, remedy }) = lack.and_then(|lack| advice.get(lack)) {
            text += &format!("{:21}costs: {costs}\n{:21}remedy: {remedy}\n", "", "");
        }
    }
    print(text.as_bytes())
}

async fn of_plugins(config: Config) -> Vec<Finding> {
    let failed = |text: String| Finding { topic: "plugin", text, lack: Some("plugin") };
    let has_cache = config
        .cache_dir
        .as_ref()
        .map(|directory| (directory.clone(), gaugelet_sandbox::Cache::open(directory)));
    let collector =
        match startup::start(config, Duration::from_secs(1), Input::Machine, Arc::new(|_, _| {}))
            .await
        {
            Ok((collector, _)) => collector,
            Err(error) => return vec![failed(format!("{error:#}"))],
        };
    collector.collect_all().await;
    let mut findings = vec![match has_cache {
        Some((directory, Ok(_))) => {
            Finding { topic: "cache", text: directory.display().to_string(), lack: None }
        }
        Some((directory, Err(error))) => Finding {
            topic: "cache",
            text: format!("{}: {error:#}", directory.display()),
            lack: Some("cache"),
        },
        None => Finding { topic: "cache", text: "none".to_owned(), lack: Some("cache") },
    }];
    for plugin in collector.plugins().iter() {
        let (status, prepared) = (plugin.status(), plugin.prepared());
        let name = format!("{} {}", plugin.name(), prepared.manifest.version);
        findings.push(match (status.set, status.last_failure) {
            (Some(set), _) => Finding {
                topic: "plugin",
                text: format!("{name}: {} series", set.series_count()),
                lack: None,
            },
            (None, failure) => failed(format!(
                "{name}: {}",
                failure.map(|failure| failure.message).unwrap_or_default()
            )),
        });
        findings.extend(prepared.withheld.iter().map(|line| Finding {
            topic: "grant",
            text: line.clone(),
            lack: Some("grant"),
        }));
    }
    findings.extend(collector.registry.refusals.lock().values().cloned().map(failed));
    findings
}
