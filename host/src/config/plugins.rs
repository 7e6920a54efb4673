//! Which plugins to load, and with what settings, grants and limits.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indexmap::IndexMap;

use super::file::PluginEntry;
use crate::sandbox::manifest::check_name;
use crate::sandbox::{Blueprint, Engine, Grants, Limits, Package, settings};
use crate::text::suggest;

/// Embedded, and no part of the default bundle.
const ON_DEMAND: [&str; 1] = ["summary"];

type Entries = IndexMap<String, PluginEntry>;

/// A plugin that is read and checked, and not yet compiled.
pub struct Chosen {
    pub name: String,
    pub package: Package,
    pub settings: String,
    pub grants: Grants,
    /// Config lines for what it asks for, and the operator has neither granted nor refused.
    undecided: Vec<String>,
    limits: Limits,
}

/// The plugins named by `--plugin`, or else the bundle and the config's; in the order that decides
/// who owns a contested name. `assignments` are the values of `--set`.
pub fn choose(flags: &[String], assignments: &[String], entries: &Entries) -> Result<Vec<Chosen>> {
    let packages = find_packages(flags, entries)?;
    let assignments = assignments.iter().map(|text| {
        let parts =
            text.split_once('=').and_then(|(target, value)| Some((target.split_once('.')?, value)));
        let ((plugin, key), value) =
            parts.with_context(|| format!("--set {text}: expected PLUGIN.KEY=VALUE"))?;
        let loaded = packages.keys().map(String::as_str);
        ensure!(
            packages.contains_key(plugin),
            "--set {plugin}.{key}: no plugin `{plugin}` is loaded; {}",
            suggest(plugin, loaded)
        );
        Ok((plugin, key, value))
    });
    let assignments = assignments.collect::<Result<Vec<_>>>()?;

    let chosen = packages.into_iter().map(|(name, package)| {
        let entry = entries.get(&name).cloned().unwrap_or_default();
        let flags: Vec<_> = assignments
            .iter()
            .filter(|(plugin, ..)| *plugin == name)
            .map(|(_, key, value)| (*key, *value))
            .collect();
        let settings = settings::resolve(&package.manifest.settings, &entry.settings, &flags)
            .map_err(|error| anyhow!("plugin {name}: {error}"))?;
        let asked = &package.manifest.asks;
        let nothing = Grants::default();
        let granted = entry.grants.over(if package.file.is_none() { asked } else { &nothing });
        granted.check().map_err(|error| anyhow!("config: plugins.{name}.grants: {error}"))?;
        let grants = asked.within(&granted);
        let given = grants.as_toml();
        let mut undecided = asked.within(&entry.grants.over(asked)).as_toml();
        undecided.retain(|line| !given.contains(line));
        Ok(Chosen { name, package, settings, grants, undecided, limits: entry.limits })
    });
    chosen.collect()
}

fn find_packages(flags: &[String], entries: &Entries) -> Result<IndexMap<String, Package>> {
    let own_files =
        entries.iter().filter(|(_, entry)| entry.file.is_some()).map(|(name, _)| name.as_str());
    let mut known: Vec<&str> = Package::bundled_names().collect();
    known
        .extend(own_files.filter(|name| !Package::bundled_names().any(|bundled| bundled == *name)));

    let is_enabled = |name: &&str| {
        entries.get(*name).and_then(|entry| entry.enabled).unwrap_or(!ON_DEMAND.contains(name))
    };
    let wanted: Vec<&str> = match flags {
        [] => known.iter().copied().filter(is_enabled).collect(),
        _ => flags.iter().map(String::as_str).collect(),
    };
    let mut packages = IndexMap::new();
    for word in wanted {
        let (name, package) =
            if let Some(file) = entries.get(word).and_then(|entry| entry.file.as_ref()) {
                (word.to_owned(), Package::from_file(file)?)
            } else if known.contains(&word) {
                (word.to_owned(), Package::bundled(word)?)
            } else if word.ends_with(".wasm") || word.contains('/') {
                let package = Package::from_file(Path::new(word))?;
                (package.manifest.name.clone(), package)
            } else {
                bail!(
                    "--plugin {word}: neither a known plugin nor a .wasm file; {}",
                    suggest(word, known)
                );
            };
        check_name(&name).map_err(|error| anyhow!("config: {error}"))?;
        ensure!(
            !packages.contains_key(&name),
            "--plugin {word}: a plugin named `{name}` is already loaded"
        );
        packages.insert(name, package);
    }
    if let Some(stray) =
        entries.keys().find(|name| !known.contains(&name.as_str()) && !packages.contains_key(*name))
    {
        bail!(
            "config: [plugins.{stray}] has no `file`, and names no known plugin; {}",
            suggest(stray, known)
        );
    }
    ensure!(!packages.is_empty(), "config: every plugin has `enabled = false`");
    packages.sort_by_cached_key(|name, package| {
        (package.file.is_some(), known.iter().position(|known| known == name).unwrap_or(usize::MAX))
    });
    Ok(packages)
}

impl Chosen {
    pub fn compile(self, engine: &Engine) -> Result<Blueprint> {
        let Chosen { name, package, settings, grants, undecided, limits } = self;
        let origin = package.origin();
        let compiled =
            engine.compile(&package.bytes).with_context(|| format!("plugin {name} ({origin})"))?;
        for line in undecided {
            tracing::warn!(
                "plugin {name} runs without a grant that it asks for; this config line gives it: plugins.{name}.grants.{line}"
            );
        }
        Ok(Blueprint {
            name,
            origin,
            manifest: package.manifest,
            compiled,
            settings,
            grants,
            limits,
        })
    }
}
