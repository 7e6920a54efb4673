//! Bringing the running plugins into line with what is chosen.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use futures_util::future::try_join_all;
use tokio::task::spawn_blocking;

use crate::collector::Roster;
use crate::config::{Choice, Chosen, Config, Trouble};
use crate::sandbox::{Blueprint, Cache, Engine, Shelves, Terms};
use crate::startup::Input;

pub struct Loader {
    pub roster: Arc<Roster>,
    pub workshop: Arc<Workshop>,
    /// What did not compile, and why. Trying the same again could take minutes each time.
    uncompilable: HashMap<String, (String, Terms, String)>,
}

/// What making a blueprint takes.
pub struct Workshop {
    engine: Engine,
    shelves: Shelves,
    is_replay: bool,
}

impl Workshop {
    pub fn new(config: &Config, input: &Input) -> Result<Workshop> {
        let is_replay = matches!(input, Input::Recorded(_));
        let cache = config.cache_dir.as_ref().and_then(|directory| {
            let warn = |error: &_| {
                tracing::warn!(
                    "no compile cache at {} ({error:#}); plugins are compiled at each start",
                    directory.display()
                )
            };
            Cache::open(directory, matches!(input, Input::Watched(_))).inspect_err(warn).ok()
        });
        // A replay that began from saved totals would come out differently each time.
        let shelves = Shelves::new(config.state_dir.clone().filter(|_| !is_replay));
        Ok(Workshop { engine: Engine::new(cache)?, shelves, is_replay })
    }

    pub fn prepare(&self, chosen: Chosen) -> Result<Blueprint> {
        let Chosen { name, package, terms, routes, withheld } = chosen;
        let origin = package.origin();
        let compiled = self
            .engine
            .compile(&package, &terms.limits)
            .map_err(|error| anyhow!("plugin {name} ({origin}): {error:#}"))?;
        Ok(Blueprint {
            shelf: self.shelves.open(&name, &package.manifest.name),
            is_replayed: self.is_replay,
            sha256: package.sha256.clone(),
            manifest: package.manifest.clone(),
            name,
            origin,
            terms,
            routes,
            withheld,
            compiled,
        })
    }
}

impl Loader {
    pub fn new(roster: Arc<Roster>, workshop: Workshop) -> Loader {
        Loader { roster, workshop: Arc::new(workshop), uncompilable: HashMap::new() }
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
        let (mut refusals, mut again) = (BTreeMap::new(), Vec::new());
        for Choice { name, outcome } in choices {
            let outcome = match outcome {
                Ok(chosen) if self.is_running(&chosen) => continue,
                Ok(chosen) => {
                    self.try_to_load(chosen.clone()).await.inspect_err(|_| again.push(chosen))
                }
                Err(Trouble::Missing(error) | Trouble::Unfit(error)) => Err(error),
            };
            if let Err(error) = outcome {
                refusals.insert(name, format!("{error:#}"));
            }
        }
        // A name that was another's may have been given up since.
        for chosen in again {
            let name = chosen.name.clone();
            if refusals[&name].contains(" belongs to plugin ")
                && self.try_to_load(chosen).await.is_ok()
            {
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
        self.roster.load(blueprint).await
    }
}
