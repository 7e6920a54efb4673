//! Reading one selected plugin, with what the flags and its entry say about it.

use std::path::Path;

use anyhow::{Context, Result};
use gaugelet_manifest::settings;
use gaugelet_oci::Reference;
use gaugelet_outputs::reports;
use gaugelet_sandbox::Package;

use super::{Location, PluginSelection};
use crate::bundle;
use crate::config::candidate::{Candidate, LABEL_EXPORTER, ResolveError};
use crate::config::remotes::is_remote;
use crate::config::spec::PluginSpec;

/// If this plugin is disabled, this setting of `report` is off by default.
const GPU_PLUGIN: &str = "gpu";
const GPUS_SETTING: &str = "gpus";
/// The setting of [`LABEL_EXPORTER`] that lists the labels to publish.
const LABELS_SETTING: &str = "labels";

impl PluginSelection {
    /// An operator who disables `gpu` means the daemon to let go of the driver.
    fn leaves_gpus_alone(&self) -> bool {
        self.named.is_empty() && !self.is_enabled(GPU_PLUGIN)
    }

    pub(super) fn candidate(&self, name: &str, location: Location) -> Candidate {
        let outcome = self.package(name, location).and_then(|package| self.spec(name, package));
        let kept = self.followed(location).and_then(|reference| self.remotes.kept(&reference).ok());
        let fallback = kept.and_then(|package| self.spec(name, package).ok());
        Candidate { name: name.to_owned(), is_unlisted: false, outcome, fallback }
    }

    /// The reference, if this is a daemon and the plugin is in a registry.
    fn followed(&self, location: Location) -> Option<Reference> {
        let Location::File(file) = location else { return None };
        Reference::parse(file.to_str()?).ok().filter(|_| self.follows_registries)
    }

    fn package(&self, name: &str, location: Location) -> Result<Package, ResolveError> {
        match location {
            Location::Bundle => bundle::package(name).map_err(ResolveError::Unfit),
            Location::File(file) if is_remote(file) => {
                let reference = Reference::parse(&file.to_string_lossy());
                let reference = reference.with_context(|| format!("plugin {name}"));
                let reference = reference.map_err(ResolveError::Unfit)?;
                self.remote_package(name, &reference)
                    .map_err(|error| error.context(format!("plugin {name} ({reference})")))
            }
            Location::File(file) => {
                Package::from_file(file).map_err(|error| match file.try_exists() {
                    Ok(false) => ResolveError::Missing(error),
                    _ => ResolveError::Unfit(error),
                })
            }
        }
    }

    /// The entry's own hashes pin the plugin as well as a digest does.
    pub(super) fn check_pinned(&self, name: &str, reference: &Reference) -> Result<()> {
        let has_hashes = self.entries.get(name).is_some_and(|entry| !entry.sha256.is_empty());
        if has_hashes { Ok(()) } else { self.remotes.check_pinned(reference) }
    }

    fn remote_package(&self, name: &str, reference: &Reference) -> Result<Package, ResolveError> {
        self.check_pinned(name, reference).map_err(ResolveError::Missing)?;
        if self.follows_registries {
            return self.remotes.current(reference);
        }
        self.remotes.pull(reference).map(|(package, _)| package).map_err(ResolveError::Unfit)
    }

    /// The name in the manifest of a `--plugin` flag's file or reference.
    pub(super) fn name_in(&self, file: &Path) -> Result<String> {
        if !is_remote(file) {
            return Ok(Package::from_file(file)?.manifest.name);
        }
        let reference = Reference::parse(&file.to_string_lossy())?;
        let kept = self.follows_registries.then(|| self.remotes.kept(&reference).ok()).flatten();
        let pull = || self.remotes.pull(&reference).map(|(package, _)| package);
        let package = kept.map_or_else(pull, Ok).with_context(|| format!("plugin {reference}"))?;
        Ok(package.manifest.name)
    }

    fn spec(&self, name: &str, package: Package) -> Result<PluginSpec, ResolveError> {
        let mut entry = self.entries.get(name).cloned().unwrap_or_default();
        if name == reports::PLUGIN && package.is_trusted && self.leaves_gpus_alone() {
            entry.settings.entry(GPUS_SETTING).or_insert(false.into());
        }
        // Any other command sets the pace of its collections itself.
        entry.interval.take_if(|_| !self.is_for_daemon);
        let (flags, labels) = (self.assignments_to(name), self.exported_labels());
        PluginSpec::new(name, package, &entry, &self.defaults, &flags, &labels)
            .map_err(ResolveError::Unfit)
    }

    /// The keys and values of a plugin's `--set` flags.
    fn assignments_to(&self, plugin: &str) -> Vec<(&str, &str)> {
        let own = self.assignments.iter().filter(|assignment| assignment.plugin == plugin);
        own.map(|assignment| (assignment.key.as_str(), assignment.value.as_str())).collect()
    }

    /// Patterns for the label keys that the operator publishes as metric labels. Those are not secret.
    pub fn exported_labels(&self) -> Vec<String> {
        if !self.is_enabled(LABEL_EXPORTER) && !self.named.contains_key(LABEL_EXPORTER) {
            return Vec::new();
        }
        let mut configured = self.entries.get(LABEL_EXPORTER).cloned().unwrap_or_default().settings;
        configured.retain(|key, _| key == LABELS_SETTING);
        let mut flags = self.assignments_to(LABEL_EXPORTER);
        flags.retain(|(key, _)| *key == LABELS_SETTING);
        if configured.is_empty() && flags.is_empty() {
            return Vec::new();
        }
        // An invalid value exports nothing. It is reported when the plugin is read.
        resolve_labels(&configured, &flags).unwrap_or_default()
    }
}

/// The bundled manifest is used even if a file replaces the plugin, so that the file's defaults cannot export a label.
fn resolve_labels(configured: &toml::Table, flags: &[(&str, &str)]) -> Result<Vec<String>> {
    let declared = bundle::package(LABEL_EXPORTER)?.manifest.settings;
    let mut values: serde_json::Value =
        serde_json::from_str(&settings::resolve(&declared, configured, flags)?)?;
    Ok(serde_json::from_value(values[LABELS_SETTING].take())?)
}
