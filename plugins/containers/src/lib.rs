//! Every cgroup's figures under cAdvisor's names and labels.

mod bounded;
mod disks;
mod ended_totals;
mod figures;
mod groups;
mod identity;
mod last_seen;
mod machine;
mod network;
mod oom_count;
mod ooms;
mod page_faults;
mod restarts;
mod space;
mod spec;
#[cfg(test)]
mod tests;

use std::time::Duration;

use gaugelet_sdk::{
    Output, PerWorkload, Plugin, Result, Setup, Snapshot, Workload, block_io, cpu, tasks,
};
use serde::Deserialize;

use crate::disks::Disks;
use crate::ended_totals::EndedTotals;
use crate::figures::Figures;
use crate::groups::Group;
use crate::identity::{AllowLists, Identity};
use crate::last_seen::LastSeen;
use crate::machine::Machine;
use crate::network::Network;
use crate::ooms::Ooms;
use crate::page_faults::PageFaults;
use crate::restarts::Restarts;
use crate::space::Space;
use crate::spec::Spec;

#[derive(Deserialize)]
struct Settings {
    labels: Vec<String>,
    env: Vec<String>,
    keep_last_seen: f64,
    keep_cpu_time: bool,
    disk_space: bool,
    groups: Vec<String>,
}

struct Containers {
    allowed: AllowLists,
    identities: PerWorkload<Identity>,
    figures: Figures,
    page_faults: PageFaults,
    network: Network,
    disks: Disks,
    space: Option<Space>,
    groups: Vec<Group>,
    spec: Spec,
    restarts: Restarts,
    ooms: Ooms,
    last_seen: LastSeen,
    keep_cpu_time: bool,
    ended_totals: EndedTotals,
    machine: Machine,
}

impl Plugin for Containers {
    type Settings = Settings;

    fn configure(settings: Settings, setup: &mut Setup) -> Result<Containers> {
        let keep_for = Duration::from_secs_f64(settings.keep_last_seen);
        let plugin = Containers {
            allowed: AllowLists::new(settings.labels, settings.env, setup),
            identities: PerWorkload::default(),
            figures: Figures::new(setup)?,
            page_faults: setup.group(PageFaults::new)?,
            network: setup.group(Network::new)?,
            disks: setup.group(Disks::new)?,
            space: settings.disk_space.then(|| setup.group(Space::new)).transpose()?,
            groups: groups::chosen(&settings.groups, setup)?,
            spec: Spec::new(setup)?,
            restarts: setup.group(|setup| Restarts::new(setup, keep_for))?,
            ooms: setup.group(|setup| Ooms::new(setup, keep_for))?,
            last_seen: LastSeen::new(setup, keep_for)?,
            keep_cpu_time: settings.keep_cpu_time,
            ended_totals: setup.group(EndedTotals::new)?,
            machine: setup.group(Machine::new)?,
        };
        cpu::skip_redundant(setup);
        block_io::skip_redundant(setup);
        tasks::skip_redundant(setup);
        Ok(plugin)
    }

    fn collect(&mut self, snapshot: &Snapshot, output: &mut Output) -> Result<()> {
        for workload in snapshot.ended().chain(snapshot.oom_events()).filter(is_reported) {
            self.note_ended(snapshot, workload);
        }
        for workload in snapshot.workloads().filter(is_reported) {
            let identity =
                self.identities.derived(workload, || Identity::new(workload, &self.allowed));
            self.figures.report(workload, &identity.labels, output);
            self.page_faults.report(workload, identity, output);
            self.network.report(workload, &identity.labels, output);
            self.disks.report(snapshot, workload, &identity.labels, output);
            self.space.iter().for_each(|space| space.report(workload, &identity.labels, output));
            self.groups
                .iter_mut()
                .for_each(|report| report(snapshot, workload, &identity.labels, output));
            self.ooms.report_live(workload, identity, output);
            self.spec.report(workload, identity, output);
            self.restarts.note(snapshot, workload, identity);
            self.restarts.note_in_pod(snapshot, workload, &identity.labels);
            self.last_seen.report_live(snapshot, identity, output);
        }
        self.restarts.report(snapshot, output);
        self.ooms.report_gone(snapshot, output);
        self.last_seen.report_frozen(snapshot, output);
        self.machine.report(snapshot, output);
        self.ended_totals.report(output)
    }
}

impl Containers {
    /// Takes an ended workload or an OOM event.
    fn note_ended(&mut self, snapshot: &Snapshot, workload: Workload<'_>) {
        let identity = self.identities.derived(workload, || Identity::new(workload, &self.allowed));
        if workload.attribute("left_out").is_some() {
            return self.restarts.forget(identity);
        }
        self.ooms.note_ended(snapshot, workload, identity);
        if workload.oom_kills().is_some() {
            return;
        }
        self.restarts.note(snapshot, workload, identity);
        self.ended_totals.add(workload);
        let is_kept = self.keep_cpu_time && workload.is_final();
        let samples =
            if is_kept { self.figures.cpu_time(workload, &identity.labels) } else { Vec::new() };
        self.last_seen.freeze(snapshot, workload, identity, samples);
    }
}

/// systemd makes a cgroup for each mount, in which nothing runs. cAdvisor leaves them out too.
fn is_reported(workload: &Workload<'_>) -> bool {
    !workload.path().ends_with(".mount") || workload.container_id().is_some()
}

gaugelet_sdk::export!(Containers);
