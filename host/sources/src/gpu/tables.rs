//! Making the rows of the `gpu:` tables from one sample.

use std::collections::BTreeSet;

use gaugelet_model::snapshot::{Cell, MACHINE, Table, TableName};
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

#[derive(Default)]
pub struct GpuTables {
    state: GpuState,
    /// In workload order, without those of hidden workloads.
    processes: Vec<OwnedProcess>,
    holdings: Holdings,
    ledger: UsageLedger,
}

impl GpuTables {
    pub(super) fn update(
        &mut self,
        shared: &Shared,
        inventory: &Inventory,
        kubelet: Option<&Kubelet>,
    ) {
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
            if let Some(kubelet) = kubelet {
                kubelet.start_polling();
            }
            self.holdings.update(&HoldingSources {
                cards,
                processes: &self.processes,
                inventory,
                kubelet,
                mapped: mapped.unwrap_or_default(),
            });
        }
        let attribution = Attribution { inventory, owners: &owners, holdings: &self.holdings.all };
        for interval in self.state.intervals.drain(..) {
            self.ledger.charge(&interval, &attribution);
        }
    }

    /// Has no rows while there is no driver.
    pub fn table(&self, name: &TableName, columns: &BTreeSet<String>) -> Table {
        let mut table = Table::new(columns);
        let Some(driver) = &self.state.driver else { return table };
        table.read_at_nanos = self.state.sampled_at_nanos;
        match name {
            TableName::Named("gpu:driver") => fill_driver(&mut table, driver),
            TableName::Named("gpu:devices") => self.fill_devices(&mut table),
            TableName::Named("gpu:instances") => self.fill_instances(&mut table),
            TableName::Named("gpu:xids") => self.fill_xids(&mut table),
            TableName::Named("gpu:processes") => self.fill_processes(&mut table),
            TableName::Named("gpu:allocations") => self.fill_allocations(&mut table),
            TableName::Named("gpu:usage") => self.fill_usage(&mut table),
            _ => {}
        }
        table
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
            table.push_named(
                MACHINE,
                &key,
                fields.chain(about).chain(fault_cells(card.fault.as_ref())),
            );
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
            let key = format!("{}/{}", device_key(card, process.gpu_instance), process.pid);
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
            let key = match &holding.job {
                Some(job) if holding.workload == MACHINE => format!("{}/{job}", device.key),
                _ => device.key.clone(),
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
            // The machine's row has what no workload accounts for.
            let is_remainder = key.workload == MACHINE;
            let meter = self.ledger.meters.get(&key.card);
            let ended =
                if is_remainder { meter.map(|meter| meter.ended_millijoules) } else { None };
            let held = if is_remainder { Cell::Absent } else { Cell::Float(account.held_seconds) };
            let cells = [
                ("gpu", Cell::text(&key.card)),
                ("gpu_instance", number(key.gpu_instance)),
                ("busy_seconds", account.busy_seconds.map_or(Cell::Absent, Cell::Float)),
                ("held_seconds", held),
                ("energy_millijoules", number(meter.map(|_| account.energy_millijoules))),
                ("ended_energy_millijoules", number(ended)),
            ];
            table.push_named(key.workload, &device_key(&key.card, key.gpu_instance), cells);
        }
    }
}

fn fill_driver(table: &mut Table, driver: &Driver) {
    let about = [
        ("version", text(driver.version.clone())),
        ("has_hosts_pids", Cell::Unsigned(driver.has_hosts_pids.into())),
    ];
    table.push_named(MACHINE, "", fault_cells(driver.fault.as_ref()).into_iter().chain(about));
}

fn device_key(card: &str, gpu_instance: Option<u32>) -> String {
    gpu_instance.map_or_else(|| card.to_owned(), |id| format!("{card}/{id}"))
}

fn fault_cells(fault: Option<&Fault>) -> [(&'static str, Cell); 3] {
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
