//! The imports of `plugin.wit`, answered from a made-up machine.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gaugelet_manifest::names::{check_label_names, check_metric_name};
use gaugelet_manifest::{Grants, Manifest};

use super::collected::{Collected, Series};
use super::machine::{Given, Machine, MadeUp};

type Pairs = Vec<(String, String)>;

/// The bit of a cell's status that marks it as shared.
const SHARED: u8 = 0x20;

thread_local! {
    /// There during a call into the plugin.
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
    /// Each with the number of values in a series, and whether it is a counter.
    families: Vec<(String, usize, bool)>,
    slots: BTreeMap<u32, Pairs>,
    collected: Collected,
}

impl Host {
    pub fn new(manifest: Manifest) -> Host {
        Host(Some(Inner {
            machine: Machine::new(),
            now: Duration::ZERO,
            unix_nanos: 0,
            granted_labels: manifest.asks.labels.clone(),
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

    pub fn end_collection(&mut self) -> crate::Result<Collected> {
        self.machine.workloads.retain(|workload| !workload.has_ended);
        let (collected, mut seen) = (std::mem::take(&mut self.instance.collected), BTreeSet::new());
        for Series { family, labels, values } in &collected.series {
            let is_counter =
                self.instance.families.iter().any(|known| known.0 == *family && known.2);
            check_label_names(labels.iter().map(|(name, _)| name.as_str()))
                .map_err(|cause| format!("`{family}`: {cause}"))?;
            if !seen.insert((family, labels)) {
                return Err(format!("`{family}`: duplicate series {labels:?}").into());
            } else if is_counter && (values[0] < 0.0 || values[0].is_nan()) {
                return Err(format!("`{family}`: a counter cannot be negative or NaN").into());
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
        self.machine.workloads.iter().flat_map(move |workload| {
            let rows = workload.tables.get(&self.instance.tables[table]).into_iter().flatten();
            rows.map(move |(key, cells)| (workload, key, cells))
        })
    }
}

fn with<T>(import: impl FnOnce(&mut Inner) -> T) -> T {
    CURRENT.with_borrow_mut(|host| {
        import(host.as_mut().expect("outside Wasm, a plugin runs only in a `testing::Harness`"))
    })
}

pub mod readings {
    use super::*;

    #[derive(Default)]
    pub struct Texts {
        pub bytes: Vec<u8>,
        pub ends: Vec<u32>,
    }

    pub struct Rows {
        pub read_at_nanos: u64,
        pub workloads: Vec<u64>,
        pub keys: Texts,
    }

    #[derive(Default)]
    pub struct Changes {
        pub added: Vec<u64>,
        pub changed: Vec<u64>,
        pub ended: Vec<u64>,
        pub ended_at_unix_nanos: Vec<u64>,
    }

    fn texts<T: AsRef<str>>(each: impl IntoIterator<Item = T>) -> Texts {
        each.into_iter().fold(Texts::default(), |mut texts, text| {
            texts.bytes.extend(text.as_ref().bytes());
            texts.ends.push(texts.bytes.len() as u32);
            texts
        })
    }

    pub fn subscribe(table: &str, key: &str) -> Result<(u32, u32), String> {
        with(|Inner { manifest, instance: Instance { tables, columns, .. }, .. }| {
            manifest.check_table(table)?;
            let index = tables.iter().position(|known| known == table).unwrap_or_else(|| {
                tables.push(table.to_owned());
                tables.len() - 1
            });
            columns.push((index, key.to_owned()));
            Ok((index as u32, columns.len() as u32 - 1))
        })
    }

    pub fn mark_fallback(_: &str, _: &str) {}

    pub fn subscribe_attributes(pattern: &str) {
        with(|host| host.instance.attributes.extend(host.manifest.asks.narrow(pattern)));
    }

    pub fn request(_: u32, _: &[u64]) {}

    pub fn workload_changes() -> Changes {
        with(|host| {
            let mut changes = Changes::default();
            for workload in &host.machine.workloads[1..] {
                let attributes = host.told_of(&workload.attributes);
                match host.instance.told.insert(workload.id, attributes.clone()) {
                    None => changes.added.push(workload.id),
                    Some(old) if old != attributes => changes.changed.push(workload.id),
                    Some(_) => {}
                }
                if workload.has_ended {
                    changes.ended.push(workload.id);
                    changes.ended_at_unix_nanos.push(host.unix_nanos);
                }
            }
            changes
        })
    }

    pub fn attributes(workload: u64) -> Pairs {
        with(|Inner { instance, .. }| {
            instance.told[&workload]
                .iter()
                .filter(|(name, _)| Grants::shows(&instance.attributes, name))
                .cloned()
                .collect()
        })
    }

    pub fn read_rows(table: u32) -> Rows {
        with(|host| Rows {
            read_at_nanos: host.now.as_nanos() as u64,
            workloads: host.rows(table as usize).map(|(workload, ..)| workload.id).collect(),
            keys: texts(host.rows(table as usize).map(|(_, key, _)| key)),
        })
    }

    fn read<T: Default + std::str::FromStr>(column: u32) -> (Vec<T>, Vec<u8>) {
        with(|host| {
            let (table, key) = &host.instance.columns[column as usize];
            let name = &host.instance.tables[*table];
            let is_granted = host.manifest.asks.allows_column(name, key);
            let cells = host.rows(*table).map(|(workload, _, cells)| {
                let (value, state) = match cells.get(key).filter(|_| is_granted) {
                    None | Some(Given::Absent) => (T::default(), 0),
                    Some(Given::Present(text)) => {
                        text.parse().map_or((T::default(), 3), |value| (value, 1))
                    }
                    Some(Given::Unlimited) => (T::default(), 2),
                    Some(Given::Failed) => (T::default(), 3),
                };
                (value, state | (SHARED * u8::from(workload.shared_tables.contains(name))))
            });
            cells.unzip()
        })
    }

    pub fn read_u64(column: u32) -> (Vec<u64>, Vec<u8>) {
        read(column)
    }

    pub fn read_s64(column: u32) -> (Vec<i64>, Vec<u8>) {
        read(column)
    }

    pub fn read_f64(column: u32) -> (Vec<f64>, Vec<u8>) {
        read(column)
    }

    pub fn read_text(column: u32) -> (Texts, Vec<u8>) {
        let (values, statuses) = read::<String>(column);
        (texts(values), statuses)
    }
}

pub mod metrics {
    use super::*;

    fn declare(name: &str, width: usize, is_counter: bool) -> Result<u32, String> {
        check_metric_name(name)?;
        with(|Inner { manifest, instance: Instance { families, .. }, .. }| {
            let suffixes: &[&str] =
                if width > 1 { &["", "_bucket", "_sum", "_count"] } else { &[""] };
            for suffix in suffixes {
                manifest.asks.check_metric(&manifest.name, &format!("{name}{suffix}"))?;
            }
            if families.iter().any(|(known, ..)| known == name) {
                return Err(format!("`{name}` is declared twice"));
            }
            families.push((name.to_owned(), width, is_counter));
            Ok(families.len() as u32 - 1)
        })
    }

    pub fn declare_counter(name: &str, _: &str) -> Result<u32, String> {
        declare(name, 1, true)
    }

    pub fn declare_gauge(name: &str, _: &str) -> Result<u32, String> {
        declare(name, 1, false)
    }

    pub fn declare_histogram(name: &str, _: &str, bounds: &[f64]) -> Result<u32, String> {
        let is_sound = bounds.iter().all(|bound| bound.is_finite())
            && bounds.is_sorted_by(|lower, upper| lower < upper);
        if is_sound {
            declare(name, bounds.len() + 2, false)
        } else {
            Err(format!("`{name}` needs bounds that are finite and rising"))
        }
    }

    pub fn define_labels(slot: u32, labels: &[(String, String)]) {
        let mut labels: Pairs =
            labels.iter().filter(|(_, value)| !value.is_empty()).cloned().collect();
        labels.sort();
        with(|host| host.instance.slots.insert(slot, labels));
    }

    pub fn emit(family: u32, slots: &[u32], values: &[f64]) {
        with(|Inner { instance, .. }| {
            let (family, width, _) = &instance.families[family as usize];
            assert_eq!(
                values.len(),
                slots.len() * width,
                "`{family}` takes a count for each bucket, and one for what lies above them"
            );
            for (slot, values) in slots.iter().zip(values.chunks(*width)) {
                instance.collected.series.push(Series {
                    family: family.clone(),
                    labels: instance.slots[slot].clone(),
                    values: values.to_vec(),
                });
            }
        });
    }

    pub fn emit_line(stream: &str, line: &str) {
        with(|Inner { instance: Instance { collected, .. }, .. }| {
            if stream == "data" { &mut collected.lines } else { &mut collected.notices }
                .push(line.to_owned());
        });
    }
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
