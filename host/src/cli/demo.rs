//! `gaugelet demo`

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use gaugelet_manifest::toml_text;
use gaugelet_model::metrics::{LabelSet, MetricSet};
use gaugelet_model::report::{Report, Reporter, Scope};
use gaugelet_outputs::format_number;
use indexmap::IndexMap;
use serde::Deserialize;

use super::console::print;
use super::once::{self, Format};
use super::serve;
use crate::config::CollectFlags;
use crate::input::Replay;
use crate::startup::discard_lines;

/// What to point out. The text names plugins' metrics, so it is kept with the bundle.
const TOUR: &str = include_str!("../../../plugins/demo/tour.toml");

#[derive(Args)]
pub struct Flags {
    /// Print every series in this format, and not a tour
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Serve the demo over HTTP, one collection a second
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "format")]
    listen: Option<String>,
}

/// What the tour shows of one plugin.
#[derive(Deserialize)]
struct Section {
    about: String,
    /// The labels to show.
    labels: Vec<String>,
    /// A series is shown only if it has this label.
    needs: Option<String>,
    families: Vec<String>,
}

pub async fn run(flags: Flags) -> Result<()> {
    let replay = Replay::demo()?;
    let mut collect = CollectFlags::default();
    if flags.listen.is_some() {
        collect.sources.interval = Some(Duration::from_secs(1));
        let flags = serve::Flags { listen: flags.listen, collect, ..Default::default() };
        return serve::serve(flags, Some(replay)).await;
    }
    let label = replay.player.label.clone();
    let collector = once::replay(collect.resolve()?, replay, None, discard_lines()).await?;
    let report = collector.report(Scope::default());
    match flags.format {
        Some(format) => {
            tracing::info!("this is a replay, and not this machine: {label}");
            once::write_metrics(&report, format, print)
        }
        None => print(tour(&label, &report)?.as_bytes()),
    }
}

fn tour(label: &str, report: &Report) -> Result<String> {
    let sections: IndexMap<String, Section> = toml_text::parse(TOUR)?;
    let mut text = format!(
        "{label}\nNothing below is from this machine. Values are rounded, and some labels left out.\n"
    );
    for (plugin, set) in &report.sets {
        let Some(section) = sections.get(plugin) else { continue };
        text += &format!("\n{plugin}: {} ({} series)\n", section.about, set.series_count());
        text += &section.format_series(set);
    }
    text += "\nAll of it:      gaugelet demo --format prometheus\n";
    text += "In a browser:   gaugelet demo --listen 127.0.0.1:9733\n";
    text += "This machine:   gaugelet once\n";
    Ok(text)
}

impl Section {
    fn format_series(&self, set: &MetricSet) -> String {
        let mut text = String::new();
        for name in &self.families {
            let samples = set.families.iter().filter(|samples| samples.family.name == *name);
            for (labels, values) in samples.flat_map(|samples| samples.iter()) {
                let Some(labels) = self.format_labels(labels) else { continue };
                let value = format_number((values[0] * 1000.0).round() / 1000.0);
                text += &format!("  {name}{{{labels}}} {value}\n");
            }
        }
        text
    }

    /// `None` for a series that is not shown.
    fn format_labels(&self, labels: &LabelSet) -> Option<String> {
        if let Some(needed) = &self.needs
            && !labels.pairs().any(|(name, _)| name == needed)
        {
            return None;
        }
        let shown = labels.pairs().filter(|(name, _)| self.labels.iter().any(|key| key == name));
        let pairs: Vec<_> = shown.map(|(name, value)| format!("{name}={value:?}")).collect();
        Some(pairs.join(","))
    }
}
