//! Finding which plugins a daemon would refuse at its start, with no collection.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use tokio::task::spawn_blocking;

use super::Workshop;
use crate::config::{Chosen, Config};
use crate::input::Input;
use gaugelet_model::metrics::Owners;
use gaugelet_sandbox::{Blueprint, Denials, Instance};

/// Why each is refused, by name. A plugin declares its families when it is configured, so each is
/// compiled and started, in the order that decides who owns a name.
pub async fn refusals(config: &Config, plugins: &[&Chosen]) -> Result<BTreeMap<String, String>> {
    let mut refusals = BTreeMap::new();
    let is_as_shipped = |plugin: &&Chosen| {
        let terms = &plugin.terms;
        plugin.package.file.is_none()
            && terms.metric_prefix.is_empty()
            && terms.route_prefix.is_empty()
    };
    if plugins.iter().all(is_as_shipped) {
        return Ok(refusals);
    }
    let workshop = Arc::new(Workshop::new(config, &Input::Machine)?);
    let compiling = plugins.iter().map(|plugin| {
        let workshop = workshop.clone();
        let plugin = Chosen::clone(plugin);
        spawn_blocking(move || workshop.prepare(plugin))
    });
    let owners = Owners::default();
    for (plugin, prepared) in plugins.iter().zip(join_all(compiling).await) {
        let outcome = match prepared? {
            Ok(blueprint) => claim_names(Arc::new(blueprint), &owners).await,
            Err(error) => Err(error),
        };
        if let Err(error) = outcome {
            refusals.insert(plugin.name.clone(), format!("{error:#}"));
        }
    }
    Ok(refusals)
}

async fn claim_names(blueprint: Arc<Blueprint>, owners: &Owners) -> Result<()> {
    match Instance::start(&blueprint, owners, &Denials::new(&blueprint.name)).await {
        Err(failure) if failure.is_refusal() => {
            Err(failure).with_context(|| format!("plugin {}", blueprint.name))
        }
        Err(failure) => {
            tracing::warn!("{}: stopped: {failure}; a daemon would try it again", blueprint.tag());
            Ok(())
        }
        Ok(_) => Ok(()),
    }
}
