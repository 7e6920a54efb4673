//! Choosing the plugins at start, and again at each reload.

use std::path::PathBuf;

use anyhow::{Context, Result};
use gaugelet_manifest::Grants;

use super::candidate::Candidate;
use super::file::ConfigFile;
use super::flags::PluginFlags;
use super::remotes::Remotes;
use super::selection::PluginSelection;

#[derive(Clone)]
pub struct Reloading {
    pub selection: PluginSelection,
    flags: PluginFlags,
    /// The config file as it was at start, without its plugins. A change here needs a restart.
    pub(super) fixed: ConfigFile,
}

impl Reloading {
    /// A daemon keeps the plugins that it pulls in its `state_dir`.
    pub(super) fn new(
        flags: PluginFlags,
        mut file: ConfigFile,
        state_dir: Option<PathBuf>,
    ) -> Result<Reloading> {
        let mut selection = PluginSelection::new(&flags, Remotes::new(state_dir))?;
        move_plugins(&mut file, &mut selection, &flags)?;
        selection.name_plugins(&flags.plugins)?;
        Ok(Reloading { selection, flags, fixed: file })
    }

    /// Reads the plugins' files again and, with `rereads_config`, the config file. After an error nothing has changed.
    pub fn choose(&mut self, rereads_config: bool) -> Result<Vec<Candidate>> {
        let mut selection = self.selection.clone();
        if rereads_config {
            let mut file = ConfigFile::read_or_default(self.flags.config.as_deref())?;
            move_plugins(&mut file, &mut selection, &self.flags)?;
            if file != self.fixed {
                tracing::warn!(
                    "config: only the keys about plugins and registries are reloaded; the other changes need a restart"
                );
            }
        }
        let candidates = selection.choose()?;
        if rereads_config {
            for warning in &candidates.warnings {
                tracing::warn!("{warning}");
            }
        }
        self.selection = selection;
        Ok(candidates.required.into_iter().chain(candidates.found).collect())
    }
}

/// Moves the keys that can be reloaded out of the file, and into the selection.
fn move_plugins(
    file: &mut ConfigFile,
    selection: &mut PluginSelection,
    flags: &PluginFlags,
) -> Result<()> {
    selection.entries = std::mem::take(&mut file.plugins);
    selection.directory = flags.plugin_dir.clone().or(file.plugin_dir.take());
    selection.defaults = std::mem::take(&mut file.plugin_defaults);
    let grants = selection.defaults.grants.over(&Grants::default());
    grants.check().context("config: plugin_defaults.grants")?;
    selection.remotes.configure(std::mem::take(&mut file.registries), &flags.registries)
}
