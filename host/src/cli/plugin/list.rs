//! `gaugelet plugin list` and `gaugelet plugin readings`

use anyhow::{Result, ensure};

use super::describe;
use super::output::print_lines;
use crate::config::{PluginFlags, PluginSpec, ResolveError};
use crate::loader::trial;

pub async fn run(flags: PluginFlags) -> Result<()> {
    let config = PluginFlags { is_for_daemon: true, ..flags }.resolve()?;
    let found = config.found.iter().filter_map(|candidate| candidate.outcome.as_ref().ok());
    let specs: Vec<&PluginSpec> = config.plugins.iter().chain(found).collect();
    let mut refusals = trial::refusals(&config, &specs).await?;
    for candidate in &config.found {
        if let Err(ResolveError::Missing(error) | ResolveError::Unfit(error)) = &candidate.outcome {
            refusals.insert(candidate.name.clone(), format!("{error:#}"));
        }
    }

    let exported_labels = config.reloading.selection.exported_labels();
    let mut paragraphs = Vec::new();
    for plugin in specs.into_iter().filter(|plugin| !refusals.contains_key(&plugin.name)) {
        paragraphs.push(describe::spec(plugin, &exported_labels));
    }
    for (name, cause) in &refusals {
        paragraphs.push(vec![format!("{name} is refused: {cause}")]);
    }
    print_lines(paragraphs.join(&String::new()))?;
    ensure!(refusals.is_empty(), "plugins that are refused: {}", refusals.len());
    Ok(())
}

/// A line for each table: its name, and then its keys.
pub fn readings() -> Vec<String> {
    let catalogue = gaugelet_sources::catalogue();
    let describe = |table| {
        let mut words = vec![table];
        for key in catalogue.keys(table).unwrap_or_default() {
            words.push(if key.is_empty() { "\"\"" } else { key });
        }
        words.join(" ")
    };
    catalogue.names().map(describe).collect()
}
