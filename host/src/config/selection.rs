//! Deciding which plugins to load, and from where. `docs/plugins.md` states the rules.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use gaugelet_manifest::names::check_plugin_name;
use gaugelet_manifest::settings;
use gaugelet_outputs::reports;
use gaugelet_sandbox::Package;
use gaugelet_util::text::suggest;
use indexmap::IndexMap;

use super::candidate::{Candidate, LABEL_EXPORTER, ResolveError};
use super::file::PluginEntry;
use super::flags::PluginFlags;
use super::spec::PluginSpec;
use crate::bundle;

/// These are embedded in the binary, but load only when asked for.
const OFF_BY_DEFAULT: [&str; 2] = ["node", "summary"];
/// If this plugin is disabled, this setting of `report` is off by default.
const GPU_PLUGIN: &str = "gpu";
const GPUS_SETTING: &str = "gpus";
/// The setting of [`LABEL_EXPORTER`] that lists the labels to publish.
const LABELS_SETTING: &str = "labels";

/// What the flags and the config say about plugins. The files are read again at each [`choose`](PluginSelection::choose).
#[derive(Clone)]
pub struct PluginSelection {
    /// The `--plugin` flags by name, each with its file if the flag gave one.
    named: IndexMap<String, Option<PathBuf>>,
    assignments: Vec<Assignment>,
    pub(super) entries: IndexMap<String, PluginEntry>,
    pub(super) directory: Option<PathBuf>,
    /// Whether all of the directory's plugins load, and not only those that a flag names.
    loads_whole_directory: bool,
    /// Whether the plugins are for a daemon on a live machine. Only that makes reports unasked.
    is_for_daemon: bool,
}

/// One `--set PLUGIN.KEY=VALUE`.
#[derive(Clone)]
struct Assignment {
    plugin: String,
    key: String,
    value: String,
}

/// Both lists are in the order in which plugins claim their metric names and routes.
#[derive(Default)]
pub struct Candidates {
    /// The bundle, and the plugins that the flags or the config name.
    pub required: Vec<Candidate>,
    /// The directory's plugins: those with an entry in the config's order, and then the others.
    pub found: Vec<Candidate>,
    /// A warning for each entry or `--set` that names no plugin. Its file may still arrive in the directory.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Location<'a> {
    Bundle,
    File(&'a Path),
}

type Locations<'a> = IndexMap<&'a str, Location<'a>>;
/// The files of the plugin directory, by plugin name.
type Files = IndexMap<String, PathBuf>;

impl Assignment {
    fn parse(text: &str) -> Option<Assignment> {
        let (target, value) = text.split_once('=')?;
        let (plugin, key) = target.split_once('.')?;
        Some(Assignment { plugin: plugin.to_owned(), key: key.to_owned(), value: value.to_owned() })
    }
}

impl PluginSelection {
    /// A `--plugin FILE` takes the name that its manifest has now, and keeps that name through reloads.
    pub(super) fn new(flags: &PluginFlags) -> Result<PluginSelection> {
        let mut named = IndexMap::new();
        for word in &flags.plugins {
            let (name, file) = if word.ends_with(".wasm") || word.contains('/') {
                (Package::from_file(Path::new(word))?.manifest.name, Some(word.into()))
            } else {
                (word.clone(), None)
            };
            ensure!(
                !named.contains_key(&name),
                "--plugin {word}: a plugin named `{name}` is already loaded"
            );
            named.insert(name, file);
        }
        let assignments = flags.assignments.iter().map(|text| {
            Assignment::parse(text)
                .with_context(|| format!("--set {text}: expected PLUGIN.KEY=VALUE"))
        });
        Ok(PluginSelection {
            loads_whole_directory: named.is_empty() || flags.plugin_dir.is_some(),
            is_for_daemon: flags.is_for_daemon,
            named,
            assignments: assignments.collect::<Result<_>>()?,
            entries: IndexMap::new(),
            directory: None,
        })
    }

    /// Reads the selected plugins. One that is wrong becomes a candidate with an error, so this fails
    /// only for what is wrong with the selection as a whole.
    pub fn choose(&self) -> Result<Candidates> {
        let known = self.known();
        let files = self.unclaimed_files()?;
        let required = self.required(&known, &files)?;

        let mut candidates = Candidates::default();
        for (&name, &location) in &required {
            check_plugin_name(name).context("config")?;
            let outcome = self.read(name, location);
            candidates.required.push(Candidate {
                name: name.to_owned(),
                is_unlisted: false,
                outcome,
            });
        }
        for (name, file) in &files {
            let is_required = required.get(name.as_str()) == Some(&Location::File(file));
            if self.loads_whole_directory && !self.is_disabled(name) && !is_required {
                let is_name_taken =
                    known.contains_key(name.as_str()) || required.contains_key(name.as_str());
                candidates.found.push(self.candidate_in_directory(name, file, is_name_taken));
            }
        }

        let loaded = candidates.required.iter().chain(&candidates.found);
        let loaded: Vec<&str> = loaded.map(|candidate| candidate.name.as_str()).collect();
        candidates.warnings = self.unmatched(&available_names(&known, &files), &loaded);
        // With no directory, no plugin can arrive later.
        if self.directory.is_none() {
            if let Some(warning) = candidates.warnings.first() {
                bail!("{warning}");
            }
            ensure!(!loaded.is_empty(), "config: every plugin has `enabled = false`");
        }
        Ok(candidates)
    }

    /// The bundle, and then the entries that have a `file`. Such an entry replaces a bundled plugin of its name.
    fn known(&self) -> Locations<'_> {
        let mut known: Locations = bundle::names().map(|name| (name, Location::Bundle)).collect();
        for (name, entry) in &self.entries {
            if let Some(file) = &entry.file {
                known.insert(name, Location::File(file));
            }
        }
        known
    }

    /// The plugins that must load: those of the `--plugin` flags, or with no flag all the enabled known ones.
    fn required<'a>(&'a self, known: &Locations<'a>, files: &'a Files) -> Result<Locations<'a>> {
        let mut required = known.clone();
        required.retain(|name, _| self.named.is_empty() && self.is_enabled(name));
        for (name, flag_file) in &self.named {
            let location = match (flag_file, known.get(name.as_str()), files.get(name)) {
                (Some(file), ..) | (None, None, Some(file)) => Location::File(file),
                (None, Some(location), _) => *location,
                (None, None, None) => {
                    return Err(unknown_plugin(name, available_names(known, files)));
                }
            };
            required.insert(name, location);
        }
        // The bundle comes first, then the entries' files, and then the flags' files.
        required.sort_by_cached_key(|name, location| {
            (*location != Location::Bundle, known.get_index_of(name).unwrap_or(usize::MAX))
        });
        Ok(required)
    }

    /// The directory's files, in the order of their entries. A file that an entry or a flag already loads
    /// is skipped, unless there is also an entry under the file's own name.
    fn unclaimed_files(&self) -> Result<Files> {
        let claimed: BTreeSet<_> =
            self.named_files().filter_map(|file| file.canonicalize().ok()).collect();
        let mut files = self.list_directory()?;
        files.retain(|name, file| {
            let has_own_entry = self.entries.get(name).is_some_and(|entry| entry.file.is_none())
                && !matches!(self.named.get(name), Some(Some(_)));
            has_own_entry || !file.canonicalize().is_ok_and(|file| claimed.contains(&file))
        });
        files.sort_by_cached_key(|name, _| self.entries.get_index_of(name).unwrap_or(usize::MAX));
        Ok(files)
    }

    fn candidate_in_directory(&self, name: &str, file: &Path, is_name_taken: bool) -> Candidate {
        let name_check = if is_name_taken {
            Err(anyhow!("another plugin is called `{name}`"))
        } else {
            check_plugin_name(name).map_err(Into::into)
        };
        let (name, outcome) = match name_check {
            Ok(()) => (name.to_owned(), self.read(name, Location::File(file))),
            // The refusal is listed under the file's name, so that it is not taken for the other plugin's.
            Err(cause) => {
                let error = anyhow!("plugin file {}: {cause}; rename the file", file.display());
                (format!("{name}.wasm"), Err(ResolveError::Unfit(error)))
            }
        };
        Candidate { is_unlisted: !self.entries.contains_key(&name), name, outcome }
    }

    /// A message for each entry that names no plugin, and for each `--set` that names no loaded one.
    fn unmatched(&self, available: &[&str], loaded: &[&str]) -> Vec<String> {
        let mut messages = Vec::new();
        for name in self.entries.keys().map(String::as_str) {
            if !available.contains(&name) && !loaded.contains(&name) {
                messages.push(format!(
                    "config: [plugins.{name}] has no `file`, and names no known plugin; {}",
                    suggest(name, available.iter().copied())
                ));
            }
        }
        for Assignment { plugin, key, .. } in &self.assignments {
            if !loaded.contains(&plugin.as_str()) {
                messages.push(format!(
                    "--set {plugin}.{key}: no plugin `{plugin}` is loaded; {}",
                    suggest(plugin, loaded.iter().copied())
                ));
            }
        }
        messages
    }

    fn is_enabled(&self, name: &str) -> bool {
        let entry = self.entries.get(name);
        entry.and_then(|entry| entry.enabled).unwrap_or(match name {
            _ if entry.is_some_and(|entry| entry.file.is_some()) => true,
            reports::PLUGIN => self.is_for_daemon,
            _ => !OFF_BY_DEFAULT.contains(&name),
        })
    }

    fn is_disabled(&self, name: &str) -> bool {
        self.entries.get(name).is_some_and(|entry| entry.enabled == Some(false))
    }

    /// An operator who disables `gpu` means the daemon to let go of the driver.
    fn leaves_gpus_alone(&self) -> bool {
        self.named.is_empty() && !self.is_enabled(GPU_PLUGIN)
    }

    fn read(&self, name: &str, location: Location) -> Result<PluginSpec, ResolveError> {
        let package = match location {
            Location::Bundle => bundle::package(name).map_err(ResolveError::Unfit)?,
            Location::File(file) => {
                Package::from_file(file).map_err(|error| match file.try_exists() {
                    Ok(false) => ResolveError::Missing(error),
                    _ => ResolveError::Unfit(error),
                })?
            }
        };
        let mut entry = self.entries.get(name).cloned().unwrap_or_default();
        if name == reports::PLUGIN && location == Location::Bundle && self.leaves_gpus_alone() {
            entry.settings.entry(GPUS_SETTING).or_insert(false.into());
        }
        PluginSpec::new(name, package, &entry, &self.assignments_to(name), &self.exported_labels())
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

    /// The files whose change calls for a reload.
    pub fn files(&self) -> Vec<PathBuf> {
        self.named_files()
            .cloned()
            .chain(self.list_directory().unwrap_or_default().into_values())
            .collect()
    }

    /// Whether [`files`](PluginSelection::files) can ever return any.
    pub fn has_files(&self) -> bool {
        self.directory.is_some() || self.named_files().next().is_some()
    }

    /// The files that the flags and the entries name.
    fn named_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.named.values().chain(self.entries.values().map(|entry| &entry.file)).flatten()
    }

    /// A plugin in the directory is named after its file, which the operator chooses. If it went by its
    /// manifest's name, it could take another plugin's grants.
    fn list_directory(&self) -> Result<Files> {
        let mut files = Files::new();
        let Some(directory) = &self.directory else { return Ok(files) };
        let context = || format!("plugin directory {}", directory.display());
        for entry in fs::read_dir(directory).with_context(context)? {
            let entry = entry.with_context(context)?;
            if let Some(name) = entry.file_name().to_string_lossy().strip_suffix(".wasm")
                && !name.starts_with('.')
            {
                files.insert(name.to_owned(), entry.path());
            }
        }
        files.sort_keys();
        Ok(files)
    }
}

fn available_names<'a>(known: &Locations<'a>, files: &'a Files) -> Vec<&'a str> {
    known.keys().copied().chain(files.keys().map(String::as_str)).collect()
}

fn unknown_plugin(name: &str, available: Vec<&str>) -> anyhow::Error {
    let advice = if Path::new(&format!("{name}.wasm")).exists() {
        format!("did you mean `{name}.wasm`?")
    } else {
        suggest(name, available)
    };
    anyhow!("`{name}` is neither a known plugin nor a .wasm file; {advice}")
}

/// The bundled manifest is used even if a file replaces the plugin, so that the file's defaults cannot export a label.
fn resolve_labels(configured: &toml::Table, flags: &[(&str, &str)]) -> Result<Vec<String>> {
    let declared = bundle::package(LABEL_EXPORTER)?.manifest.settings;
    let mut values: serde_json::Value =
        serde_json::from_str(&settings::resolve(&declared, configured, flags)?)?;
    Ok(serde_json::from_value(values[LABELS_SETTING].take())?)
}
