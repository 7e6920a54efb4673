//! The plugins that are in registries: what each reference leads to now, and what it led to before.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use gaugelet_manifest::units::some_duration;
use gaugelet_oci::{Artifact, Reference, SCHEME, Settings, Store, Trust};
use gaugelet_sandbox::{MAX_FILE_BYTES, Package};
use parking_lot::Mutex;
use serde::Deserialize;

use super::candidate::ResolveError;
use super::flags::RegistryFlags;
use super::lists::one_or_many;
use super::paths::cache_directory;

const STORE_DIRECTORY: &str = "pulled";

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RegistriesSection {
    #[serde(deserialize_with = "one_or_many")]
    pub trusted_keys: Vec<PathBuf>,
    #[serde(deserialize_with = "one_or_many")]
    plain_http: Vec<String>,
    #[serde(deserialize_with = "some_duration")]
    check_interval: Option<Duration>,
}

#[derive(Clone)]
pub struct Remotes {
    pub settings: Settings,
    pub trust: Trust,
    /// How often a daemon resolves its tags, beside at its start and at each SIGHUP.
    pub check_interval: Option<Duration>,
    store: Option<Store>,
    /// How the last pull of each reference went, unless that is in the store. Clones share it.
    latest: Arc<Mutex<HashMap<Reference, Result<Artifact, String>>>>,
}

pub fn is_remote(file: &Path) -> bool {
    file.as_os_str().as_encoded_bytes().starts_with(SCHEME.as_bytes())
}

impl Remotes {
    /// Only a daemon gives its `state_dir`, so that no other command changes what it starts with.
    pub fn new(state_dir: Option<PathBuf>) -> Remotes {
        let directory = state_dir.or_else(cache_directory);
        Remotes {
            settings: Settings::default(),
            trust: Trust::default(),
            check_interval: None,
            store: directory.map(|directory| Store::new(directory.join(STORE_DIRECTORY))),
            latest: Arc::default(),
        }
    }

    /// The flags add to the config's lists, so that a flag cannot switch a key off by mistake.
    pub(super) fn configure(
        &mut self,
        section: RegistriesSection,
        flags: &RegistryFlags,
    ) -> Result<()> {
        let plain_http = [section.plain_http, flags.plain_http.clone()].concat();
        for host in &plain_http {
            ensure!(
                !host.contains(['/', '*']),
                "`plain_http` takes HOST or HOST:PORT, not `{host}`"
            );
        }
        self.settings = Settings { plain_http };
        self.trust = Trust::read(&[section.trusted_keys, flags.trusted_keys.clone()].concat())?;
        self.check_interval = section.check_interval;
        Ok(())
    }

    /// Refuses a reference that could lead to anybody's code.
    pub fn check_pinned(&self, reference: &Reference) -> Result<()> {
        ensure!(
            self.trust.has_keys() || reference.digest().is_some(),
            "a plugin from a registry needs a trusted key or a digest; name a key with --trusted-key \
             or `registries.trusted_keys`, or end the reference with `@sha256:...`"
        );
        Ok(())
    }

    /// Asks the registry, unless a digest is named and its artifact is kept. Returns false if that failed.
    fn refresh(&self, reference: &Reference) -> bool {
        let kept = self.stored(reference);
        let is_trusted = |kept: &Artifact| self.trust.verify(kept).is_ok();
        if reference.digest().is_some() && kept.as_ref().is_some_and(is_trusted) {
            self.latest.lock().remove(reference);
            return true;
        }
        let known = self.latest.lock().get(reference).cloned().and_then(Result::ok).or(kept);
        let outcome = gaugelet_oci::pull(
            reference,
            &self.settings,
            &self.trust,
            MAX_FILE_BYTES,
            known.as_ref(),
        );
        let is_pulled = outcome.is_ok();
        self.latest.lock().insert(reference.clone(), outcome.map_err(|error| format!("{error:#}")));
        is_pulled
    }

    /// Pulls them side by side, and forgets any other. Returns false if any has failed.
    pub fn refresh_all(&self, references: &[Reference]) -> bool {
        self.latest.lock().retain(|reference, _| references.contains(reference));
        thread::scope(|scope| {
            let pulls = references.iter().map(|reference| scope.spawn(|| self.refresh(reference)));
            let outcomes: Vec<_> =
                Vec::from_iter(pulls).into_iter().map(|pull| pull.join()).collect();
            outcomes.iter().all(|outcome| matches!(outcome, Ok(true)))
        })
    }

    /// For a command, which waits for the registry. It keeps only what a digest names, which never changes.
    pub fn pull(&self, reference: &Reference) -> Result<(Package, Reference)> {
        if !self.latest.lock().contains_key(reference) {
            self.refresh(reference);
        }
        let latest = self.latest.lock().get(reference).cloned();
        let artifact = latest.or_else(|| self.stored(reference).map(Ok)).context("it has gone")?;
        let artifact = artifact.map_err(|cause| anyhow!(cause))?;
        if let Some(store) = self.store.as_ref().filter(|_| reference.digest().is_some()) {
            // Without the copy, the next command only has to pull it again.
            _ = store.put(reference, &artifact);
        }
        let pinned = reference.at_digest(&artifact.digest());
        Ok((self.open(reference, artifact).map_err(ResolveError::into_error)?, pinned))
    }

    /// For the daemon, which never waits for the registry: what was last pulled, or else what is kept.
    pub fn current(&self, reference: &Reference) -> Result<Package, ResolveError> {
        let latest = self.latest.lock().get(reference).cloned();
        match latest {
            Some(Ok(artifact)) => self.open(reference, artifact),
            Some(Err(cause)) => match self.kept(reference) {
                Err(ResolveError::Missing(_)) => Err(ResolveError::Missing(anyhow!(cause))),
                _ => Err(ResolveError::Unfit(anyhow!(cause))),
            },
            None => self.kept(reference),
        }
    }

    /// The version that last ran.
    pub fn kept(&self, reference: &Reference) -> Result<Package, ResolveError> {
        self.open(reference, self.stored(reference).ok_or(ResolveError::NotPulledYet)?)
    }

    /// Stores the last pull if it is the version that runs. A version that was refused is never stored.
    pub fn keep_running(&self, reference: &Reference, sha256: &str) {
        let Some(store) = &self.store else { return };
        let Some(Ok(artifact)) = self.latest.lock().get(reference).cloned() else { return };
        if artifact.sha256() == sha256 {
            match store.put(reference, &artifact) {
                Ok(()) => _ = self.latest.lock().remove(reference),
                Err(error) => tracing::warn!("{error:#}; the next start needs the registry"),
            }
        }
    }

    fn stored(&self, reference: &Reference) -> Option<Artifact> {
        self.store.as_ref()?.get(reference)
    }

    /// The keys may have changed since the pull. A plugin whose key is no longer trusted counts as gone.
    fn open(&self, reference: &Reference, artifact: Artifact) -> Result<Package, ResolveError> {
        self.trust.verify(&artifact).map_err(ResolveError::Missing)?;
        Package::new(artifact.wasm, reference.to_string()).map_err(ResolveError::Unfit)
    }
}
