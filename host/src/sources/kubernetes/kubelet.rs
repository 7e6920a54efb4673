//! Which GPUs the kubelet gave to which container.
//! <https://kubernetes.io/docs/concepts/extend-kubernetes/compute-storage-net/device-plugins/#monitoring-device-plugin-resources>

use std::collections::HashMap;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::grpc::Channel;
use super::messages::PodResourcesList;
use super::{Outage, Socket};
use crate::snapshot::Workload;
use crate::sources::gpu::Allocation;
use crate::sources::health::{Health, SourceReport};

const LIST_EVERY: Duration = Duration::from_secs(10);
const LEAST_GAP: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Kubelet(Arc<Shared>);

struct Shared {
    socket: Socket,
    /// By namespace, pod and container. They are kept while the kubelet is down, as its containers keep their GPUs.
    allocations: Mutex<HashMap<[String; 3], Allocation>>,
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
            allocations: Mutex::default(),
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

    /// `None` for a container that the kubelet has not listed.
    pub fn allocation_of(&self, workload: &Workload) -> Option<Allocation> {
        let [namespace, pod, container] = ["pod.namespace", "pod.name", "pod.container"]
            .map(|name| workload.attribute(name).map(str::to_owned));
        let found = self.0.allocations.lock().get(&[namespace?, pod?, container?]).cloned();
        if found.is_none() && workload.attribute("pod.container") != Some("POD") {
            self.0.wanted.notify_one();
        }
        found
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
            sleep(LEAST_GAP).await;
            drop(timeout(LIST_EVERY, self.0.wanted.notified()).await);
        }
    }

    async fn list(&self) -> Result<()> {
        let (started, channel) = (Instant::now(), Channel::open(&self.0.socket.path).await?);
        let mut allocations = HashMap::new();
        for pod in channel.call::<PodResourcesList>("v1.PodResourcesLister/List", ()).await?.pods {
            for container in &pod.containers {
                let gpus = container
                    .devices
                    .iter()
                    .filter(|devices| devices.resource_name.starts_with("nvidia.com/"));
                // A shared card is listed once for each share, as `UUID::N`.
                let names = gpus
                    .flat_map(|devices| &devices.device_ids)
                    .filter_map(|id| id.split("::").next());
                allocations.insert(
                    [&pod.namespace, &pod.name, &container.name].map(String::clone),
                    Allocation::of_kubelet(names),
                );
            }
        }
        self.0.health.record_read(started.elapsed(), allocations.len());
        *self.0.allocations.lock() = allocations;
        Ok(())
    }
}
