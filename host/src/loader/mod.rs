//! Making the running plugins match those that the config chooses.

mod compiler;
mod past;
pub mod trial;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, bail};
use futures_util::future::try_join_all;
use gaugelet_collector::{LoadError, Registry};
use gaugelet_outputs::summary;
use gaugelet_outputs::usage::StartSummary;
use gaugelet_sandbox::{Failure, PluginConfig, PreparedPlugin};

pub use self::compiler::{PluginCompiler, new_shared};
pub use self::past::{StoredSummary, summarise_recording};
use crate::config::{Candidate, PluginSpec, ResolveError};

pub struct Loader {
    pub registry: Arc<Registry>,
    pub compiler: Arc<PluginCompiler>,
    /// By plugin name. Compiling the same file again could take minutes each time.
    failed_compiles: HashMap<String, FailedCompile>,
    /// The plugins that are in the directory with no config entry, and so give way to any other.
    unlisted: HashSet<String>,
}

struct FailedCompile {
    sha256: String,
    config: PluginConfig,
    message: String,
}

impl Loader {
    pub fn new(registry: Arc<Registry>, compiler: Arc<PluginCompiler>) -> Loader {
        Loader { registry, compiler, failed_compiles: HashMap::new(), unlisted: HashSet::new() }
    }

    /// For `top` and the page, which run their plugin only while somebody looks.
    pub fn summary_starter(&self) -> StartSummary {
        let compiler = self.compiler.clone();
        let registry = self.registry.clone();
        Box::new(move |settings| {
            let compiler = compiler.clone();
            let registry = registry.clone();
            Box::pin(async move {
                let spec = PluginSpec::bundled(summary::PLUGIN, settings)?;
                Ok(registry.load_internal(compiler.prepare(spec).await?).await?)
            })
        })
    }

    /// Starts plugins that must all load, in the order that decides who owns a contested name.
    pub async fn load_required(&self, specs: Vec<PluginSpec>) -> Result<()> {
        let compiling = specs.into_iter().map(|spec| self.compiler.prepare(spec));
        for prepared in try_join_all(compiling).await? {
            self.load(prepared).await?;
        }
        Ok(())
    }

    /// Loads the candidates that are new or changed. One that fails is logged, and changes nothing.
    pub async fn load_optional(&mut self, candidates: Vec<Candidate>) {
        let refusals = self.load_each(candidates).await;
        self.publish_refusals(refusals, false);
    }

    /// Removes the plugins that are no longer chosen, and loads those that are new or changed.
    /// A reload that the operator asked for tries failed compiles again, and logs every refusal.
    pub async fn reload(&mut self, candidates: Vec<Candidate>, is_asked_for: bool) {
        for plugin in self.registry.plugins() {
            let is_chosen = candidates.iter().any(|candidate| {
                candidate.name == plugin.name()
                    && !matches!(candidate.outcome, Err(ResolveError::Missing(_)))
            });
            if !is_chosen {
                self.registry.remove(&plugin).await;
                tracing::info!("{}: removed", plugin.prepared().tag());
            }
        }
        if is_asked_for {
            self.failed_compiles.clear();
        }
        let refusals = self.load_each(candidates).await;
        self.publish_refusals(refusals, is_asked_for);
    }

    /// Makes room for a plugin that trapped at its first start, and found its names taken at a later one.
    pub async fn settle_clashes(&self) {
        for plugin in self.registry.plugins() {
            let Some(results) = self.registry.results(&plugin) else { continue };
            let Some(clash) = results.clash() else { continue };
            for owner in self.displace(plugin.name(), clash).await {
                let cause = format!("plugin {owner}: it gave way to plugin {}", plugin.name());
                let mut refusals = self.registry.refusals();
                refusals.insert(owner, cause);
                self.registry.set_refusals(refusals);
            }
        }
    }

    /// Returns why each candidate that did not load was refused, by name.
    async fn load_each(&mut self, candidates: Vec<Candidate>) -> BTreeMap<String, String> {
        self.failed_compiles
            .retain(|name, _| candidates.iter().any(|candidate| candidate.name == *name));
        let unlisted = candidates.iter().filter(|candidate| candidate.is_unlisted);
        self.unlisted = unlisted.map(|candidate| candidate.name.clone()).collect();

        let mut refusals = BTreeMap::new();
        let mut clashing = Vec::new();
        for Candidate { name, outcome, fallback, .. } in candidates {
            let tried = outcome.as_ref().ok().map(|spec| spec.package.sha256.clone());
            let is_tried = |spec: &PluginSpec| tried.as_ref() == Some(&spec.package.sha256);
            let error = match outcome {
                Ok(spec) if self.is_running(&spec) => continue,
                Ok(spec) => {
                    let Err(error) = self.compile_and_load(&spec).await else { continue };
                    if error.downcast_ref().and_then(LoadError::clash).is_some() {
                        clashing.push(spec);
                    }
                    error
                }
                Err(ResolveError::Missing(error) | ResolveError::Unfit(error)) => error,
                Err(ResolveError::NotPulledYet) => continue,
            };
            // The earlier version may have yet to start, or its entry may have changed.
            if let Some(spec) = fallback.filter(|spec| !self.is_running(spec) && !is_tried(spec))
                && let Err(error) = self.compile_and_load(&spec).await
            {
                tracing::debug!("the kept version does not load either: {error:#}");
            }
            refusals.insert(name, format!("{error:#}"));
        }
        // A later plugin's replacement may have given up the contested name.
        for spec in clashing {
            if self.compile_and_load(&spec).await.is_ok() {
                refusals.remove(&spec.name);
            }
        }
        refusals
    }

    /// Logs the refusals that are new, or with `logs_all` every one.
    fn publish_refusals(&self, refusals: BTreeMap<String, String>, logs_all: bool) {
        let earlier = self.registry.refusals();
        self.registry.set_refusals(refusals.clone());
        for (name, cause) in &refusals {
            if logs_all || earlier.get(name) != Some(cause) {
                match self.registry.find(name) {
                    Some(_) => tracing::warn!("{cause}; the one loaded before goes on"),
                    None => tracing::warn!("{cause}; it is not loaded"),
                }
            }
        }
    }

    fn is_running(&self, spec: &PluginSpec) -> bool {
        let running = self.registry.find(&spec.name).map(|plugin| plugin.prepared());
        running.is_some_and(|running| {
            running.sha256 == spec.package.sha256
                && running.origin == spec.package.origin
                && running.config == spec.config
        })
    }

    async fn compile_and_load(&mut self, spec: &PluginSpec) -> Result<()> {
        if let Some(failed) = self.failed_compiles.get(&spec.name)
            && failed.sha256 == spec.package.sha256
            && failed.config == spec.config
        {
            bail!("{}", failed.message);
        }
        let prepared = match self.compiler.prepare(spec.clone()).await {
            Ok(prepared) => prepared,
            Err(error) => {
                let failed = FailedCompile {
                    sha256: spec.package.sha256.clone(),
                    config: spec.config.clone(),
                    message: format!("{error:#}"),
                };
                self.failed_compiles.insert(spec.name.clone(), failed);
                return Err(error);
            }
        };
        let verb = if self.registry.find(&spec.name).is_some() { "replaced" } else { "loaded" };
        self.load(prepared.clone()).await?;
        tracing::info!("{}: {verb}", prepared.tag());
        Ok(())
    }

    async fn load(&self, prepared: Arc<PreparedPlugin>) -> Result<(), LoadError> {
        for line in &prepared.withheld {
            tracing::warn!(
                "plugin {} runs without a grant that it asks for; this config line gives it: {line}",
                prepared.name
            );
        }
        let Err(error) = self.registry.load(prepared.clone()).await else { return Ok(()) };
        if let Some(clash) = error.clash()
            && !self.displace(&prepared.name, clash).await.is_empty()
        {
            return self.registry.load(prepared).await.map(drop);
        }
        Err(error)
    }

    /// If `claimant` outranks every owner of the names that it needs, removes and returns those owners.
    async fn displace(&self, claimant: &str, clash: &Failure) -> Vec<String> {
        let outranks_all = !self.unlisted.contains(claimant)
            && clash.owners.iter().all(|owner| self.unlisted.contains(owner));
        if !outranks_all {
            return Vec::new();
        }
        let mut displaced = Vec::new();
        for owner in &clash.owners {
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
}
