//! `gaugelet plugin`

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Subcommand;
use serde_json::Value;

use super::print;
use crate::config::{Chosen, PluginFlags};
use crate::guest_build;
use crate::sandbox::Package;
use crate::sandbox::manifest::Occasion;
use crate::text::printable;

#[derive(Subcommand)]
pub enum Command {
    /// Show the plugins that would be loaded, with their settings, without running them
    List(PluginFlags),
    /// Build a Rust plugin into one .wasm file, and print its path
    Build {
        /// The plugin's crate
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::List(flags) => {
            let descriptions = flags.resolve()?.iter().map(describe).collect::<Result<Vec<_>>>()?;
            print(descriptions.join("\n").as_bytes())
        }
        Command::Build { dir } => {
            let mut cargo = guest_build::cargo()?;
            cargo.arg("--manifest-path").arg(dir.join("Cargo.toml"));
            for module in guest_build::modules(cargo)? {
                let file = module.with_extension("component.wasm");
                std::fs::write(&file, guest_build::componentize(&module)?)
                    .with_context(|| format!("cannot write {}", file.display()))?;
                Package::from_file(&file)?;
                print(format!("{}\n", file.display()).as_bytes())?;
            }
            Ok(())
        }
    }
}

fn describe(plugin: &Chosen) -> Result<String> {
    let manifest = &plugin.package.manifest;
    let runs = manifest.runs.iter().map(|occasion| match occasion {
        Occasion::Request => "on request",
        Occasion::Timer => "on the timer",
        Occasion::Sample => "between the ticks of `run`",
    });
    let mut lines =
        vec![format!("{} {} ({})", plugin.name, manifest.version, plugin.package.origin())];
    let facts = [
        ("about", manifest.description.clone()),
        ("runs", runs.collect::<Vec<_>>().join(", ")),
        ("routes", manifest.routes.join(", ")),
        ("grants", plugin.grants.as_toml().join(", ")),
    ];
    lines.extend(
        facts
            .iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(name, text)| format!("  {name:8}{text}")),
    );
    let values: Value = serde_json::from_str(&plugin.settings)?;
    for (key, setting) in &manifest.settings {
        let value = values.get(key).map_or_else(|| "(unset)".to_owned(), Value::to_string);
        lines.push(format!("  {:8}{key} = {value}", "setting"));
        lines.push(format!("  {:10}{}", "", setting.help));
    }
    Ok(lines
        .iter()
        .filter(|line| !line.trim().is_empty())
        .map(|line| format!("{}\n", printable(line)))
        .collect())
}
