//! `gaugelet plugin inspect`

use std::path::Path;

use anyhow::{Context, Result};
use clap::Args;
use gaugelet_model::metrics::Owners;
use gaugelet_sandbox::{Denials, Instance, Package};

use super::output::print_lines;
use super::{check, describe, registry};
use crate::bundle;
use crate::config::{PluginFlags, is_remote};
use crate::loader::PluginCompiler;
use crate::startup::block_on;

#[derive(Args)]
pub struct Flags {
    #[arg(value_name = "NAME|FILE.wasm|oci://REF")]
    plugin: String,
    /// List its families and labels too, for which it is started in the sandbox with no readings
    #[arg(long)]
    families: bool,
    #[command(flatten)]
    registry: registry::Flags,
}

pub fn run(flags: Flags) -> Result<()> {
    let plugin = Path::new(&flags.plugin);
    let (package, pinned) = if bundle::contains(&flags.plugin) {
        (bundle::package(&flags.plugin)?, None)
    } else if is_remote(plugin) {
        let (package, pinned) = registry::fetch(&flags.plugin, &flags.registry)?;
        (package, Some(pinned))
    } else {
        (Package::from_file(plugin)?, None)
    };
    let instance = flags.families.then(|| block_on(start(flags))).transpose()?;
    print_lines(describe::package(&package, pinned.as_ref(), instance.as_ref()))
}

async fn start(Flags { plugin, registry, .. }: Flags) -> Result<Instance> {
    // A flag takes a word with no slash and no `.wasm` for a plugin's name.
    let is_bare_file = !bundle::contains(&plugin) && !plugin.contains('/');
    let plugins = vec![if is_bare_file { format!("./{plugin}") } else { plugin }];
    let registry::Flags { config, registries } = registry;
    let flags = PluginFlags { plugins, config, registries, ..PluginFlags::default() };
    let mut config = flags.resolve()?;
    let mut spec = config.plugins.pop().context("no plugin is chosen")?;
    check::grant_all(&mut spec);
    let prepared = PluginCompiler::new(&config, true)?.prepare(spec).await?;
    let started =
        Instance::start(&prepared, &Owners::default(), &Denials::new(&prepared.name)).await;
    started.with_context(|| format!("plugin {} does not start", prepared.name))
}
