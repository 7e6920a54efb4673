//! The `gpu:` tables, made from what is known.

use serde_json::Value;

use super::allocations::{Allocation, VISIBLE_DEVICES};
use super::protocol::{Fault, Fields};
use super::state::State;
use crate::snapshot::{Cell, GpuTable, MACHINE, Table};
use crate::sources::inventory::{Inventory, Join};
use crate::sources::kubernetes::Kubelet;

pub fn fill(
    table: &mut Table,
    name: GpuTable,
    state: &State,
    inventory: &Inventory,
    kubelet: Option<&Kubelet>,
) {
    let Some(driver) = &state.driver else { return };
    table.read_at_nanos = state.sampled_at_nanos;
    match name {
        GpuTable::Driver => {
            let about = [
                ("version", driver.version.clone().map_or(Cell::Absent, Cell::text)),
                ("has_hosts_pids", flag(driver.has_hosts_pids)),
            ];
            table.push_named(MACHINE, "", health(driver.fault.as_ref()).into_iter().chain(about));
        }
        GpuTable::Devices => {
            for card in &state.cards {
                let key = card.key();
                let last_xid = state.last_xids.get(&key).copied().or(card.xids.as_ref().map(|_| 0));
                let about = [
                    ("index", Cell::Unsigned(card.index.into())),
                    ("last_xid", last_xid.map_or(Cell::Absent, Cell::Unsigned)),
                ];
                let fields = cells(&card.identity).chain(cells(&card.fields));
                table.push_named(
                    MACHINE,
                    &key,
                    fields.chain(about).chain(health(card.fault.as_ref())),
                );
            }
        }
        GpuTable::Instances => {
            for (card, instance) in state
                .cards
                .iter()
                .flat_map(|card| card.instances.iter().map(move |instance| (card, instance)))
            {
                table.push_named(
                    MACHINE,
                    &instance.uuid,
                    cells(&instance.fields).chain([("gpu", Cell::text(card.key()))]),
                );
            }
        }
        GpuTable::Xids => {
            for ((card, code), xid) in &state.xids {
                let numbers = [
                    ("code", *code),
                    ("count", xid.count),
                    ("last_unix_seconds", xid.last_unix_seconds),
                ];
                let numbers =
                    numbers.into_iter().map(|(key, number)| (key, Cell::Unsigned(number)));
                table.push_named(
                    MACHINE,
                    &format!("{card}/{code}"),
                    numbers.chain([("gpu", Cell::text(card))]),
                );
            }
        }
        GpuTable::Processes => fill_processes(table, state, &Join::new(inventory)),
        GpuTable::Allocations => fill_allocations(table, state, inventory, kubelet),
    }
}

fn fill_processes(table: &mut Table, state: &State, join: &Join<'_>) {
    let processes = state
        .cards
        .iter()
        .flat_map(|card| card.processes.iter().map(move |process| (card.key(), process)));
    let workload_of = |memberships: &Option<String>| join.workload_of(memberships.as_ref()?);
    let mut rows: Vec<_> = processes
        .map(|(card, process)| {
            (workload_of(&process.memberships).unwrap_or(MACHINE), card, process)
        })
        .collect();
    rows.sort_by_key(|(workload, ..)| *workload);
    for (workload, card, process) in rows {
        let key = format!(
            "{card}/{}{}",
            process.gpu_instance.map(|id| format!("{id}/")).unwrap_or_default(),
            process.pid
        );
        let about = [
            ("gpu", Cell::text(card)),
            ("pid", Cell::Unsigned(process.pid.into())),
            (
                "gpu_instance",
                process.gpu_instance.map_or(Cell::Absent, |id| Cell::Unsigned(id.into())),
            ),
        ];
        table.push_named(workload, &key, cells(&process.fields).chain(about));
    }
}

fn fill_allocations(
    table: &mut Table,
    state: &State,
    inventory: &Inventory,
    kubelet: Option<&Kubelet>,
) {
    let kubelet = kubelet.filter(|_| !state.cards.is_empty()).inspect(|kubelet| kubelet.want());
    for tracked in inventory.workloads.iter().filter(|tracked| tracked.container_id.is_some()) {
        let undescribed = Allocation::of_environment(
            tracked.environment_value(VISIBLE_DEVICES).unwrap_or_default(),
            false,
        );
        let given = kubelet
            .zip(tracked.published.as_ref())
            .and_then(|(kubelet, workload)| kubelet.allocation_of(workload))
            .filter(|given| !given.is_empty());
        let allocation = given
            .as_ref()
            .or(tracked.container.as_ref().map(|container| &container.gpus))
            .unwrap_or(&undescribed);
        for (card, part) in allocation.resolve(&state.cards) {
            let instance = part.map(|part| &card.instances[part]);
            let gpu_instance = instance
                .and_then(|instance| instance.fields.get("gpu_instance"))
                .map_or(Cell::Absent, cell);
            let about = [
                ("gpu", Cell::text(card.key())),
                ("gpu_instance", gpu_instance),
                ("by", Cell::text(allocation.by)),
            ];
            table.push_named(
                tracked.id,
                &instance.map_or_else(|| card.key(), |instance| instance.uuid.clone()),
                about,
            );
        }
    }
}

fn health(fault: Option<&Fault>) -> [(&'static str, Cell); 3] {
    let text =
        |of: fn(&Fault) -> &String| fault.map_or(Cell::Absent, |fault| Cell::text(of(fault)));
    [
        ("up", flag(fault.is_none())),
        ("reason", text(|fault| &fault.reason)),
        ("error", text(|fault| &fault.message)),
    ]
}

fn flag(is_set: bool) -> Cell {
    Cell::Unsigned(is_set.into())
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
