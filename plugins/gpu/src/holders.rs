//! The pod or the jobs that a card's `DCGM_` series are labelled with, as dcgm-exporter does it.

use std::collections::{BTreeMap, BTreeSet};

use gaugelet_sdk::{Labels, Reading, Result, Setup, Snapshot};

pub struct Holders {
    by: Reading<str>,
    device: Reading<str>,
    job: Reading<str>,
}

struct Holder<'a> {
    /// Its namespace, pod and container, which are empty outside Kubernetes.
    pod: [&'a str; 3],
    job: Option<&'a str>,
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
            labels.with(&[
                ("namespace", namespace),
                ("pod", pod),
                ("container", container),
                ("hpc_job", job),
            ])
        };
        jobs.into_iter().map(with_job).collect()
    }
}
