//! Deciding which plugins to load, and from where. `docs/plugins.md` states the rules.

mod reading;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use gaugelet_manifest::names::check_plugin_name;
use gaugelet_oci::Reference;
use gaugelet_outputs::reports;
use gaugelet_util::text::{matches, suggest};
use indexmap::{IndexMap, IndexSet};

use super::candidate::{Candidate, ResolveError};
use super::entry::{PluginDefaults, PluginEntry};
use super::flags::PluginFlags;
use super::remotes::{Remotes, is_remote};
use crate::bundle;

/// These are embedded in the binary, but load only when asked for.
const OFF_BY_DEFAULT: [&str; 2] = ["node", "summary"];

/// What the flags and the config say about plugins. The files are read again at each [`choose`](PluginSelection::choose).
#[derive(Clone)]
pub struct PluginSelection {
    /// The `--plugin` flags by name, each with its file if the flag gave one.
    named: IndexMap<String, Option<PathBuf>>,
    assignments: Vec<Assignment>,
    pub(super) entries: IndexMap<String, PluginEntry>,
    pub(super) defaults: PluginDefaults,
    pub remotes: Remotes,
    /// Whether plugins are pulled in the background, so that choosing them never waits for a registry.
    follows_registries: bool,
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
    /// A daemon's entries from registries, and then the directory's plugins: those with an entry in the config's order, and then the others.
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
    pub(super) fn new(flags: &PluginFlags, remotes: Remotes) -> Result<PluginSelection> {
        let assignments = flags.assignments.iter().map(|text| {
            Assignment::parse(text)
                .with_context(|| format!("--set {text}: expected PLUGIN.KEY=VALUE"))
        });
        Ok(PluginSelection {
            loads_whole_directory: flags.plugins.is_empty() || flags.plugin_dir.is_some(),
            is_for_daemon: flags.is_for_daemon,
            follows_registries: flags.follows_registries,
            named: IndexMap::new(),
            defaults: PluginDefaults::default(),
            remotes,
            assignments: assignments.collect::<Result<_>>()?,
            entries: IndexMap::new(),
            directory: None,
        })
    }

    /// Takes the `--plugin` flags. A file takes the name that its manifest has now, and keeps that through reloads.
    pub(super) fn name_plugins(&mut self, words: &[String]) -> Result<()> {
        for word in words {
            let (name, file) = if word.ends_with(".wasm") || word.contains('/') {
                (self.name_in(Path::new(word))?, Some(word.into()))
            } else {
                (word.clone(), None)
            };
            ensure!(
                !self.named.contains_key(&name),
                "--plugin {word}: a plugin named `{name}` is already loaded"
            );
            self.named.insert(name, file);
        }
        Ok(())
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
            let candidate = self.candidate(name, location);
            // A registry's fault must not keep a node from starting, but a fault of the config does.
            if self.follows_registries && self.is_well_pinned_entry(name, location) {
                candidates.found.push(candidate);
            } else {
                candidates.required.push(candidate);
            }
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

    fn is_well_pinned_entry(&self, name: &str, location: Location) -> bool {
        let Some(entry) = self.entries.get(name) else { return false };
        let Some(file) = entry.file.as_deref().filter(|file| location == Location::File(file))
        else {
            return false;
        };
        Reference::parse(&file.to_string_lossy())
            .is_ok_and(|reference| self.check_pinned(name, &reference).is_ok())
    }

    /// The references of the plugins that are to be loaded from registries.
    pub fn references(&self) -> Vec<Reference> {
        let is_wanted = |name: &str| match self.named.get(name) {
            Some(flag_file) => flag_file.is_none(),
            None => self.named.is_empty() && self.is_enabled(name),
        };
        let entries = self.entries.iter().filter(|(name, _)| is_wanted(name));
        let files = self.named.values().chain(entries.map(|(_, entry)| &entry.file)).flatten();
        let references = files.filter_map(|file| Reference::parse(file.to_str()?).ok());
        references.collect::<IndexSet<_>>().into_iter().collect()
    }

    /// The candidates that are to label workloads, each with patterns for the plugins whose series get its labels.
    pub fn labellers_among<'a>(
        &self,
        candidates: impl IntoIterator<Item = &'a Candidate>,
    ) -> BTreeMap<String, Vec<String>> {
        let with_targets = candidates.into_iter().filter_map(|Candidate { name, .. }| {
            Some((name.clone(), self.entries.get(name)?.adds_labels_to.clone()))
        });
        with_targets.filter(|(_, targets)| !targets.is_empty()).collect()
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
            Ok(()) => (name.to_owned(), self.candidate(name, Location::File(file)).outcome),
            // The refusal is listed under the file's name, so that it is not taken for the other plugin's.
            Err(cause) => {
                let error = anyhow!("plugin file {}: {cause}; rename the file", file.display());
                (format!("{name}.wasm"), Err(ResolveError::Unfit(error)))
            }
        };
        Candidate { is_unlisted: !self.entries.contains_key(&name), name, outcome, fallback: None }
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
        for (name, entry) in &self.entries {
            for target in &entry.adds_labels_to {
                if !available.iter().chain(loaded).any(|known| matches(target, known)) {
                    messages.push(format!(
                        "config: plugins.{name}.adds_labels_to has `{target}`, which names no known plugin; {}",
                        suggest(target, available.iter().copied())
                    ));
                }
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
        let all = self.named.values().chain(self.entries.values().map(|entry| &entry.file));
        all.flatten().filter(|file| !is_remote(file))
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
