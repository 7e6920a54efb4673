//! Bringing the running plugins into line with what is chosen.

mod compiler;
pub mod trial;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use futures_util::future::try_join_all;
use tokio::task::spawn_blocking;

pub use self::compiler::PluginCompiler;
use crate::config::{Candidate, PluginSpec, ResolveError};
use gaugelet_collector::Registry;
use gaugelet_outputs::summary;
use gaugelet_outputs::usage::PrepareSummary;
use gaugelet_sandbox::{Failure, FailureKind, PluginConfig, PreparedPlugin};

pub struct Loader {
    pub registry: Arc<Registry>,
    pub compiler: Arc<PluginCompiler>,
    /// What did not compile, and why. Trying the same again could take minutes each time.
    uncompilable: HashMap<String, (String, PluginConfig, String)>,
    /// The plugins that only lie in the directory, and so give way to any other.
    unlisted: HashSet<String>,
}

impl Loader {
    pub fn new(registry: Arc<Registry>, compiler: PluginCompiler) -> Loader {
        Loader {
            registry,
            compiler: Arc::new(compiler),
            uncompilable: HashMap::new(),
            unlisted: HashSet::new(),
        }
    }

    /// For `top` and the page, which load their plugin only while somebody looks.
    pub fn prepare_summary(&self) -> PrepareSummary {
        let compiler = self.compiler.clone();
        Arc::new(move |settings| compiler.prepare(PluginSpec::bundled(summary::PLUGIN, settings)?))
    }

    /// Starts plugins that must all load, in the order that decides who owns a contested name.
    pub async fn start(&self, required: Vec<PluginSpec>) -> Result<()> {
        for prepared in try_join_all(required.into_iter().map(|spec| self.prepare(spec))).await? {
            self.load(prepared).await?;
        }
        Ok(())
    }

    /// Removes the plugins that are no longer chosen, and then does as [`update`](Loader::update).
    pub async fn reconcile(&mut self, choices: Vec<Candidate>, is_asked_for: bool) {
        for plugin in self.registry.plugins().iter() {
            let keeps_it = |candidate: &Candidate| {
                candidate.name == plugin.name()
                    && !matches!(candidate.outcome, Err(ResolveError::Missing(_)))
            };
            if !choices.iter().any(keeps_it) {
                self.registry.remove(plugin).await;
                tracing::info!("{}: removed", plugin.prepared().tag());
            }
        }
        if is_asked_for {
            self.uncompilable.clear();
        }
        self.update(choices, is_asked_for).await;
    }

    /// Loads those that are new or changed. One that fails is told of, and changes nothing.
    pub async fn update(&mut self, choices: Vec<Candidate>, repeats_refusals: bool) {
        self.uncompilable.retain(|name, _| choices.iter().any(|candidate| candidate.name == *name));
        let unlisted = choices.iter().filter(|candidate| candidate.is_unlisted);
        self.unlisted = unlisted.map(|candidate| candidate.name.clone()).collect();
        let mut refusals = BTreeMap::new();
        let mut clashing = Vec::new();
        for Candidate { name, outcome, .. } in choices {
            let outcome = match outcome {
                Ok(spec) if self.is_running(&spec) => continue,
                Ok(spec) => {
                    let outcome = self.try_to_load(spec.clone()).await;
                    if outcome.as_ref().err().and_then(as_clash).is_some() {
                        clashing.push(spec);
                    }
                    outcome
                }
                Err(ResolveError::Missing(error) | ResolveError::Unfit(error)) => Err(error),
            };
            if let Err(error) = outcome {
                refusals.insert(name, format!("{error:#}"));
            }
        }
        // A name that was another's may have been given up since.
        for spec in clashing {
            let name = spec.name.clone();
            if self.try_to_load(spec).await.is_ok() {
                refusals.remove(&name);
            }
        }
        let earlier = std::mem::replace(&mut *self.registry.refusals.lock(), refusals.clone());
        for (name, cause) in refusals
            .iter()
            .filter(|(name, cause)| repeats_refusals || earlier.get(*name) != Some(cause))
        {
            let outcome = if self.registry.find(name).is_some() {
                "the one loaded before goes on"
            } else {
                "it is not loaded"
            };
            tracing::warn!("{cause}; {outcome}");
        }
    }

    /// Makes room for a plugin that trapped at its first start, and found its names taken at a later one.
    pub async fn settle_clashes(&self) {
        for plugin in self.registry.plugins().iter() {
            let Some(clash) = plugin.status().clash() else { continue };
            for owner in self.displace(plugin.name(), &clash).await {
                let cause = format!("plugin {owner}: it gave way to plugin {}", plugin.name());
                self.registry.refusals.lock().insert(owner, cause);
            }
        }
    }

    /// Removes the owners of the names that `claimant` needs if it outranks them all, and returns those.
    async fn displace(&self, claimant: &str, clash: &Failure) -> Vec<String> {
        let outranks = !self.unlisted.contains(claimant)
            && clash.owners.iter().all(|owner| self.unlisted.contains(owner));
        let mut displaced = Vec::new();
        for owner in clash.owners.iter().filter(|_| outranks) {
            let Some(plugin) = self.registry.find(owner) else { continue };
            self.registry.remove(&plugin).await;
            tracing::warn!(
                "{}: removed, since it has no config entry and plugin {claimant} needs a name of its",
                plugin.prepared().tag()
            );
            displaced.push(owner.clone());
        }
        displaced
    }

    fn is_running(&self, spec: &PluginSpec) -> bool {
        let running = self.registry.find(&spec.name).map(|plugin| plugin.prepared());
        running.is_some_and(|running| {
            running.sha256 == spec.package.sha256 && running.config == spec.config
        })
    }

    async fn try_to_load(&mut self, spec: PluginSpec) -> Result<()> {
        let (name, sha256, config) =
            (spec.name.clone(), spec.package.sha256.clone(), spec.config.clone());
        if let Some((.., cause)) =
            self.uncompilable.get(&name).filter(|tried| (&tried.0, &tried.1) == (&sha256, &config))
        {
            return Err(anyhow!(cause.clone()));
        }
        let remember = |error: &anyhow::Error| (sha256, config, format!("{error:#}"));
        let prepared = self.prepare(spec).await;
        let prepared = prepared
            .inspect_err(|error| drop(self.uncompilable.insert(name.clone(), remember(error))))?;
        let (tag, verb) = (
            prepared.tag(),
            if self.registry.find(&name).is_some() { "replaced" } else { "loaded" },
        );
        self.load(prepared).await?;
        tracing::info!("{tag}: {verb}");
        Ok(())
    }

    async fn prepare(&self, spec: PluginSpec) -> Result<PreparedPlugin> {
        let compiler = self.compiler.clone();
        spawn_blocking(move || compiler.prepare(spec)).await?
    }

    async fn load(&self, prepared: PreparedPlugin) -> Result<()> {
        for line in &prepared.withheld {
            tracing::warn!(
                "plugin {} runs without a grant that it asks for; this config line gives it: {line}",
                prepared.name
            );
        }
        let prepared = Arc::new(prepared);
        let outcome = self.registry.load(prepared.clone()).await;
        if let Some(clash) = outcome.as_ref().err().and_then(as_clash)
            && !self.displace(&prepared.name, clash).await.is_empty()
        {
            return self.registry.load(prepared).await;
        }
        outcome
    }
}

fn as_clash(error: &anyhow::Error) -> Option<&Failure> {
    error.downcast_ref::<Failure>().filter(|failure| failure.reason == FailureKind::Clash)
}
