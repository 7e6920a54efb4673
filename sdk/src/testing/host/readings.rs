//! The `readings` interface, answered from the made-up machine.

use gaugelet_manifest::Grants;

use super::{Inner, Instance, Pairs, with};
use crate::testing::machine::{Given, MadeUp};

// A cell's status, as `plugin.wit` numbers it.
const ABSENT: u8 = 0;
const PRESENT: u8 = 1;
const UNLIMITED: u8 = 2;
const FAILED: u8 = 3;
const STALE: u8 = 0x10;
const SHARED: u8 = 0x20;
const FINAL: u8 = 0x40;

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
        manifest.check_table(table).map_err(|error| error.to_string())?;
        let index = tables.iter().position(|known| known == table).unwrap_or_else(|| {
            tables.push(table.to_owned());
            tables.len() - 1
        });
        columns.push((index, key.to_owned()));
        Ok((index as u32, columns.len() as u32 - 1))
    })
}

pub fn mark_fallback(table: &str, preferred: &str) {
    with(|Inner { instance, .. }| {
        let is_subscribed = |name| instance.tables.iter().any(|known| known == name);
        let is_cgroup_file = table.starts_with("cgroup1.") || table.starts_with("cgroup2:");
        if is_cgroup_file && is_subscribed(table) && is_subscribed(preferred) {
            let all_preferred = instance.fallbacks.entry(table.to_owned()).or_default();
            all_preferred.insert(preferred.to_owned());
        }
    });
}

pub fn subscribe_attributes(pattern: &str) {
    with(|host| host.instance.attributes.extend(host.manifest.asks.narrow(pattern)));
}

pub fn request(table: u32, workloads: &[u64]) {
    let rows = workloads.iter().map(|workload| (table as usize, *workload));
    with(|host| host.instance.new_requests.extend(rows));
}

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
                changes.ended_at_unix_nanos.push(ended_at(workload).unwrap_or(host.unix_nanos));
            }
        }
        changes
    })
}

/// The attribute `ended_at`, in nanoseconds.
fn ended_at(workload: &MadeUp) -> Option<u64> {
    let (_, text) = workload.attributes.iter().find(|(name, _)| name == "ended_at")?;
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    format!("{seconds}{fraction:0<9.9}").parse().ok()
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
        let is_granted = host.is_granted(name, key);
        let cells = host.rows(*table).map(|(workload, _, cells)| {
            let is_given = is_granted && host.has_arrived(*table, key, workload);
            let (value, state) = match cells.get(key).filter(|_| is_given) {
                None | Some(Given::Absent) => (T::default(), ABSENT),
                Some(Given::Present(text)) if text == "max" && name.starts_with("cgroup") => {
                    (T::default(), UNLIMITED)
                }
                Some(Given::Present(text)) => {
                    text.parse().map_or((T::default(), FAILED), |value| (value, PRESENT))
                }
                Some(Given::Unlimited) => (T::default(), UNLIMITED),
                Some(Given::Failed) => (T::default(), FAILED),
            };
            (value, state | marks(workload, name))
        });
        cells.unzip()
    })
}

fn marks(workload: &MadeUp, table: &str) -> u8 {
    let is_shared = workload.shared_tables.contains(table);
    let is_final = workload.is_final && table.starts_with("cgroup") && !is_shared;
    let is_stale = workload.has_ended && !is_final;
    (SHARED * u8::from(is_shared)) | (FINAL * u8::from(is_final)) | (STALE * u8::from(is_stale))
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
