//! `gaugelet demo`

use anyhow::{Result, anyhow};
use clap::Args;
use gaugelet_manifest::toml_text;
use indexmap::IndexMap;
use serde::Deserialize;

use super::once::{self, Format};
use super::{print, serve};
use crate::config::CollectFlags;
use gaugelet_collector::Report;
use gaugelet_outputs::format_number;
use gaugelet_recording::{Player, Reader};

/// What to point out, which is the bundle's to say.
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

#[derive(Deserialize)]
struct Stop {
    about: String,
    /// The labels to show.
    labels: Vec<String>,
    /// A series is shown only if it has this label.
    needs: Option<String>,
    families: Vec<String>,
}

pub async fn run(flags: Flags) -> Result<()> {
    let (player, mut collect) =
        (Player::new(Reader::demo(gaugelet_sources::catalogue())?)?, CollectFlags::default());
    if flags.listen.is_some() {
        collect.sources.interval = Some(std::time::Duration::from_secs(1));
        let flags = serve::Flags { listen: flags.listen, collect, ..Default::default() };
        return serve::serve(flags, Some(player)).await;
    }
    let label = player.label.clone();
    let collector =
        once::replay(collect.resolve()?, player, None, std::sync::Arc::new(|_, _| {})).await?;
    match flags.format {
        Some(format) => {
            tracing::info!("this is a replay, and not this machine: {label}");
            once::print_metrics(&collector, format)
        }
        None => print(tour(&label, &collector.report(None))?.as_bytes()),
    }
}

fn tour(label: &str, report: &Report) -> Result<String> {
    let stops: IndexMap<String, Stop> = toml_text::parse(TOUR).map_err(|error| anyhow!(error))?;
    let mut text = format!(
        "{label}\nNothing below is from this machine. Values are rounded, and some labels left out.\n"
    );
    for (plugin, set) in &report.sets {
        let Some(stop) = stops.get(plugin) else { continue };
        text += &format!("\n{plugin}: {} ({} series)\n", stop.about, set.series_count());
        let shown = stop
            .families
            .iter()
            .filter_map(|name| set.families.iter().find(|samples| samples.family.name == *name));
        for samples in shown {
            for (labels, values) in samples.iter() {
                let pairs: Vec<_> = labels
                    .pairs()
                    .filter(|(name, _)| stop.labels.iter().any(|shown| shown == name))
                    .collect();
                if stop
                    .needs
                    .as_ref()
                    .is_none_or(|needed| pairs.iter().any(|(name, _)| name == needed))
                {
                    let pairs: Vec<_> =
                        pairs.iter().map(|(name, value)| format!("{name}={value:?}")).collect();
                    text += &format!(
                        "  {}{{{}}} {}\n",
                        samples.family.name,
                        pairs.join(","),
                        format_number((values[0] * 1000.0).round() / 1000.0)
                    );
                }
            }
        }
    }
    Ok(
        text + "\nAll of it:      gaugelet demo --format prometheus\nIn a browser:   gaugelet demo --listen 127.0.0.1:9733\nThis machine:   gaugelet once\n"
    )
}
