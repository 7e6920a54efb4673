//! The pod or the jobs that a card's `DCGM_` series are labelled with, as dcgm-exporter does it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use gaugelet_sdk::{Labels, Reading, Result, Setup, Snapshot, Workload};

pub struct Holders {
    by: Reading<str>,
    device: Reading<str>,
    job: Reading<str>,
}

struct Holder<'a> {
    /// Its namespace, pod and container, which are empty outside Kubernetes.
    pod: [&'a str; 3],
    job: Option<&'a str>,
    workload: Workload<'a>,
    is_container: bool,
    is_named_by_kubelet: bool,
}

/// By the UUID of the card or MIG device.
pub struct HolderMap<'a>(BTreeMap<&'a str, Vec<Holder<'a>>>);

impl Holders {
    pub fn new(setup: &mut Setup) -> Result<Holders> {
        Ok(Holders {
            by: setup.reading("gpu:allocations", "by")?,
            device: setup.reading("gpu:allocations", "device")?,
            job: setup.reading("gpu:allocations", "job")?,
        })
    }

    pub fn find<'a>(&self, snapshot: &'a Snapshot) -> HolderMap<'a> {
        let mut holders = BTreeMap::<_, Vec<_>>::new();
        // The machine has the jobs that only a mapping file knows.
        for workload in snapshot.workloads().chain([snapshot.machine()]) {
            for row in workload.rows(&self.by) {
                holders.entry(row.get(&self.device).unwrap_or(row.key())).or_default().push(
                    Holder {
                        pod: ["pod.namespace", "pod.name", "pod.container"]
                            .map(|name| workload.attribute(name).unwrap_or_default()),
                        job: row.get(&self.job).or(workload.attribute("job.id")),
                        workload,
                        is_container: workload.container_id().is_some(),
                        is_named_by_kubelet: row.get(&self.by) == Some("kubelet"),
                    },
                );
            }
        }
        HolderMap(holders)
    }
}

impl HolderMap<'_> {
    /// The label sets for a figure of these devices together: one for each job that has any of them, or
    /// else one. They name a pod only if one container has them, and the kubelet's word outranks any other.
    pub fn labels_of(&self, devices: &[&str], labels: &Labels) -> Vec<Labels> {
        let holders = || devices.iter().filter_map(|device| self.0.get(*device)).flatten();
        let asks_kubelet = holders().any(|holder| holder.is_named_by_kubelet);
        let pods: BTreeSet<_> = holders()
            .filter(|holder| holder.is_container && holder.is_named_by_kubelet == asks_kubelet)
            .map(|holder| holder.pod)
            .collect();
        let only_pod = pods.first().filter(|_| pods.len() == 1);
        let [namespace, pod, container] = only_pod.copied().unwrap_or_default();
        let mut jobs: BTreeSet<_> = holders().filter_map(|holder| holder.job).collect();
        if jobs.is_empty() {
            jobs.insert("");
        }
        let with_job = |job| {
            let labels = labels.with(&[
                ("namespace", namespace),
                ("pod", pod),
                ("container", container),
                ("hpc_job", job),
            ]);
            let own = holders().filter(|holder| {
                holder.job.unwrap_or_default() == job && holder.is_named_by_kubelet == asks_kubelet
            });
            match sole_workload(&Vec::from_iter(own.map(|holder| holder.workload))) {
                Some(workload) => labels.of(workload),
                None => labels,
            }
        };
        jobs.into_iter().map(with_job).collect()
    }
}

/// The one that holds all the others, as a job does its steps. A shared card is of no workload.
fn sole_workload<'a>(workloads: &[Workload<'a>]) -> Option<Workload<'a>> {
    let known = || workloads.iter().copied().filter(|workload| !workload.path().is_empty());
    let outermost = known().min_by_key(|workload| workload.path().len())?;
    let is_within =
        |workload: Workload<'_>| Path::new(workload.path()).starts_with(outermost.path());
    known().all(is_within).then_some(outermost)
}
