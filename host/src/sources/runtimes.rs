//! All that gives containers their names.

use std::collections::HashMap;
use std::sync::Arc;

use super::docker::{Container, Engines};
use super::health::SourceReport;
use super::kubernetes::{Cri, Kubelet, Socket};
use super::ooms::Ledger;

#[derive(Clone)]
pub struct Runtimes {
    pub docker: Engines,
    pub cri: Vec<Cri>,
    pub kubelet: Option<Kubelet>,
    pub ooms: Ledger,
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
        Runtimes { docker, cri, kubelet: kubelet.cloned().map(Kubelet::new), ooms }
    }

    pub fn container(&self, id: &str) -> Option<Arc<Container>> {
        self.docker
            .container(id)
            .or_else(|| self.cri.iter().find_map(|runtime| runtime.container(id)))
    }

    /// Each pod's sandbox, by the pod's uid. Dead ones stay listed, so the ready one wins, and then the newest.
    pub fn sandboxes(&self) -> HashMap<String, Arc<Container>> {
        let all =
            self.docker.containers().into_iter().chain(self.cri.iter().flat_map(Cri::containers));
        let mut sandboxes: Vec<_> = all.filter(|one| one.sandbox_of.is_some()).collect();
        sandboxes.sort_by_key(|sandbox| (sandbox.was_running(), sandbox.created));
        sandboxes.into_iter().filter_map(|one| Some((one.sandbox_of.clone()?, one))).collect()
    }

    /// Takes note of whether the machine has pods. Pods that nothing names are a fault of the CRI source.
    pub fn expect_pods(&self, has_pods: bool) {
        let is_needed =
            has_pods && !self.cri.iter().any(Cri::has_answered) && !self.docker.has_sandboxes();
        self.cri.iter().for_each(|runtime| runtime.set_needed(is_needed));
    }

    /// A container or a pod has appeared that none of them knows. CRI has no events to tell of one.
    pub fn look_again(&self) {
        self.cri.iter().for_each(Cri::look_again);
    }

    pub fn reports(&self) -> impl Iterator<Item = SourceReport> {
        let cri = self.cri.iter().filter_map(Cri::report).reduce(SourceReport::merged_with);
        [self.docker.report(), cri, self.kubelet.as_ref().and_then(Kubelet::report)]
            .into_iter()
            .flatten()
    }
}
