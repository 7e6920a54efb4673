//! Asking the kubelet which GPUs it gave to which container.
//! <https://kubernetes.io/docs/concepts/extend-kubernetes/compute-storage-net/device-plugins/#monitoring-device-plugin-resources>

use std::collections::HashMap;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use anyhow::Result;
use gaugelet_model::health::SourceReport;
use gaugelet_model::snapshot::Workload;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::grpc::GrpcClient;
use super::kubelet_messages::{ContainerResources, PodResourcesList};
use super::poller::{Poller, Socket};

const MIN_POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(PartialEq, Eq, Hash)]
struct PodKey {
    namespace: String,
    name: String,
}

/// The device ids of each container in a pod, by the container's name.
type PodDevices = HashMap<String, Vec<String>>;

#[derive(Clone)]
pub struct Kubelet(Arc<Shared>);

struct Shared {
    poller: Poller,
    /// The last list is kept while the kubelet is down, because its containers keep their GPUs.
    pods: Mutex<HashMap<PodKey, PodDevices>>,
    started: Once,
    runtime: Handle,
}

impl Kubelet {
    pub fn new(socket: Socket) -> Kubelet {
        Kubelet(Arc::new(Shared {
            poller: Poller::new("kubelet", socket),
            pods: Mutex::default(),
            started: Once::new(),
            runtime: Handle::current(),
        }))
    }

    /// Only the first call has an effect. Polling starts on demand, so a machine with no GPUs never asks the kubelet.
    pub fn start_polling(&self) {
        self.0.started.call_once(|| {
            self.0.runtime.spawn(self.clone().run());
        });
    }

    /// Starts polling, and waits until the first poll has ended.
    pub async fn first_answer(&self) {
        self.start_polling();
        self.0.poller.first_attempt.wait().await;
    }

    /// The ids of a container's NVIDIA devices. `None` if the kubelet has not listed the container's pod.
    pub fn devices_of(&self, workload: &Workload) -> Option<Vec<String>> {
        let container = workload.attribute("pod.container")?;
        let key = PodKey {
            namespace: workload.attribute("pod.namespace")?.to_owned(),
            name: workload.attribute("pod.name")?.to_owned(),
        };
        if let Some(pod) = self.0.pods.lock().get(&key) {
            // An init container is not listed.
            return Some(pod.get(container).cloned().unwrap_or_default());
        }
        if container != "POD" {
            self.0.poller.poll_soon();
        }
        None
    }

    pub fn report(&self) -> Option<SourceReport> {
        self.0.poller.health.report_if_used()
    }

    async fn run(self) {
        let outage_effect = "new pods' GPUs are known only from their environment";
        self.0.poller.run(MIN_POLL_INTERVAL, outage_effect, || self.list()).await;
    }

    async fn list(&self) -> Result<()> {
        let started = Instant::now();
        let client = GrpcClient::connect(&self.0.poller.socket.path).await?;
        let listed: PodResourcesList = client.call("/v1.PodResourcesLister/List", ()).await?;
        let mut pods = HashMap::new();
        for pod in listed.pods {
            let containers = pod.containers.iter();
            let devices: PodDevices =
                containers.map(|container| (container.name.clone(), gpu_ids(container))).collect();
            pods.insert(PodKey { namespace: pod.namespace, name: pod.name }, devices);
        }
        let containers = pods.values().map(PodDevices::len).sum();
        self.0.poller.health.record_read(started.elapsed(), containers);
        *self.0.pods.lock() = pods;
        Ok(())
    }
}

fn gpu_ids(container: &ContainerResources) -> Vec<String> {
    let from_plugins = container
        .devices
        .iter()
        .filter(|devices| devices.resource_name.starts_with("nvidia.com/"))
        .flat_map(|devices| &devices.device_ids);
    let from_claims = container
        .dynamic_resources
        .iter()
        .flat_map(|claim| &claim.claim_resources)
        .filter(|resource| resource.driver_name == "gpu.nvidia.com")
        .map(|resource| &resource.device_name);
    from_plugins.chain(from_claims).cloned().collect()
}
