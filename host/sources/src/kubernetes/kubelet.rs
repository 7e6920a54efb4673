//! Which GPUs the kubelet gave to which container.
//! <https://kubernetes.io/docs/concepts/extend-kubernetes/compute-storage-net/device-plugins/#monitoring-device-plugin-resources>

mod messages;

use std::collections::HashMap;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use self::messages::{ContainerResources, PodResourcesList};
use super::grpc::Channel;
use super::{Outage, Socket};
use gaugelet_model::health::{Health, SourceReport};
use gaugelet_model::snapshot::Workload;

const LIST_INTERVAL: Duration = Duration::from_secs(10);
const MIN_INTERVAL: Duration = Duration::from_secs(1);

/// Each container's device ids, by its name.
type Pod = HashMap<String, Vec<String>>;

#[derive(Clone)]
pub struct Kubelet(Arc<Shared>);

struct Shared {
    socket: Socket,
    /// By namespace and name. They are kept while the kubelet is down, as its containers keep their GPUs.
    pods: Mutex<HashMap<[String; 2], Pod>>,
    started: Once,
    tried: watch::Sender<bool>,
    wanted: Notify,
    runtime: Handle,
    health: Health,
}

impl Kubelet {
    pub fn new(socket: Socket) -> Kubelet {
        let (tried, health) = (watch::Sender::new(false), Health::new("kubelet"));
        Kubelet(Arc::new(Shared {
            socket,
            pods: Mutex::default(),
            started: Once::new(),
            tried,
            wanted: Notify::new(),
            runtime: Handle::current(),
            health,
        }))
    }

    /// Nothing is asked before this is first called.
    pub fn want(&self) {
        self.0.started.call_once(|| drop(self.0.runtime.spawn(self.clone().keep_following())));
    }

    pub async fn first_answer(&self) {
        self.want();
        drop(self.0.tried.subscribe().wait_for(|tried| *tried).await);
    }

    /// The ids of a container's NVIDIA devices. `None` if the kubelet has not listed its pod.
    pub fn devices_of(&self, workload: &Workload) -> Option<Vec<String>> {
        let [namespace, pod] =
            ["pod.namespace", "pod.name"].map(|name| workload.attribute(name).map(str::to_owned));
        let container = workload.attribute("pod.container")?;
        let pods = self.0.pods.lock();
        let pod = pods.get(&[namespace?, pod?]);
        if pod.is_none() && container != "POD" {
            self.0.wanted.notify_one();
        }
        // An init container is not listed.
        Some(pod?.get(container).cloned().unwrap_or_default())
    }

    pub fn report(&self) -> Option<SourceReport> {
        self.0.health.report_if_used()
    }

    async fn keep_following(self) {
        let mut outage = Outage::new(&self.0.socket);
        loop {
            outage.note(
                &self.list().await,
                &self.0.socket,
                &self.0.health,
                "new pods' GPUs are known only from their environment",
            );
            self.0.tried.send_replace(true);
            sleep(MIN_INTERVAL).await;
            drop(timeout(LIST_INTERVAL, self.0.wanted.notified()).await);
        }
    }

    async fn list(&self) -> Result<()> {
        let started = Instant::now();
        let channel = Channel::open(&self.0.socket.path).await?;
        let listed = channel.call::<PodResourcesList>("v1.PodResourcesLister/List", ()).await?;
        let mut pods = HashMap::new();
        for pod in listed.pods {
            let containers = pod.containers.iter().map(|one| (one.name.clone(), gpu_ids(one)));
            pods.insert([pod.namespace, pod.name], containers.collect::<Pod>());
        }
        self.0.health.record_read(started.elapsed(), pods.values().map(Pod::len).sum());
        *self.0.pods.lock() = pods;
        Ok(())
    }
}

fn gpu_ids(container: &ContainerResources) -> Vec<String> {
    let of_plugins = container
        .devices
        .iter()
        .filter(|devices| devices.resource_name.starts_with("nvidia.com/"))
        .flat_map(|devices| &devices.device_ids);
    let of_claims = container
        .dynamic_resources
        .iter()
        .flat_map(|claim| &claim.claim_resources)
        .filter(|resource| resource.driver_name == "gpu.nvidia.com")
        .map(|resource| &resource.device_name);
    of_plugins.chain(of_claims).cloned().collect()
}
