//! Where metrics and lines are pushed to: the `[push]` table and its flags.

mod entry;

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use gaugelet_manifest::names::check_label_names;
use gaugelet_manifest::units::{self, some_duration};
use gaugelet_outputs::push::Settings;
use indexmap::IndexMap;
use serde::Deserialize;

use self::entry::Entry;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(15);
const DEFAULT_FLUSH_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Push")]
pub struct PushFlags {
    /// Push by Prometheus remote write, as to http://HOST:9090/api/v1/write
    #[arg(long, value_name = "URL")]
    remote_write: Option<String>,
    /// Push by OTLP over HTTP, as to http://HOST:4318/v1/metrics
    #[arg(long, value_name = "URL")]
    otlp: Option<String>,
    /// Keep the metrics in this file, for node_exporter's textfile collector
    #[arg(long, value_name = "FILE.prom")]
    textfile: Option<PathBuf>,
    /// Add a label to all that is pushed; repeatable
    #[arg(long, value_name = "NAME=VALUE")]
    push_label: Vec<String>,
    /// How often to push [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = units::parse_nonzero_duration)]
    push_interval: Option<Duration>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PushSection {
    #[serde(deserialize_with = "some_duration")]
    interval: Option<Duration>,
    #[serde(deserialize_with = "some_duration")]
    flush_deadline: Option<Duration>,
    labels: BTreeMap<String, String>,
    to: IndexMap<String, Entry>,
}

impl PushSection {
    /// The section for `run`, which must not write to the files or webhooks of a daemon that shares
    /// its config.
    pub fn for_job(&self) -> PushSection {
        let mut rest = self.without_lines();
        rest.to.retain(|_, entry| entry.textfile.is_none());
        rest
    }

    /// The section for a replay, whose lines would pass for new ones, and bill a job twice.
    pub fn without_lines(&self) -> PushSection {
        let mut rest = self.clone();
        rest.to.retain(|_, entry| !entry.takes_lines());
        rest
    }

    pub fn paths(&mut self) -> impl Iterator<Item = &mut Option<PathBuf>> {
        self.to.values_mut().flat_map(Entry::paths)
    }
}

impl PushFlags {
    /// Returns `None` if there is no destination.
    pub fn resolve(self, section: &PushSection) -> Result<Option<Settings>> {
        let PushSection { interval, flush_deadline, mut labels, mut to } = section.clone();
        // Each flag sets the address of the entry that has the flag's name.
        if self.remote_write.is_some() {
            to.entry("remote_write".to_owned()).or_default().remote_write = self.remote_write;
        }
        if self.otlp.is_some() {
            to.entry("otlp".to_owned()).or_default().otlp = self.otlp;
        }
        if self.textfile.is_some() {
            to.entry("textfile".to_owned()).or_default().textfile = self.textfile;
        }
        if to.values().all(Entry::takes_lines) {
            ensure!(
                self.push_label.is_empty() && self.push_interval.is_none(),
                "--push-label and --push-interval need --remote-write, --otlp or --textfile"
            );
        }
        if to.is_empty() {
            return Ok(None);
        }
        for pair in &self.push_label {
            let (name, value) = pair
                .split_once('=')
                .with_context(|| format!("--push-label {pair}: expected NAME=VALUE"))?;
            labels.insert(name.to_owned(), value.to_owned());
        }
        check_label_names(labels.keys().map(String::as_str))
            .map_err(|error| anyhow!("push labels: {error}"))?;
        ensure!(!labels.contains_key("le"), "push labels: `le` is for histograms' buckets");
        let mut targets = Vec::new();
        let mut files = HashSet::new();
        for (name, entry) in to {
            ensure!(
                entry.file.clone().is_none_or(|file| files.insert(file)),
                "push to {name}: another entry has the same `file`; list the plugins in one entry"
            );
            let target = entry.target().with_context(|| format!("push to {name}"))?;
            targets.push((name, target));
        }
        Ok(Some(Settings {
            interval: self.push_interval.or(interval).unwrap_or(DEFAULT_INTERVAL),
            flush_deadline: flush_deadline.unwrap_or(DEFAULT_FLUSH_DEADLINE),
            labels,
            targets,
        }))
    }
}
