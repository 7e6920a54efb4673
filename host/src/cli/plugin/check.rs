//! `gaugelet plugin check`

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::Args;
use futures_util::future::try_join_all;
use gaugelet_manifest::units::format_size;
use gaugelet_sandbox::{PreparedPlugin, Purpose};
use gaugelet_util::panics;

use super::output::print_lines;
use crate::authoring::check::{Findings, RouteTiming, check};
use crate::config::{CollectFlags, PluginSpec, RegistryFlags};
use crate::input::{Replay, ReplayFlags};
use crate::loader::PluginCompiler;

#[derive(Args)]
#[command(mut_arg("replay", |flag| flag.help("Run it on the daemon's history or on a recording [default: demo]")))]
pub struct Flags {
    #[arg(value_name = "NAME|FILE.wasm|oci://REF")]
    plugin: String,
    #[command(flatten)]
    replay: ReplayFlags,
    /// The daemon's state directory, for its history [default: the user's or the service's]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Give it a setting; repeatable
    #[arg(long = "set", value_name = "PLUGIN.KEY=VALUE")]
    assignments: Vec<String>,
    /// TOML config file, for its settings, limits and prefixes
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    registries: RegistryFlags,
}

pub async fn run(flags: Flags) -> Result<()> {
    // A check has no deadline, so it would wait for ever for a thread that has panicked.
    panics::exit_on_panic();
    let mut collect = CollectFlags { state_dir: flags.state_dir, ..CollectFlags::default() };
    collect.plugins.config = flags.config;
    collect.plugins.registries = flags.registries;
    collect.plugins.assignments = flags.assignments;
    collect.plugins.plugins = vec![flags.plugin.clone()];
    let replay = flags.replay.open(&collect)?.map_or_else(Replay::demo, Ok)?;
    let mut config = collect.resolve()?;
    let mut spec = config.plugins.pop().context("no plugin is chosen")?;
    grant_all(&mut spec);

    let mut bundle = Vec::new();
    if !crate::bundle::contains(&flags.plugin) {
        for name in crate::bundle::names().filter(|name| *name != spec.name) {
            bundle.push(PluginSpec::bundled(name, &[])?);
        }
    }
    let compiler = PluginCompiler::new(&config, true)?;
    let compiling_bundle = try_join_all(bundle.into_iter().map(|spec| compiler.prepare(spec)));
    let (bundle, plugin) = tokio::try_join!(compiling_bundle, compiler.prepare(spec))?;
    let plugin =
        Arc::new(PreparedPlugin { purpose: Purpose::Check, ..Arc::unwrap_or_clone(plugin) });

    let findings = check(&plugin, &bundle, &replay).await?;
    print_lines(report(&plugin, &replay.player.label, &findings))?;
    match findings.problems.len() {
        0 => Ok(()),
        1 => bail!("plugin {} has 1 problem", plugin.name),
        count => bail!("plugin {} has {count} problems", plugin.name),
    }
}

/// Grants all that the plugin asks for, since its output goes no further than this terminal.
pub fn grant_all(spec: &mut PluginSpec) {
    let mut grants = spec.package.manifest.asks.clone();
    // The config can grant labels and metrics that the manifest does not ask for.
    grants.labels.append(&mut spec.config.grants.labels);
    grants.metrics.append(&mut spec.config.grants.metrics);
    spec.config.grants = grants;
}

fn report(plugin: &PreparedPlugin, label: &str, findings: &Findings) -> Vec<String> {
    let Findings { collections, max_workloads, max_series, start_time, max_duration, .. } =
        findings;
    let limits = &plugin.config.limits;
    let size_and_limit = |bytes: usize, limit: usize| {
        format!("{} (limit {})", format_size(bytes as u64), format_size(limit as u64))
    };
    let mut lines = vec![plugin.tag()];
    let mut row = |title: &str, text: &str| lines.push(format!("  {title:11}{text}"));
    row("recording", label);
    if *collections > 0 {
        row("ran", &format!("{collections} collections of up to {max_workloads} workloads"));
        row("series", &format!("{max_series} (limit {})", limits.series));
        let times =
            format!("{start_time:.1?} to start, {max_duration:.1?} for the longest collection");
        row("time", &format!("{times} (limit {:?})", limits.time));
        row("memory", &size_and_limit(findings.memory_bytes, limits.memory));
    }
    if !findings.labels.is_empty() {
        let (names, count) = (findings.labels.join(", "), findings.max_labelled_workloads);
        row("labels", &format!("{names}, on up to {count} workloads"));
    }
    if let Some(bytes) = findings.state_bytes {
        row("state", &size_and_limit(bytes, limits.state));
    }
    for RouteTiming { route, status, duration } in &findings.routes {
        row("route", &format!("{route} answers {status} in {duration:.1?}"));
    }
    for remark in &findings.remarks {
        row("remark", remark);
    }
    for problem in &findings.problems {
        row("PROBLEM", problem);
    }
    if findings.problems.is_empty() {
        lines.push("no problems".to_owned());
    }
    lines
}
