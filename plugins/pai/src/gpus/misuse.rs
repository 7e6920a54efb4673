//! GPUs used by what should not be using them: nothing at all, a zombie, or a process outside every container.

use std::collections::BTreeSet;

use gaugelet_sdk::{Family, Labels, Output, Reading, Result, Setup, Snapshot};

use super::Card;

pub struct Misuse {
    leak_threshold: f64,
    process_count: Reading<u64>,
    memory_used: Reading<f64>,
    process_card: Reading<str>,
    pid: Reading<str>,
    has_ended: Reading<u64>,
    has_hosts_pids: Reading<u64>,
    leaked: Family,
    external: Family,
    zombie: Family,
}

impl Misuse {
    pub fn new(setup: &mut Setup, leak_threshold: f64) -> Result<Misuse> {
        Ok(Misuse {
            leak_threshold,
            process_count: setup.reading("gpu:devices", "processes")?,
            memory_used: setup.reading("gpu:devices", "memory_used_bytes")?,
            process_card: setup.reading("gpu:processes", "gpu")?,
            pid: setup.reading("gpu:processes", "pid")?,
            has_ended: setup.reading("gpu:processes", "has_ended")?,
            has_hosts_pids: setup.reading("gpu:driver", "has_hosts_pids")?,
            leaked: setup.gauge(
                "nvidiasmi_memory_leak_count",
                "1 if the card has memory in use and no process.",
            )?,
            external: setup.gauge(
                "gpu_used_by_external_process_count",
                "1 for each process on the card that is in no container.",
            )?,
            zombie: setup.gauge(
                "gpu_used_by_zombie_container_count",
                "1 for each zombie container with a process on the card.",
            )?,
        })
    }

    pub fn report(
        &self,
        snapshot: &Snapshot,
        cards: &[Card<'_>],
        zombies: &BTreeSet<u64>,
        no_labels: &Labels,
        output: &mut Output,
    ) {
        // From another pid namespace the driver hides the host's processes.
        if snapshot.machine().get(&self.has_hosts_pids) != Some(1) {
            return;
        }
        // Upstream leaves out a card with no utilisation. Under MIG, that has memory in use when idle.
        for card in cards.iter().filter(|card| card.is_complete) {
            if card.row.get(&self.process_count) == Some(0)
                && card.row.get(&self.memory_used) > Some(self.leak_threshold)
            {
                output.set(self.leaked, &card.labelled(no_labels), 1.0);
            }
        }
        let mut found = BTreeSet::new();
        for workload in snapshot.workloads().chain([snapshot.machine()]) {
            let processes = workload.rows(&self.process_card);
            for process in processes.filter(|row| row.get(&self.has_ended) != Some(1)) {
                let Some(card) = cards
                    .iter()
                    .find(|card| Some(card.row.key()) == process.get(&self.process_card))
                else {
                    continue;
                };
                match workload.container_id() {
                    None => {
                        found.extend(process.get(&self.pid).map(|pid| (card.number, "pid", pid)))
                    }
                    Some(id) if zombies.contains(&workload.id()) => {
                        found.extend([(card.number, "container_id", &id[..12])])
                    }
                    Some(_) => {}
                }
            }
        }
        for (number, label, value) in found {
            let family = if label == "pid" { self.external } else { self.zombie };
            output.set(family, &no_labels.with(&[("minor_number", number), (label, value)]), 1.0);
        }
    }
}
