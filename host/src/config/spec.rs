//! One plugin with its settings, grants and limits: read and checked, and not yet compiled.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use gaugelet_manifest::names::{check_metric_name, check_route};
use gaugelet_manifest::{Grants, settings};
use gaugelet_sandbox::{Limits, Package, PluginConfig};

use super::entry::{PluginDefaults, PluginEntry};
use crate::bundle;

#[derive(Clone)]
pub struct PluginSpec {
    pub name: String,
    pub package: Arc<Package>,
    pub config: PluginConfig,
    /// The manifest's routes, with the configured prefix.
    pub routes: Vec<String>,
    /// The config lines that would grant what the plugin asks for and lacks.
    pub withheld: Vec<String>,
}

impl PluginSpec {
    /// A bundled plugin with no config entry. `settings` are keys and values, as `--set` gives them.
    pub fn bundled(name: &str, settings: &[(&str, &str)]) -> Result<PluginSpec> {
        let (entry, defaults) = Default::default();
        PluginSpec::new(name, bundle::package(name)?, &entry, &defaults, settings, &[])
    }

    /// `flags` are the keys and values of the plugin's `--set` flags.
    pub(super) fn new(
        name: &str,
        package: Package,
        entry: &PluginEntry,
        defaults: &PluginDefaults,
        flags: &[(&str, &str)],
        exported_labels: &[String],
    ) -> Result<PluginSpec> {
        let pinned = &entry.sha256;
        ensure!(
            pinned.is_empty() || pinned.iter().any(|one| one.eq_ignore_ascii_case(&package.sha256)),
            "plugin {name} ({}): its SHA-256 is {}, and the config pins {}",
            package.origin,
            package.sha256,
            pinned.join(" or ")
        );
        let manifest = &package.manifest;
        let settings = settings::resolve(&manifest.settings, &entry.settings, flags)
            .with_context(|| format!("plugin {name}"))?;
        let entry_key = |key| format!("config: plugins.{name}.{key}");

        // A bundled plugin gets what it asks for unless the entry says otherwise. Any other gets
        // only what the operator has written down.
        let (default_grants, default_limits) = if package.is_trusted {
            (manifest.asks.clone(), Limits::default())
        } else {
            (defaults.grants.over(&Grants::default()), defaults.limits.over(&Limits::default()))
        };
        entry.metrics.check().with_context(|| entry_key("metrics"))?;
        let granted = entry.grants.over(&default_grants);
        granted.check().with_context(|| entry_key("grants"))?;
        let grants = manifest.asks.within(&granted);
        let lacking = manifest.asks.beyond(&granted, exported_labels).as_toml();
        let withheld = lacking.iter().map(|line| format!("plugins.{name}.grants.{line}")).collect();

        let metric_prefix = entry.metric_prefix.clone();
        let route_prefix = entry.route_prefix.clone();
        if !metric_prefix.is_empty() {
            check_metric_name(&metric_prefix).with_context(|| entry_key("metric_prefix"))?;
        }
        if !route_prefix.is_empty() {
            check_route(&route_prefix).with_context(|| entry_key("route_prefix"))?;
        }
        let routes = manifest.routes.iter().map(|route| format!("{route_prefix}{route}")).collect();
        let config = PluginConfig {
            settings,
            grants,
            limits: entry.limits.over(&default_limits),
            filter: entry.workloads.clone(),
            families: entry.metrics.clone(),
            interval: entry.interval,
            adds_labels_to: entry.adds_labels_to.clone(),
            metric_prefix,
            route_prefix,
        };
        Ok(PluginSpec { name: name.to_owned(), package: package.into(), config, routes, withheld })
    }
}
