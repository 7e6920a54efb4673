//! All that gives containers their names, and what the clients of Docker and of CRI share.

mod allowance;
mod call;
mod catalog;
mod json_filter;
mod json_lexer;
mod unnamed_pods;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

pub use self::allowance::Allowance;
pub use self::call::{TimedOut, connect_unix, within_deadline};
pub use self::catalog::{Catalog, MAX_CONTAINERS, is_id};
pub use self::json_filter::{Fields, JsonFilter};
pub use self::json_lexer::{MAX_STRING_BYTES, Malformed};
use self::unnamed_pods::UnnamedPods;
use super::docker::{Container, Engines};
use super::kubernetes::{Cri, Kubelet, Socket};
use super::ooms::Ledger;
use gaugelet_model::health::SourceReport;

#[derive(Clone)]
pub struct Runtimes {
    pub docker: Engines,
    pub cri: Vec<Cri>,
    pub kubelet: Option<Kubelet>,
    pub ooms: Ledger,
    unnamed_pods: Arc<Mutex<UnnamedPods>>,
}

impl Runtimes {
    /// Starts to follow each, and waits briefly for their first answers.
    pub async fn follow(
        docker_urls: &[String],
        cri: &[Socket],
        kubelet: Option<&Socket>,
    ) -> Runtimes {
        let ooms = Ledger::default();
        let (docker, cri) =
            tokio::join!(Engines::follow(docker_urls, ooms.clone()), Cri::follow_all(cri, &ooms));
        let kubelet = kubelet.cloned().map(Kubelet::new);
        Runtimes { docker, cri, kubelet, ooms, unnamed_pods: Arc::default() }
    }

    fn catalogs(&self) -> impl Iterator<Item = &Catalog> {
        self.docker.catalogs().chain(self.cri.iter().map(Cri::catalog))
    }

    pub fn container(&self, id: &str) -> Option<Arc<Container>> {
        self.catalogs().find_map(|catalog| catalog.get(id))
    }

    /// Each pod's sandbox, by the pod's uid. Dead ones stay listed, so the ready one wins, then one
    /// whose cgroup is in the pod, and then the newest. `pod_of` has each container's pod, by its id.
    pub fn sandboxes(&self, pod_of: &HashMap<&str, &str>) -> HashMap<String, Arc<Container>> {
        let best_last = |catalog: &Catalog| {
            let mut sandboxes = catalog.sandboxes();
            sandboxes.sort_by_cached_key(|(id, sandbox)| {
                let is_in_pod = pod_of.get(id.as_str()).copied() == sandbox.sandbox_of.as_deref();
                (sandbox.was_running(), is_in_pod, sandbox.created)
            });
            sandboxes
        };
        // CRI's come after Docker's, which are known only by labels that any image can set.
        let all = self.catalogs().flat_map(best_last);
        all.filter_map(|(_, sandbox)| Some((sandbox.sandbox_of.clone()?, sandbox))).collect()
    }

    /// Takes note of whether the machine has pods. Pods that nothing names are a fault of the CRI source.
    pub fn expect_pods(&self, has_pods: bool) {
        let are_unnamed = has_pods && !self.catalogs().any(Catalog::has_sandboxes);
        self.unnamed_pods.lock().update(are_unnamed, &self.cri);
    }

    /// A container or a pod has appeared that none of them knows. CRI has no events to tell of one.
    pub fn refresh(&self) {
        self.cri.iter().for_each(Cri::refresh);
    }

    pub fn reports(&self) -> impl Iterator<Item = SourceReport> {
        let cri = self.cri.iter().filter_map(Cri::report).reduce(SourceReport::merged_with);
        let cri = self.unnamed_pods.lock().apply_to(cri);
        [self.docker.report(), cri, self.kubelet.as_ref().and_then(Kubelet::report)]
            .into_iter()
            .flatten()
    }
}
