//! The `gpu:` tables. All those of one collection are made from the same sample.

use serde_json::Value;

use super::holdings::{HoldingSources, Holdings};
use super::job_mapping;
use super::owners::{OwnedProcess, Owners};
use super::protocol::{Fault, Fields};
use super::shared::Shared;
use super::state::{Driver, GpuState};
use super::usage::{Attribution, UsageLedger};
use crate::inventory::Inventory;
use crate::runtimes::Kubelet;
use gaugelet_model::snapshot::{Cell, MACHINE, Table};

#[derive(Default)]
pub struct Tables {
    is_current: bool,
    state: GpuState,
    /// In workload order, without those of hidden workloads.
    processes: Vec<OwnedProcess>,
    holdings: Holdings,
    ledger: UsageLedger,
}

impl Tables {
    pub fn begin_collection(&mut self) {
        self.is_current = false;
    }

    /// Joins the latest sample to the workloads, once in each collection.
    pub fn update(&mut self, shared: &Shared, inventory: &Inventory, kubelet: Option<&Kubelet>) {
        if std::mem::replace(&mut self.is_current, true) {
            return;
        }
        self.state = shared.state.lock().take_view();
        self.processes.clear();
        self.holdings.all.clear();
        self.ledger.close_ended(inventory);
        let cards = &self.state.cards;
        if cards.is_empty() {
            return;
        }
        let owners = Owners::new(inventory);
        for card in cards {
            self.processes.extend(card.processes.iter().filter_map(|process| {
                let workload = owners.of(&process.origin)?;
                Some(OwnedProcess { workload, card: card.key(), process: process.clone() })
            }));
        }
        self.processes.sort_by_key(|owned| owned.workload);
        if shared.wanted.lock().holders {
            let directory = shared.settings.job_mapping_dir.as_deref();
            let mapped = directory.map(|directory| job_mapping::read(directory, &shared.health));
            self.holdings.update(&HoldingSources {
                cards,
                processes: &self.processes,
                inventory,
                kubelet: kubelet.inspect(|kubelet| kubelet.want()),
                mapped: mapped.unwrap_or_default(),
            });
        }
        let workloads = Attribution { inventory, owners: &owners, holdings: &self.holdings.all };
        for interval in self.state.intervals.drain(..) {
            self.ledger.charge(&interval, &workloads);
        }
    }

    pub fn fill(&self, table: &mut Table, name: &str) {
        let Some(driver) = &self.state.driver else { return };
        table.read_at_nanos = self.state.sampled_at_nanos;
        match name {
            "gpu:driver" => fill_driver(table, driver),
            "gpu:devices" => self.fill_devices(table),
            "gpu:instances" => self.fill_instances(table),
            "gpu:xids" => self.fill_xids(table),
            "gpu:processes" => self.fill_processes(table),
            "gpu:allocations" => self.fill_allocations(table),
            "gpu:usage" => self.fill_usage(table),
            _ => {}
        }
    }

    fn fill_devices(&self, table: &mut Table) {
        for card in &self.state.cards {
            let key = card.key();
            let refused: Vec<_> = card.refused.iter().map(String::as_str).collect();
            let about = [
                ("index", number(card.index)),
                ("last_xid", number(self.state.xids.last_codes.get(&key).copied())),
                ("has_unknown_use", number(card.fault.is_none().then_some(card.has_unknown_use))),
                ("refused", text(Some(refused.join(", ")).filter(|list| !list.is_empty()))),
            ];
            let fields = cells(&card.identity).chain(cells(&card.fields));
            table.push_named(MACHINE, &key, fields.chain(about).chain(health(card.fault.as_ref())));
        }
    }

    fn fill_instances(&self, table: &mut Table) {
        for card in &self.state.cards {
            for instance in &card.instances {
                let about = [("gpu", Cell::text(card.key()))];
                table.push_named(MACHINE, &instance.uuid, cells(&instance.fields).chain(about));
            }
        }
    }

    fn fill_xids(&self, table: &mut Table) {
        for ((card, code), xid) in &self.state.xids.counts {
            let cells = [
                ("code", Cell::Unsigned(*code)),
                ("count", Cell::Unsigned(xid.count)),
                ("last_unix_seconds", Cell::Unsigned(xid.last_unix_seconds)),
                ("gpu", Cell::text(card)),
            ];
            table.push_named(MACHINE, &format!("{card}/{code}"), cells);
        }
    }

    fn fill_processes(&self, table: &mut Table) {
        for OwnedProcess { workload, card, process } in &self.processes {
            let key = format!("{}/{}", place(card, process.gpu_instance), process.pid);
            let about = [
                ("gpu", Cell::text(card)),
                ("pid", Cell::Unsigned(process.pid.into())),
                ("gpu_instance", number(process.gpu_instance)),
                ("has_ended", Cell::Unsigned(process.has_ended.into())),
            ];
            table.push_named(*workload, &key, cells(&process.fields).chain(about));
        }
    }

    fn fill_allocations(&self, table: &mut Table) {
        for holding in &self.holdings.all {
            let device = &holding.device;
            let key = match holding.job.as_ref().filter(|_| holding.workload == MACHINE) {
                Some(job) => format!("{}/{job}", device.key),
                None => device.key.clone(),
            };
            let cells = [
                ("gpu", Cell::text(&device.card)),
                ("gpu_instance", number(device.gpu_instance)),
                ("device", Cell::text(&device.key)),
                ("by", Cell::text(holding.by)),
                ("job", text(holding.job.clone())),
            ];
            table.push_named(holding.workload, &key, cells);
        }
    }

    fn fill_usage(&self, table: &mut Table) {
        for (key, account) in &self.ledger.accounts {
            let is_rest = key.workload == MACHINE;
            let meter = self.ledger.meters.get(&key.card);
            let ended = meter.filter(|_| is_rest).map(|meter| meter.ended_millijoules);
            let held = Some(account.held_seconds).filter(|_| !is_rest);
            let cells = [
                ("gpu", Cell::text(&key.card)),
                ("gpu_instance", number(key.gpu_instance)),
                ("busy_seconds", account.busy_seconds.map_or(Cell::Absent, Cell::Float)),
                ("held_seconds", held.map_or(Cell::Absent, Cell::Float)),
                ("energy_millijoules", number(meter.map(|_| account.energy_millijoules))),
                ("ended_energy_millijoules", number(ended)),
            ];
            table.push_named(key.workload, &place(&key.card, key.gpu_instance), cells);
        }
    }
}

fn fill_driver(table: &mut Table, driver: &Driver) {
    let about = [
        ("version", text(driver.version.clone())),
        ("has_hosts_pids", Cell::Unsigned(driver.has_hosts_pids.into())),
    ];
    table.push_named(MACHINE, "", health(driver.fault.as_ref()).into_iter().chain(about));
}

fn place(card: &str, gpu_instance: Option<u32>) -> String {
    gpu_instance.map_or_else(|| card.to_owned(), |id| format!("{card}/{id}"))
}

fn health(fault: Option<&Fault>) -> [(&'static str, Cell); 3] {
    [
        ("up", Cell::Unsigned(fault.is_none().into())),
        ("reason", text(fault.map(|fault| fault.reason.clone()))),
        ("error", text(fault.map(|fault| fault.message.clone()))),
    ]
}

fn number(value: Option<impl Into<u64>>) -> Cell {
    value.map_or(Cell::Absent, |value| Cell::Unsigned(value.into()))
}

fn text(value: Option<String>) -> Cell {
    value.map_or(Cell::Absent, Cell::text)
}

fn cells(fields: &Fields) -> impl Iterator<Item = (&str, Cell)> {
    fields.iter().map(|(key, value)| (key.as_str(), cell(value)))
}

fn cell(value: &Value) -> Cell {
    match value {
        Value::String(text) => Cell::text(text),
        Value::Number(number) => Cell::number(&number.to_string()),
        _ => Cell::Failed,
    }
}
