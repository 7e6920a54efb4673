//! Containers' names and settings, from Docker, Podman, CRI runtimes and the kubelet.
//!
//! Each runtime is followed by a background task that keeps a catalog of [`ContainerInfo`]. A collection only reads
//! the catalogs, so it never waits for a runtime. This module imports nothing else from the crate.

mod attributes;
mod call;
mod catalog;
mod cgroup_location;
mod container;
mod container_fields;
mod descriptions;
pub mod docker;
mod ended;
mod exit;
mod field_budget;
mod first_attempt;
mod gpu_allocation;
mod gpu_selector;
pub(crate) mod json_filter;
mod json_lexer;
mod kubernetes;
mod oom_kills;
mod recent;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use gaugelet_model::health::SourceReport;
use parking_lot::Mutex;
use tokio::time::timeout;

pub use self::attributes::{
    ATTRIBUTE_OVERHEAD_BYTES, Attribute, attribute_bytes, bound_attributes,
};
use self::catalog::Catalog;
pub use self::container::{ContainerInfo, NamedVolume, is_inherited};
use self::docker::Engines;
pub use self::ended::{EndedCgroup, EndedContainer};
pub use self::first_attempt::FirstAttempt;
pub use self::gpu_allocation::GpuAllocation;
pub use self::gpu_selector::{CardOrder, GpuSelector, normalize_profile};
use self::kubernetes::{Cri, UnnamedPods};
pub use self::kubernetes::{Kubelet, Socket};
pub use self::oom_kills::OomKill;
use self::oom_kills::OomKills;

/// How long start-up waits for containers' names, so that the first scrape has them.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Runtimes {
    pub docker: Engines,
    cri: Vec<Arc<Cri>>,
    pub kubelet: Option<Kubelet>,
    oom_kills: OomKills,
    unnamed_pods: Arc<Mutex<UnnamedPods>>,
}

impl Runtimes {
    /// Starts to follow each runtime, and waits briefly for the first names.
    pub async fn follow(
        docker_urls: &[String],
        cri: &[Socket],
        kubelet: Option<&Socket>,
    ) -> Runtimes {
        let oom_kills = OomKills::default();
        let runtimes = Runtimes {
            docker: Engines::start(docker_urls, &oom_kills),
            cri: cri.iter().map(|socket| Cri::start(socket, &oom_kills)).collect(),
            kubelet: kubelet.cloned().map(Kubelet::new),
            oom_kills,
            unnamed_pods: Arc::default(),
        };
        if timeout(STARTUP_TIMEOUT, runtimes.wait_for_names()).await.is_err() {
            tracing::debug!("a runtime is slow to answer; containers get their names when it does");
        }
        runtimes
    }

    async fn wait_for_names(&self) {
        for engine in self.docker.iter() {
            engine.first_attempt.wait().await;
        }
        for cri in &self.cri {
            cri.poller.first_attempt.wait().await;
        }
        for catalog in self.catalogs() {
            catalog.wait_until_idle().await;
        }
    }

    fn catalogs(&self) -> impl Iterator<Item = &Catalog> {
        let of_docker = self.docker.iter().map(|engine| &engine.catalog);
        of_docker.chain(self.cri.iter().map(|cri| &cri.catalog))
    }

    pub fn container(&self, id: &str) -> Option<Arc<ContainerInfo>> {
        self.catalogs().find_map(|catalog| catalog.get(id))
    }

    /// Whether a runtime that is up has been asked for this container, and has yet to answer.
    pub fn is_inspecting(&self, id: &str) -> bool {
        self.catalogs().any(|catalog| catalog.is_inspecting(id))
    }

    /// What the runtimes say so far of a container whose cgroup has ended. Ask again while the answer is awaited.
    pub fn describe_ended(&self, cgroup: EndedCgroup<'_>) -> EndedContainer {
        ended::describe(cgroup, self.docker.iter(), &self.cri)
    }

    /// The containers that have no process now, and that their runtime or the kubelet may start again, with their ids.
    pub fn restarting(&self) -> Vec<(String, Arc<ContainerInfo>)> {
        self.catalogs().flat_map(|catalog| catalog.select(ContainerInfo::may_restart)).collect()
    }

    /// Each pod's sandbox, by the pod's uid. `pod_of` maps a container's id to the pod that its cgroup is in.
    ///
    /// Dead sandboxes stay listed, so a pod can have several. The ready one wins, then one whose cgroup is in
    /// the pod, and then the newest.
    pub fn sandboxes(&self, pod_of: &HashMap<&str, &str>) -> HashMap<String, Arc<ContainerInfo>> {
        let mut by_pod = HashMap::new();
        // A later insert wins. CRI comes last, because Docker's sandboxes are known only by labels that any image can set.
        for catalog in self.catalogs() {
            let mut sandboxes = catalog.select(|info| info.sandbox_of.is_some());
            sandboxes.sort_by_cached_key(|(id, sandbox)| {
                let is_in_pod = pod_of.get(id.as_str()).copied() == sandbox.sandbox_of.as_deref();
                (sandbox.was_running(), is_in_pod, sandbox.created)
            });
            for (_, sandbox) in sandboxes {
                if let Some(pod_uid) = sandbox.sandbox_of.clone() {
                    by_pod.insert(pod_uid, sandbox);
                }
            }
        }
        by_pod
    }

    /// Records whether the machine has pods. If it has, and no runtime lists any, the CRI source is down.
    pub fn expect_pods(&self, has_pods: bool) {
        let are_unnamed = has_pods && !self.catalogs().any(Catalog::has_sandboxes);
        self.unnamed_pods.lock().update(are_unnamed, &self.cri);
    }

    /// Lists the CRI runtimes again soon, because they are polled and a container has appeared that none knows.
    pub fn refresh(&self) {
        for cri in &self.cri {
            cri.poller.poll_soon();
        }
    }

    /// The OOM kills that runtimes have reported since the last call.
    pub fn take_oom_kills(&self) -> Vec<OomKill> {
        self.oom_kills.take()
    }

    pub fn reports(&self) -> impl Iterator<Item = SourceReport> {
        let of_sockets = self.cri.iter().filter_map(|cri| cri.poller.health.report_if_used());
        let cri = self.unnamed_pods.lock().apply_to(of_sockets.reduce(SourceReport::merged_with));
        let kubelet = self.kubelet.as_ref().and_then(Kubelet::report);
        [self.docker.report(), cri, kubelet].into_iter().flatten()
    }
}
