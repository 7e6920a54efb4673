//! `gaugelet plugin dev`

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::Args;
use gaugelet_model::metrics::HOST_PREFIX;

use super::output::print_lines;
use crate::authoring::build::build;

const POLL_INTERVAL: Duration = Duration::from_millis(300);
const MAX_SHOWN_SERIES: usize = 40;
/// What builds and tests write into a project.
const IGNORED: [&str; 3] = ["target", "__pycache__", "Cargo.lock"];

#[derive(Args)]
pub struct Flags {
    /// The directory with its plugin.toml
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Run it on this recording, or on the daemon's history
    #[arg(long, value_name = "history|FILE|demo", default_value = "demo")]
    replay: PathBuf,
    /// Give it a setting; repeatable
    #[arg(long = "set", value_name = "PLUGIN.KEY=VALUE")]
    assignments: Vec<String>,
    /// TOML config file, for its settings and grants
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// Each series' value, by its name and labels.
type Series = BTreeMap<String, String>;

pub fn run(flags: Flags) -> Result<()> {
    let manifest = flags.dir.join("plugin.toml");
    ensure!(manifest.exists(), "{} does not exist", manifest.display());
    let mut shown = Series::new();
    loop {
        let sources = stamps(&flags.dir);
        match build_and_run(&flags) {
            Ok(series) => {
                print_lines(changes(&shown, &series))?;
                shown = series;
            }
            Err(error) => print_lines([format!("failed: {error:#}; waiting for a change")])?,
        }
        while stamps(&flags.dir) == sources {
            sleep(POLL_INTERVAL);
        }
        // An editor may be saving several files.
        sleep(POLL_INTERVAL);
    }
}

/// Each run is a process of its own, so that the plugin's threads and memory end with it.
fn build_and_run(flags: &Flags) -> Result<Series> {
    let file = build(&flags.dir, None, None)?;
    let mut once = Command::new("/proc/self/exe");
    once.arg("once").arg("--plugin").arg(file).arg("--replay").arg(&flags.replay);
    once.args(flags.assignments.iter().flat_map(|assignment| ["--set", assignment]));
    once.args(flags.config.iter().flat_map(|file| [OsString::from("--config"), file.into()]));
    let output = once.stderr(Stdio::inherit()).output().context("cannot run the plugin")?;
    ensure!(output.status.success(), "the plugin gave no collection");
    let text = String::from_utf8_lossy(&output.stdout);
    let samples =
        text.lines().filter(|line| !line.starts_with('#') && !line.starts_with(HOST_PREFIX));
    let samples = samples.filter_map(|line| line.rsplit_once(' '));
    Ok(samples.map(|(series, value)| (series.to_owned(), value.to_owned())).collect())
}

fn changes(before: &Series, now: &Series) -> Vec<String> {
    let gone = before.iter().filter(|(series, _)| !now.contains_key(*series));
    let mut lines: Vec<_> = gone.map(|(series, value)| format!("- {series} {value}")).collect();
    for (series, value) in now {
        match before.get(series) {
            None => lines.push(format!("+ {series} {value}")),
            Some(old) if old != value => lines.push(format!("~ {series} {old} -> {value}")),
            Some(_) => {}
        }
    }
    let count = |sign| lines.iter().filter(|line| line.starts_with(sign)).count();
    let (new, changed, gone) = (count('+'), count('~'), count('-'));
    if lines.len() > MAX_SHOWN_SERIES {
        let more = lines.split_off(MAX_SHOWN_SERIES).len();
        lines.push(format!("and {more} more"));
    }
    let total = now.len();
    lines.push(format!(
        "{total} series: {new} new, {changed} changed, {gone} gone; waiting for a change"
    ));
    lines
}

/// When each of the project's source files was last written.
fn stamps(directory: &Path) -> BTreeMap<PathBuf, SystemTime> {
    let mut stamps = BTreeMap::new();
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with('.') || name.ends_with(".wasm") || IGNORED.contains(&name.as_str()) {
            continue;
        }
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            stamps.append(&mut self::stamps(&entry.path()));
        } else if let Ok(modified) = fs::metadata(entry.path()).and_then(|file| file.modified()) {
            stamps.insert(entry.path(), modified);
        }
    }
    stamps
}
