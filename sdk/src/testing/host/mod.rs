//! The imports of `plugin.wit`, answered from a made-up machine.

pub mod labelling;
pub mod metrics;
pub mod readings;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gaugelet_manifest::{Grants, Manifest, Occasion};

use super::collected::{Collected, Series};
use super::family::Family;
use super::machine::{EMPTY_LOG, Given, LOGS, Machine, MadeUp};

type Pairs = Vec<(String, String)>;

/// The tables that have a row only for the workloads that a plugin has named.
const ON_REQUEST: [&str; 2] = ["docker:logs", "network:traffic"];

/// The bit of `collection.reasons` for workloads that have ended.
pub const ENDING: u32 = 8;

thread_local! {
    /// The host, for as long as a call into the plugin lasts.
    static CURRENT: RefCell<Option<Inner>> = const { RefCell::new(None) };
}

pub struct Collection {
    pub reasons: u32,
    pub unix_nanos: u64,
    pub monotonic_nanos: u64,
}

pub(super) struct Host(Option<Inner>);

pub(super) struct Inner {
    pub machine: Machine,
    pub now: Duration,
    pub unix_nanos: u64,
    /// Patterns for the families that the operator has left out.
    pub excluded: Vec<String>,
    /// The label keys that the operator has granted.
    pub granted_labels: Vec<String>,
    manifest: Manifest,
    saved: Option<Vec<u8>>,
    instance: Instance,
}

#[derive(Default)]
struct Instance {
    tables: Vec<String>,
    columns: Vec<(usize, String)>,
    attributes: BTreeSet<String>,
    told: BTreeMap<u64, Pairs>,
    /// For each fallback table, the tables that are preferred to it.
    fallbacks: BTreeMap<String, BTreeSet<String>>,
    /// The rows requested in this collection, as a table and a workload.
    new_requests: BTreeSet<(usize, u64)>,
    /// The rows requested in earlier collections, which have now arrived.
    requests: BTreeSet<(usize, u64)>,
    families: Vec<Family>,
    prefixes: Vec<String>,
    is_configured: bool,
    slots: BTreeMap<u32, Pairs>,
    label_names: Vec<String>,
    /// The value of each label that is set on a workload.
    labels: BTreeMap<(u64, String), String>,
    collected: Collected,
}

impl Host {
    pub fn new(manifest: Manifest) -> Host {
        Host(Some(Inner {
            machine: Machine::new(),
            now: Duration::ZERO,
            unix_nanos: 0,
            granted_labels: manifest.asks.labels.clone(),
            excluded: Vec::new(),
            manifest,
            saved: None,
            instance: Instance::default(),
        }))
    }

    pub fn call<T>(&mut self, plugin: impl FnOnce() -> T) -> T {
        CURRENT.set(self.0.take());
        let outcome = plugin();
        self.0 = CURRENT.take();
        outcome
    }
}

impl std::ops::Deref for Host {
    type Target = Inner;

    fn deref(&self) -> &Inner {
        self.0.as_ref().expect("the plugin has panicked")
    }
}

impl std::ops::DerefMut for Host {
    fn deref_mut(&mut self) -> &mut Inner {
        self.0.as_mut().expect("the plugin has panicked")
    }
}

impl Inner {
    pub fn restart(&mut self) {
        self.instance = Instance::default();
        self.machine.renumber();
    }

    pub fn begin_collection(&mut self, unix_nanos: u64) {
        self.unix_nanos = unix_nanos;
        let Instance { tables, columns, is_configured, .. } = &mut self.instance;
        *is_configured = true;
        for (table, key) in columns.iter() {
            self.machine.workloads.iter_mut().for_each(|one| one.parse_files(&tables[*table], key));
        }
    }

    /// The bit of `collection.reasons` for an ending, if the host would set it.
    pub fn ending_reason(&self) -> u32 {
        let has_ending = self.machine.workloads.iter().any(|workload| workload.has_ended);
        if has_ending && self.manifest.runs.contains(&Occasion::Ending) { ENDING } else { 0 }
    }

    pub fn end_collection(&mut self, has_succeeded: bool) -> crate::Result<Collected> {
        let instance = &mut self.instance;
        instance
            .labels
            .retain(|(id, _), value| !value.is_empty() && instance.told.contains_key(id));
        for ((id, label), value) in &instance.labels {
            let is_name = |key: &str| ["path", "container.name"].contains(&key);
            for (_, name) in instance.told[id].iter().filter(|(key, _)| is_name(key)) {
                instance.collected.labels.push([name, label, value].map(String::clone));
            }
        }
        // The instance has forgotten what ended, so it is told anew if that comes again.
        for workload in self.machine.workloads.iter().filter(|workload| workload.has_ended) {
            instance.told.remove(&workload.id);
        }
        if has_succeeded {
            self.machine.workloads.retain(|workload| !workload.has_ended);
            self.machine.workloads.iter_mut().for_each(MadeUp::clear_log);
        }
        instance.requests.append(&mut instance.new_requests);
        let collected = std::mem::take(&mut instance.collected);
        let mut seen = BTreeSet::new();
        for series in &collected.series {
            let Series { family: name, labels, .. } = series;
            let family = instance.families.iter().find(|family| family.name == *name);
            let family = family.expect("only a declared family has series");
            family.check_series(series).map_err(|cause| format!("`{name}`: {cause}"))?;
            if !seen.insert((name, labels)) {
                return Err(format!("`{name}`: duplicate series {labels:?}").into());
            }
        }
        Ok(collected)
    }

    /// A workload's attributes, without the labels that the host would withhold.
    fn told_of(&self, attributes: &Pairs) -> Pairs {
        let granted = Grants { labels: self.granted_labels.clone(), ..Grants::default() };
        let grants = self.manifest.asks.within(&granted);
        let given =
            attributes.iter().filter(|(name, _)| grants.withheld_label(&[], name).is_none());
        given.cloned().collect()
    }

    /// Each row's workload, sub-key and cells.
    fn rows(
        &self,
        table: usize,
    ) -> impl Iterator<Item = (&MadeUp, &String, &BTreeMap<String, Given>)> {
        let workloads = self.machine.workloads.iter();
        workloads.filter(move |workload| self.is_read(table, workload)).flat_map(move |workload| {
            let rows = workload.tables.get(&self.instance.tables[table]).into_iter().flatten();
            rows.map(move |(key, cells)| (workload, key, cells))
        })
    }

    /// Whether the host would read this table for this workload.
    fn is_read(&self, table: usize, workload: &MadeUp) -> bool {
        let Instance { tables, columns, fallbacks, .. } = &self.instance;
        let name = &tables[table];
        if ON_REQUEST.contains(&name.as_str()) {
            let is_followed = name == LOGS && columns.contains(&(table, "lines".to_owned()));
            return is_followed || self.has_arrived(table, "", workload);
        }
        let Some(preferred) = fallbacks.get(name) else { return true };
        preferred.iter().any(|other| {
            fallbacks.contains_key(other)
                || !workload.tables.contains_key(other)
                || workload.shared_tables.contains(other)
        })
    }

    /// False for a cell that comes only on request, until the plugin has asked for it.
    fn has_arrived(&self, table: usize, key: &str, workload: &MadeUp) -> bool {
        !ON_REQUEST.contains(&self.instance.tables[table].as_str())
            || EMPTY_LOG.iter().any(|(followed, _)| *followed == key)
            || self.instance.requests.contains(&(table, workload.id))
    }

    fn is_granted(&self, table: &str, key: &str) -> bool {
        match (table, key) {
            ("docker:logs", _) => self.manifest.asks.logs,
            ("process:list", "command" | "program") => self.manifest.asks.commands,
            ("machine:filesystems", _) => self.manifest.asks.has_all_mounts(),
            _ => true,
        }
    }
}

fn with<T>(import: impl FnOnce(&mut Inner) -> T) -> T {
    CURRENT.with_borrow_mut(|host| {
        import(host.as_mut().expect("outside Wasm, a plugin runs only in a `testing::Harness`"))
    })
}

pub mod logging {
    #[derive(Debug)]
    pub enum Level {
        Error,
        Warn,
        Info,
        Debug,
    }

    pub fn log(level: Level, message: &str) {
        eprintln!("{level:?}: {message}");
    }
}

pub mod state {
    pub fn load() -> Option<Vec<u8>> {
        super::with(|host| host.saved.clone())
    }

    pub fn save(blob: &[u8]) {
        super::with(|host| host.saved = Some(blob.to_vec()));
    }
}
