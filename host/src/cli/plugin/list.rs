//! `gaugelet plugin list`

use anyhow::{Result, ensure};

use super::{describe, print_lines};
use crate::config::{Chosen, PluginFlags, Trouble};
use crate::loader::trial;

pub async fn run(flags: PluginFlags) -> Result<()> {
    let config = flags.resolve()?;
    let found = config.found.iter().filter_map(|choice| choice.outcome.as_ref().ok());
    let chosen: Vec<&Chosen> = config.plugins.iter().chain(found).collect();
    let mut refusals = trial::refusals(&config, &chosen).await?;
    for choice in &config.found {
        if let Err(Trouble::Missing(error) | Trouble::Unfit(error)) = &choice.outcome {
            refusals.insert(choice.name.clone(), format!("{error:#}"));
        }
    }

    let exported_labels = config.reloading.selection.exported_labels();
    let loading = chosen.into_iter().filter(|plugin| !refusals.contains_key(&plugin.name));
    let loading = loading.map(|plugin| describe::chosen(plugin, &exported_labels));
    let refused = refusals.iter().map(|(name, cause)| vec![format!("{name} is refused: {cause}")]);
    print_lines(loading.chain(refused).collect::<Vec<_>>().join(&String::new()))?;
    ensure!(refusals.is_empty(), "plugins that are refused: {}", refusals.len());
    Ok(())
}
