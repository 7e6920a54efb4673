//! Which plugins to load, and from where.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use gaugelet_manifest::names::check_plugin_name;
use gaugelet_manifest::settings;
use indexmap::IndexMap;

use super::file::PluginEntry;
use super::spec::PluginSpec;
use gaugelet_sandbox::Package;
use gaugelet_util::text::suggest;

/// Embedded, and no part of the default bundle.
const ON_DEMAND: [&str; 1] = ["summary"];
/// The plugin, and its setting, with which an operator publishes container labels.
const LABEL_EXPORTER: &str = "containers";
const LABELS_SETTING: &str = "labels";

/// What the flags and the config say of plugins. The files are read anew at each [`choose`](Selection::choose).
#[derive(Clone)]
pub struct Selection {
    /// By name; a file's is `None` if the name is enough to find it. Empty with no `--plugin`.
    named: IndexMap<String, Option<PathBuf>>,
    /// Each `--set`: the plugin, the key and the value.
    assignments: Vec<[String; 3]>,
    pub(super) entries: IndexMap<String, PluginEntry>,
    pub(super) directory: Option<PathBuf>,
    /// Whether all of the directory's plugins are loaded, and not only those named.
    pub(super) takes_directory: bool,
}

pub struct Candidate {
    pub name: String,
    /// Whether it only lies in the directory, with no entry. Such a plugin gives way in a clash.
    pub is_unlisted: bool,
    pub outcome: Result<PluginSpec, ResolveError>,
}

impl Candidate {
    /// Whether the labels that its settings export cannot come into force, since it is refused.
    pub fn is_refused_label_exporter(&self) -> bool {
        self.name == LABEL_EXPORTER && self.outcome.is_err()
    }
}

pub enum ResolveError {
    /// Its file is gone.
    Missing(anyhow::Error),
    Unfit(anyhow::Error),
}

/// In the order that decides who owns a contested name.
#[derive(Default)]
pub struct Candidates {
    /// The bundle, and what the flags or the config name.
    pub named: Vec<Candidate>,
    /// The directory's: those with an entry in the config's order, and then the others.
    pub found: Vec<Candidate>,
    /// Entries and `--set` flags for plugins that may yet come to the directory.
    pub unmatched: Vec<String>,
}

fn is_bundled(name: &str) -> bool {
    crate::bundle::names().any(|bundled| bundled == name)
}

impl Selection {
    /// A file takes the name in its manifest as that is now, and keeps it through reloads.
    pub(super) fn new(flags: &[String], assignments: &[String]) -> Result<Selection> {
        let mut named = IndexMap::new();
        for word in flags {
            let file = (word.ends_with(".wasm") || word.contains('/')).then(|| PathBuf::from(word));
            let name = match &file {
                Some(file) => Package::from_file(file)?.manifest.name,
                None => word.clone(),
            };
            ensure!(
                named.insert(name.clone(), file).is_none(),
                "--plugin {word}: a plugin named `{name}` is already loaded"
            );
        }
        let assignments = assignments.iter().map(|text| {
            let parts = text
                .split_once('=')
                .and_then(|(target, value)| Some((target.split_once('.')?, value)));
            let ((plugin, key), value) =
                parts.with_context(|| format!("--set {text}: expected PLUGIN.KEY=VALUE"))?;
            Ok([plugin, key, value].map(str::to_owned))
        });
        Ok(Selection {
            takes_directory: named.is_empty(),
            named,
            assignments: assignments.collect::<Result<_>>()?,
            entries: IndexMap::new(),
            directory: None,
        })
    }

    /// Patterns for the label keys that the operator publishes as metric labels, and so holds to be no secret.
    pub fn exported_labels(&self) -> Vec<String> {
        let entry = self.entries.get(LABEL_EXPORTER).cloned().unwrap_or_default();
        if entry.enabled == Some(false) && !self.named.contains_key(LABEL_EXPORTER) {
            return Vec::new();
        }
        let mut given = entry.settings;
        given.retain(|key, _| key == LABELS_SETTING);
        let mut flags = self.flags_of(LABEL_EXPORTER);
        flags.retain(|(key, _)| *key == LABELS_SETTING);
        if given.is_empty() && flags.is_empty() {
            return Vec::new();
        }
        // By the bundled manifest, so that no default of a replacement's can open a label. A value that
        // is wrong opens none, and is reported when the plugin is chosen.
        let resolve = || {
            let declared = crate::bundle::package(LABEL_EXPORTER).ok()?.manifest.settings;
            let json = settings::resolve(&declared, &given, &flags).ok()?;
            let mut values: serde_json::Value = serde_json::from_str(&json).ok()?;
            serde_json::from_value(values[LABELS_SETTING].take()).ok()
        };
        resolve().unwrap_or_default()
    }

    /// The files whose change calls for a reload.
    pub fn files(&self) -> Vec<PathBuf> {
        let given = self
            .named
            .values()
            .chain(self.entries.values().map(|entry| &entry.file))
            .flatten()
            .cloned();
        given.chain(self.in_directory().unwrap_or_default().into_values()).collect()
    }

    /// Whether [`files`](Selection::files) can ever give any.
    pub fn has_files(&self) -> bool {
        self.directory.is_some() || !self.files().is_empty()
    }

    /// Fails only for what is wrong with the selection as a whole.
    pub fn choose(&self) -> Result<Candidates> {
        let mut found = self.in_directory()?;
        // One that an entry names is that entry's, under whatever name, unless it has an entry of its own too.
        let claimed: BTreeSet<_> = self
            .entries
            .values()
            .map(|entry| &entry.file)
            .chain(self.named.values())
            .flatten()
            .filter_map(|file| file.canonicalize().ok())
            .collect();
        found.retain(|name, file| {
            let has_entry = self.entries.get(name).is_some_and(|entry| entry.file.is_none());
            (has_entry && self.named.get(name).is_none_or(Option::is_none))
                || !file.canonicalize().is_ok_and(|file| claimed.contains(&file))
        });

        found.sort_by_cached_key(|name, _| self.entries.get_index_of(name).unwrap_or(usize::MAX));

        let mut known: IndexMap<&str, Option<&Path>> =
            crate::bundle::names().map(|name| (name, None)).collect();
        known.extend(
            self.entries
                .iter()
                .filter_map(|(name, entry)| Some((name.as_str(), Some(entry.file.as_deref()?)))),
        );
        let is_enabled = |name: &str| {
            self.entries
                .get(name)
                .and_then(|entry| entry.enabled)
                .unwrap_or(!ON_DEMAND.contains(&name))
        };
        let mut wanted: IndexMap<&str, Option<&Path>> = known.clone();
        wanted.retain(|name, _| self.named.is_empty() && is_enabled(name));
        for (name, file) in &self.named {
            let in_directory = || found.get(name.as_str()).map(|file| Some(file.as_path()));
            let Some(file) = file
                .as_deref()
                .map(Some)
                .or(known.get(name.as_str()).copied())
                .or_else(in_directory)
            else {
                let all = known.keys().copied().chain(found.keys().map(String::as_str));
                bail!(
                    "`{name}` is neither a known plugin nor a .wasm file; {}",
                    if Path::new(&format!("{name}.wasm")).exists() {
                        format!("did you mean `{name}.wasm`?")
                    } else {
                        suggest(name, all)
                    }
                );
            };
            wanted.insert(name, file);
        }
        wanted.sort_by_cached_key(|name, file| {
            (file.is_some(), known.get_index_of(name).unwrap_or(usize::MAX))
        });

        let mut choices = Candidates::default();
        for (name, file) in &wanted {
            check_plugin_name(name).map_err(|error| anyhow!("config: {error}"))?;
            let outcome = self.read(name, *file);
            choices.named.push(Candidate { name: name.to_string(), is_unlisted: false, outcome });
        }
        for (name, file) in
            found.iter().filter(|(name, _)| self.takes_directory && is_enabled(name))
        {
            let unfit = |cause: String| {
                Err(ResolveError::Unfit(anyhow!(
                    "plugin file {}: {cause}; rename the file",
                    file.display()
                )))
            };
            // Under the file's own name, so that it stands beside a plugin of that name and not for it.
            let (name, outcome) = match check_plugin_name(name) {
                _ if wanted.get(name.as_str()) == Some(&Some(file)) => continue,
                _ if is_bundled(name)
                    || known.contains_key(name.as_str())
                    || wanted.contains_key(name.as_str()) =>
                {
                    (format!("{name}.wasm"), unfit(format!("another plugin is called `{name}`")))
                }
                Err(cause) => (format!("{name}.wasm"), unfit(cause.to_string())),
                Ok(()) => (name.clone(), self.read(name, Some(file))),
            };
            let is_unlisted = !self.entries.contains_key(&name);
            choices.found.push(Candidate { name, is_unlisted, outcome });
        }

        let loaded: Vec<String> = choices
            .named
            .iter()
            .chain(&choices.found)
            .map(|candidate| candidate.name.clone())
            .collect();
        let loaded: Vec<&str> = loaded.iter().map(String::as_str).collect();
        let strays = self.entries.keys().filter(|name| {
            !known.contains_key(name.as_str())
                && !loaded.contains(&name.as_str())
                && !found.contains_key(*name)
        });
        let strays = strays.map(|name| {
            let all = known.keys().copied().chain(found.keys().map(String::as_str));
            format!(
                "config: [plugins.{name}] has no `file`, and names no known plugin; {}",
                suggest(name, all)
            )
        });
        let unset =
            self.assignments.iter().filter(|[plugin, ..]| !loaded.contains(&plugin.as_str()));
        let unset = unset.map(|[plugin, key, _]| {
            format!(
                "--set {plugin}.{key}: no plugin `{plugin}` is loaded; {}",
                suggest(plugin, loaded.clone())
            )
        });
        let unmatched: Vec<_> = strays.chain(unset).collect();
        if self.directory.is_none() {
            ensure!(unmatched.is_empty(), "{}", unmatched[0]);
            ensure!(!loaded.is_empty(), "config: every plugin has `enabled = false`");
        }
        Ok(Candidates { unmatched, ..choices })
    }

    /// The keys and values of a plugin's `--set` flags.
    fn flags_of(&self, name: &str) -> Vec<(&str, &str)> {
        let flags = self.assignments.iter().filter(|[plugin, ..]| plugin == name);
        flags.map(|[_, key, value]| (key.as_str(), value.as_str())).collect()
    }

    fn read(&self, name: &str, file: Option<&Path>) -> Result<PluginSpec, ResolveError> {
        let package = file
            .map_or_else(|| crate::bundle::package(name), Package::from_file)
            .map_err(|error| {
                if file.is_some_and(|file| matches!(file.try_exists(), Ok(false))) {
                    ResolveError::Missing(error)
                } else {
                    ResolveError::Unfit(error)
                }
            })?;
        let entry = self.entries.get(name).cloned().unwrap_or_default();
        PluginSpec::new(name, package, &entry, &self.flags_of(name), &self.exported_labels())
            .map_err(ResolveError::Unfit)
    }

    /// Each file's name is the plugin's, because that is the operator's choice. By its manifest's name, a
    /// plugin could help itself to another's grants.
    fn in_directory(&self) -> Result<IndexMap<String, PathBuf>> {
        let Some(directory) = &self.directory else { return Ok(IndexMap::new()) };
        let listed = fs::read_dir(directory).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let entries =
            listed.with_context(|| format!("plugin directory {}", directory.display()))?;
        let files = entries.iter().filter_map(|entry| {
            let name = entry.file_name().to_string_lossy().strip_suffix(".wasm")?.to_owned();
            (!name.starts_with('.')).then(|| (name, entry.path()))
        });
        let mut files: IndexMap<_, _> = files.collect();
        files.sort_keys();
        Ok(files)
    }
}
