//! Bringing the running plugins into line with what is chosen.

pub mod trial;
mod workshop;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use futures_util::future::try_join_all;
use tokio::task::spawn_blocking;

pub use self::workshop::Workshop;
use crate::config::{Choice, Chosen, Trouble};
use gaugelet_collector::Roster;
use gaugelet_outputs::summary;
use gaugelet_outputs::usage::PrepareSummary;
use gaugelet_sandbox::{Blueprint, Failure, Reason, Terms};

pub struct Loader {
    pub roster: Arc<Roster>,
    pub workshop: Arc<Workshop>,
    /// What did not compile, and why. Trying the same again could take minutes each time.
    uncompilable: HashMap<String, (String, Terms, String)>,
    /// The plugins that only lie in the directory, and so give way to any other.
    unlisted: HashSet<String>,
}

impl Loader {
    pub fn new(roster: Arc<Roster>, workshop: Workshop) -> Loader {
        Loader {
            roster,
            workshop: Arc::new(workshop),
            uncompilable: HashMap::new(),
            unlisted: HashSet::new(),
        }
    }

    /// For `top` and the page, which load their plugin only while somebody looks.
    pub fn prepare_summary(&self) -> PrepareSummary {
        let workshop = self.workshop.clone();
        Arc::new(move |settings| workshop.prepare(Chosen::bundled(summary::PLUGIN, settings)?))
    }

    /// Starts plugins that must all load, in the order that decides who owns a contested name.
    pub async fn start(&self, required: Vec<Chosen>) -> Result<()> {
        for blueprint in
            try_join_all(required.into_iter().map(|chosen| self.prepare(chosen))).await?
        {
            self.load(blueprint).await?;
        }
        Ok(())
    }

    /// Removes the plugins that are no longer chosen, and then does as [`update`](Loader::update).
    pub async fn reconcile(&mut self, choices: Vec<Choice>, is_asked_for: bool) {
        for plugin in self.roster.plugins().iter() {
            let keeps_it = |choice: &Choice| {
                choice.name == plugin.name() && !matches!(choice.outcome, Err(Trouble::Missing(_)))
            };
            if !choices.iter().any(keeps_it) {
                self.roster.remove(plugin).await;
                tracing::info!("{}: removed", plugin.blueprint().tag());
            }
        }
        if is_asked_for {
            self.uncompilable.clear();
        }
        self.update(choices, is_asked_for).await;
    }

    /// Loads those that are new or changed. One that fails is told of, and changes nothing.
    pub async fn update(&mut self, choices: Vec<Choice>, repeats_refusals: bool) {
        self.uncompilable.retain(|name, _| choices.iter().any(|choice| choice.name == *name));
        let unlisted = choices.iter().filter(|choice| choice.is_unlisted);
        self.unlisted = unlisted.map(|choice| choice.name.clone()).collect();
        let mut refusals = BTreeMap::new();
        let mut clashing = Vec::new();
        for Choice { name, outcome, .. } in choices {
            let outcome = match outcome {
                Ok(chosen) if self.is_running(&chosen) => continue,
                Ok(chosen) => {
                    let outcome = self.try_to_load(chosen.clone()).await;
                    if outcome.as_ref().err().and_then(as_clash).is_some() {
                        clashing.push(chosen);
                    }
                    outcome
                }
                Err(Trouble::Missing(error) | Trouble::Unfit(error)) => Err(error),
            };
            if let Err(error) = outcome {
                refusals.insert(name, format!("{error:#}"));
            }
        }
        // A name that was another's may have been given up since.
        for chosen in clashing {
            let name = chosen.name.clone();
            if self.try_to_load(chosen).await.is_ok() {
                refusals.remove(&name);
            }
        }
        let earlier = std::mem::replace(&mut *self.roster.refusals.lock(), refusals.clone());
        for (name, cause) in refusals
            .iter()
            .filter(|(name, cause)| repeats_refusals || earlier.get(*name) != Some(cause))
        {
            let outcome = if self.roster.find(name).is_some() {
                "the one loaded before goes on"
            } else {
                "it is not loaded"
            };
            tracing::warn!("{cause}; {outcome}");
        }
    }

    /// Makes room for a plugin that trapped at its first start, and found its names taken at a later one.
    pub async fn settle_clashes(&self) {
        for plugin in self.roster.plugins().iter() {
            let Some(clash) = plugin.status().clash() else { continue };
            for owner in self.displace(plugin.name(), &clash).await {
                let cause = format!("plugin {owner}: it gave way to plugin {}", plugin.name());
                self.roster.refusals.lock().insert(owner, cause);
            }
        }
    }

    /// Removes the owners of the names that `claimant` needs if it outranks them all, and returns those.
    async fn displace(&self, claimant: &str, clash: &Failure) -> Vec<String> {
        let outranks = !self.unlisted.contains(claimant)
            && clash.owners.iter().all(|owner| self.unlisted.contains(owner));
        let mut displaced = Vec::new();
        for owner in clash.owners.iter().filter(|_| outranks) {
            let Some(plugin) = self.roster.find(owner) else { continue };
            self.roster.remove(&plugin).await;
            tracing::warn!(
                "{}: removed, since it has no config entry and plugin {claimant} needs a name of its",
                plugin.blueprint().tag()
            );
            displaced.push(owner.clone());
        }
        displaced
    }

    fn is_running(&self, chosen: &Chosen) -> bool {
        let running = self.roster.find(&chosen.name).map(|plugin| plugin.blueprint());
        running.is_some_and(|running| {
            running.sha256 == chosen.package.sha256 && running.terms == chosen.terms
        })
    }

    async fn try_to_load(&mut self, chosen: Chosen) -> Result<()> {
        let (name, sha256, terms) =
            (chosen.name.clone(), chosen.package.sha256.clone(), chosen.terms.clone());
        if let Some((.., cause)) =
            self.uncompilable.get(&name).filter(|tried| (&tried.0, &tried.1) == (&sha256, &terms))
        {
            return Err(anyhow!(cause.clone()));
        }
        let remember = |error: &anyhow::Error| (sha256, terms, format!("{error:#}"));
        let prepared = self.prepare(chosen).await;
        let blueprint = prepared
            .inspect_err(|error| drop(self.uncompilable.insert(name.clone(), remember(error))))?;
        let (tag, verb) = (
            blueprint.tag(),
            if self.roster.find(&name).is_some() { "replaced" } else { "loaded" },
        );
        self.load(blueprint).await?;
        tracing::info!("{tag}: {verb}");
        Ok(())
    }

    async fn prepare(&self, chosen: Chosen) -> Result<Blueprint> {
        let workshop = self.workshop.clone();
        spawn_blocking(move || workshop.prepare(chosen)).await?
    }

    async fn load(&self, blueprint: Blueprint) -> Result<()> {
        for line in &blueprint.withheld {
            tracing::warn!(
                "plugin {} runs without a grant that it asks for; this config line gives it: {line}",
                blueprint.name
            );
        }
        let blueprint = Arc::new(blueprint);
        let outcome = self.roster.load(blueprint.clone()).await;
        if let Some(clash) = outcome.as_ref().err().and_then(as_clash)
            && !self.displace(&blueprint.name, clash).await.is_empty()
        {
            return self.roster.load(blueprint).await;
        }
        outcome
    }
}

fn as_clash(error: &anyhow::Error) -> Option<&Failure> {
    error.downcast_ref::<Failure>().filter(|failure| failure.reason == Reason::Clash)
}
