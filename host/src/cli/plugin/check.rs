//! `gaugelet plugin check`

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use gaugelet_manifest::units::format_size;

use super::output::print_lines;
use crate::authoring::check::{Findings, check};
use crate::config::{CollectFlags, PluginSpec};
use crate::input::Input;
use crate::loader::PluginCompiler;
use gaugelet_recording::{Player, Reader};
use gaugelet_sandbox::PreparedPlugin;

#[derive(Args)]
pub struct Flags {
    #[arg(value_name = "NAME|FILE.wasm")]
    plugin: String,
    /// Run it on this recording [default: the demo's]
    #[arg(long, value_name = "FILE")]
    replay: Option<PathBuf>,
    /// Give it a setting; repeatable
    #[arg(long = "set", value_name = "PLUGIN.KEY=VALUE")]
    assignments: Vec<String>,
    /// TOML config file, for its settings, limits and prefixes
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub async fn run(flags: Flags) -> Result<()> {
    let player = Player::new(match &flags.replay {
        Some(file) => Reader::open(file, gaugelet_sources::catalogue())?,
        None => Reader::demo(gaugelet_sources::catalogue())?,
    })?;
    let mut collect = CollectFlags::default();
    (collect.plugins.config, collect.plugins.assignments) = (flags.config, flags.assignments);
    collect.plugins.plugins = vec![flags.plugin.clone()];
    let mut config = collect.resolve()?;
    let mut spec = config.plugins.pop().context("no plugin is chosen")?;
    // Whatever it does with them goes no further than this terminal.
    let mut grants = spec.package.manifest.asks.clone();
    // These two can be granted unasked.
    grants.labels.append(&mut spec.config.grants.labels);
    grants.metrics.append(&mut spec.config.grants.metrics);
    spec.config.grants = grants;

    let others = crate::bundle::names()
        .filter(|name| *name != spec.name && !crate::bundle::contains(&flags.plugin));
    let others = others.map(|name| PluginSpec::bundled(name, &[])).collect::<Result<Vec<_>>>()?;
    let compiler = PluginCompiler::new(&config, &Input::Recorded(player.clone()))?;
    let mut blueprints = thread::scope(|scope| {
        let compiling: Vec<_> = others
            .into_iter()
            .chain([spec])
            .map(|spec| scope.spawn(|| compiler.prepare(spec)))
            .collect();
        compiling
            .into_iter()
            .map(|one| Ok(Arc::new(one.join().map_err(|_| anyhow!("compiling failed"))??)))
            .collect::<Result<Vec<_>>>()
    })?;
    let plugin = blueprints.pop().context("no plugin is chosen")?;

    let label = player.label.clone();
    let findings = check(plugin.clone(), blueprints, player).await?;
    print_lines(report(&plugin, &label, &findings))?;
    let count = findings.problems.len();
    ensure!(
        count == 0,
        "plugin {} has {count} problem{}",
        plugin.name,
        if count == 1 { "" } else { "s" }
    );
    Ok(())
}

fn report(plugin: &PreparedPlugin, label: &str, findings: &Findings) -> Vec<String> {
    let limits = &plugin.config.limits;
    let of_limit = |bytes: usize, limit: usize| {
        format!("{} (limit {})", format_size(bytes as u64), format_size(limit as u64))
    };
    let mut rows = vec![("recording", label.to_owned())];
    if findings.collections > 0 {
        rows.extend([
            (
                "ran",
                format!(
                    "{} collections of up to {} workloads",
                    findings.collections, findings.most_workloads
                ),
            ),
            ("series", format!("{} (limit {})", findings.most_series, limits.series)),
            (
                "time",
                format!(
                    "{:.1?} to start, {:.1?} for the longest collection (limit {:?})",
                    findings.start_time, findings.longest_collection, limits.time
                ),
            ),
            ("memory", of_limit(findings.memory_bytes, limits.memory)),
        ]);
    }
    rows.extend(findings.state_bytes.map(|bytes| ("state", of_limit(bytes, limits.state))));
    rows.extend(
        findings.routes.iter().map(|(route, status, time)| {
            ("route", format!("{route} answers {status} in {time:.1?}"))
        }),
    );
    rows.extend(findings.remarks.iter().map(|remark| ("remark", remark.clone())));
    rows.extend(findings.problems.iter().map(|problem| ("PROBLEM", problem.clone())));
    let rows = rows.into_iter().map(|(title, text)| format!("  {title:11}{text}"));
    [plugin.tag()]
        .into_iter()
        .chain(rows)
        .chain(findings.problems.is_empty().then(|| "no problems".to_owned()))
        .collect()
}
