//! Finding which plugins a daemon would refuse at its start, with no collection.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use gaugelet_model::metrics::Owners;
use gaugelet_sandbox::{Denials, Instance, PreparedPlugin};

use super::PluginCompiler;
use crate::config::{Config, PluginSpec};

/// Returns why each plugin would be refused, by name. A plugin declares its families when it is
/// configured, so each is compiled and started, in the order that decides who owns a name.
pub async fn refusals(
    config: &Config,
    plugins: &[&PluginSpec],
) -> Result<BTreeMap<String, String>> {
    let mut refusals = BTreeMap::new();
    let is_as_shipped = |plugin: &&PluginSpec| {
        let config = &plugin.config;
        plugin.package.is_trusted
            && config.metric_prefix.is_empty()
            && config.route_prefix.is_empty()
    };
    // The bundled plugins cannot clash with each other unless the operator renames their metrics.
    if plugins.iter().all(is_as_shipped) {
        return Ok(refusals);
    }
    let compiler = PluginCompiler::new(config, false)?;
    let compiling = plugins.iter().map(|plugin| compiler.prepare(PluginSpec::clone(plugin)));
    let owners = Owners::default();
    for (plugin, prepared) in plugins.iter().zip(join_all(compiling).await) {
        let outcome = match prepared {
            Ok(prepared) => claim_names(prepared, &owners).await,
            Err(error) => Err(error),
        };
        if let Err(error) = outcome {
            refusals.insert(plugin.name.clone(), format!("{error:#}"));
        }
    }
    Ok(refusals)
}

async fn claim_names(prepared: Arc<PreparedPlugin>, owners: &Owners) -> Result<()> {
    match Instance::start(&prepared, owners, &Denials::new(&prepared.name)).await {
        Err(failure) if failure.is_refusal() => {
            Err(failure).with_context(|| format!("plugin {}", prepared.name))
        }
        Err(failure) => {
            tracing::warn!("{}: stopped: {failure}; a daemon would try it again", prepared.tag());
            Ok(())
        }
        Ok(_) => Ok(()),
    }
}
