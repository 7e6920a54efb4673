//! The Mesos agent's resource monitor: its routes, its history, and the same figures as metrics.

mod blkio;
mod fields;
mod history;
mod identity;
mod packing;
mod routes;
mod saving;
mod series;
mod statistics;
#[cfg(test)]
mod tests;

use std::rc::Rc;

use gaugelet_sdk::{
    Labels, Output, PerWorkload, Plugin, Request, Response, Result, Setup, Snapshot, Workload, cpu,
};
use serde::Deserialize;

use crate::blkio::{Blkio, DeviceCounters};
use crate::history::{History, Reading};
use crate::identity::Identity;
use crate::saving::Saver;
use crate::statistics::{Point, Statistics};

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Dialect {
    Classic,
    Current,
}

#[derive(Deserialize)]
struct Settings {
    dialect: Dialect,
    mesos_only: bool,
    shares_per_cpu: f64,
    cgroups_root: String,
    history_memory: u64,
    history_checkpoint: u64,
}

struct MesosStats {
    settings: Settings,
    statistics: Statistics,
    blkio: Option<Blkio>,
    /// `None` for a workload that is not listed.
    known: PerWorkload<Option<(Rc<Identity>, Labels)>>,
    latest: Vec<Sample>,
    history: History,
    saver: Saver,
}

/// One container in the last collection.
struct Sample {
    identity: Rc<Identity>,
    point: Point,
    devices: Vec<DeviceCounters>,
}

impl Plugin for MesosStats {
    type Settings = Settings;

    fn configure(settings: Settings, setup: &mut Setup) -> Result<MesosStats> {
        if settings.shares_per_cpu <= 0.0 {
            return Err(format!(
                "setting `shares_per_cpu`: {} is not above zero",
                settings.shares_per_cpu
            )
            .into());
        }
        if settings.cgroups_root.trim_matches('/').is_empty() {
            return Err("setting `cgroups_root`: it must name a cgroup below the root".into());
        }
        ["env.MESOS_*", "mount.*", "command.*"]
            .into_iter()
            .for_each(|pattern| setup.attributes(pattern));
        let statistics = Statistics::new(setup, settings.dialect, settings.shares_per_cpu)?;
        cpu::skip_redundant(setup);
        let size = |bytes| usize::try_from(bytes).unwrap_or(usize::MAX);
        let mut history = History::new(size(settings.history_memory), statistics.width());
        saving::load(&mut history);
        Ok(MesosStats {
            blkio: (settings.dialect == Dialect::Current).then(|| Blkio::new(setup)).transpose()?,
            known: PerWorkload::default(),
            latest: Vec::new(),
            history,
            saver: Saver::new(size(settings.history_checkpoint)),
            statistics,
            settings,
        })
    }

    fn collect(&mut self, snapshot: &Snapshot, output: &mut Output) -> Result<()> {
        let mut all = snapshot.workloads().chain(snapshot.ended()).peekable();
        if all.peek().is_none() {
            self.saver.save_if_due(&mut self.history, snapshot);
            // An empty list would say that nothing runs.
            return Err("no cgroup can be read".into());
        }
        self.history.resume(all.filter_map(|workload| Some((workload.uid()?, workload.id()))));
        snapshot.ended().for_each(|workload| self.finish(snapshot, workload));
        self.latest.clear();
        let mut listed = Vec::new();
        for workload in snapshot.workloads() {
            let Some((identity, labels)) = self.identify(workload) else { continue };
            let Some(point) = self.statistics.read(snapshot, workload, identity.has_mesos_cgroup)
            else {
                continue;
            };
            self.statistics.report(&point, &labels, output);
            let devices = self
                .blkio
                .as_ref()
                .map(|blkio| blkio.report(workload, &labels, output))
                .unwrap_or_default();
            self.latest.push(Sample { identity, point, devices });
            listed.push(workload);
        }
        if snapshot.is_for_timer() {
            let readings = listed.iter().zip(&self.latest).map(|(workload, sample)| Reading {
                workload: workload.id(),
                uid: workload.uid(),
                identity: Rc::clone(&sample.identity),
                point: &sample.point,
            });
            self.history.record(&readings.collect::<Vec<_>>(), snapshot.unix_time().as_secs_f64());
            self.saver.save_if_due(&mut self.history, snapshot);
        }
        Ok(())
    }

    fn respond(&mut self, request: &Request) -> Response {
        routes::respond(self, request)
    }
}

impl Settings {
    /// `None` for a workload that is not listed.
    fn identify(&self, workload: Workload<'_>) -> Option<Identity> {
        Identity::of(workload, &self.cgroups_root)
            .filter(|identity| identity.is_mesos || !self.mesos_only)
    }
}

impl MesosStats {
    /// Readings that are not final only repeat an earlier poll, so they add no point.
    fn finish(&mut self, snapshot: &Snapshot, workload: Workload<'_>) {
        // An ended container has no process left whose environment could name it.
        let known = self.history.identity_of(workload.id());
        if workload.is_final()
            && let Some(ended_at) = workload.ended_at()
            && let Some(identity) = known.or_else(|| self.settings.identify(workload).map(Rc::new))
            && let Some(mut point) =
                self.statistics.read(snapshot, workload, identity.has_mesos_cgroup)
        {
            point[0] = ended_at.as_secs_f64();
            let uid = workload.uid();
            self.history.record_final(&Reading {
                workload: workload.id(),
                uid,
                identity,
                point: &point,
            });
        }
        self.history.finish(workload.id());
    }

    fn identify(&mut self, workload: Workload<'_>) -> Option<(Rc<Identity>, Labels)> {
        let find = || self.settings.identify(workload);
        let with_labels = |identity: Identity| {
            let labels = identity.labels().of(workload);
            (Rc::new(identity), labels)
        };
        let known = self.known.derived(workload, || find().map(with_labels));
        // On v2 the ids come from the `leaf` beneath, which can change while this workload does not.
        if known.as_ref().is_some_and(|(identity, _)| {
            identity.has_mesos_cgroup && identity.framework_id.is_empty()
        }) && let Some(found) = find().filter(|identity| !identity.framework_id.is_empty())
        {
            *known = Some(with_labels(found));
        }
        known.clone()
    }
}

gaugelet_sdk::export!(MesosStats);
