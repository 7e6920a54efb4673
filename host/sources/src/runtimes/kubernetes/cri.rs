//! Keeping the catalog of a CRI runtime, such as containerd or CRI-O, up to date.
//!
//! The runtime is listed on a timer, and whenever a container that no runtime knows appears, or a container ends.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use gaugelet_util::panics::essential;
use gaugelet_util::text::excerpt;
use serde_json::Value;

use super::cri_messages::{
    ContainerStatus, KnownTags, ListedContainer, Sandbox, StatusRequest, Version,
};
use super::decoder::{Decoder, VerboseStatus};
use super::describe::{self, INFO_FIELDS, container_state, sandbox_state};
use super::grpc::{GrpcClient, is_not_found};
use super::poller::{Poller, Socket};
use crate::runtimes::call::with_timeout;
use crate::runtimes::catalog::{Catalog, is_valid_id};
use crate::runtimes::container::ContainerInfo;
use crate::runtimes::oom_kills::OomKills;

const SERVICE: &str = "/runtime.v1.RuntimeService";
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Running containers are inspected again this often, because a resize in place does not show in the list.
const LISTINGS_PER_FULL_REFRESH: u64 = 30;

pub struct Cri {
    pub poller: Poller,
    /// The containers and the sandboxes.
    pub catalog: Catalog,
    successful_listings: AtomicU64,
    oom_kills: OomKills,
}

impl Cri {
    /// Starts a task that polls the runtime.
    pub fn start(socket: &Socket, oom_kills: &OomKills) -> Arc<Cri> {
        let poller = Poller::new("cri", socket.clone());
        let cri = Arc::new(Cri {
            catalog: Catalog::new(poller.health.clone()),
            poller,
            successful_listings: AtomicU64::new(0),
            oom_kills: oom_kills.clone(),
        });
        tokio::spawn(essential(cri.clone().run()));
        cri
    }

    async fn run(self: Arc<Self>) {
        let poll = || async { self.reconcile().await.inspect_err(|_| self.catalog.mark_stale()) };
        self.poller.run(MIN_POLL_INTERVAL, "new containers have no names", poll).await;
    }

    /// Lists the containers and sandboxes, and starts to inspect those that are new or have changed.
    async fn reconcile(self: &Arc<Self>) -> Result<()> {
        let started = Instant::now();
        let client = GrpcClient::connect(&self.poller.socket.path).await?;
        let version: Version = client.call(&format!("{SERVICE}/Version"), ()).await?;
        // The containers are listed first, so that each container's sandbox is in the second list.
        let mut containers: Vec<ListedContainer> = self.list(&client, "ListContainers").await?;
        let sandboxes: Vec<Sandbox> = self.list(&client, "ListPodSandbox").await?;
        containers.retain(|container| is_valid_id(&container.id));
        let sandboxes: HashMap<String, Arc<Sandbox>> = sandboxes
            .into_iter()
            .filter(|sandbox| is_valid_id(&sandbox.id))
            .map(|sandbox| (sandbox.id.clone(), Arc::new(sandbox)))
            .collect();

        let ids: HashSet<&str> = containers.iter().map(|listed| listed.id.as_str()).collect();
        self.catalog.retain(|id| ids.contains(id) || sandboxes.contains_key(id));
        let earlier_listings = self.successful_listings.fetch_add(1, Ordering::Relaxed);
        let inspector = Inspector {
            cri: self.clone(),
            runtime: excerpt(&version.runtime_name).into(),
            is_first_listing: earlier_listings == 0,
        };
        for sandbox in sandboxes.values() {
            if self.catalog.is_outdated(&sandbox.id, Some(sandbox_state(sandbox))) {
                inspector.refresh_sandbox(sandbox);
            }
        }
        let is_full_refresh = earlier_listings.is_multiple_of(LISTINGS_PER_FULL_REFRESH);
        for listed in &containers {
            let state = container_state(listed.state);
            let is_due = is_full_refresh && state == Some("running");
            if is_due || self.catalog.is_outdated(&listed.id, state) {
                inspector.refresh_container(listed, sandboxes.get(&listed.pod_sandbox_id));
            }
        }
        self.poller.health.record_read(started.elapsed(), containers.len() + sandboxes.len());
        Ok(())
    }

    async fn list<T: KnownTags>(&self, client: &GrpcClient, method: &str) -> Result<Vec<T>> {
        with_timeout(async {
            let reply = client.call_chunked(&format!("{SERVICE}/{method}"), ()).await?;
            Decoder::new(reply, &self.poller.health).list().await
        })
        .await
    }

    /// Returns `None` if the container or sandbox has been removed since it was listed.
    async fn status<T: KnownTags>(
        &self,
        method: &str,
        id: &str,
    ) -> Result<Option<VerboseStatus<T>>> {
        let call = async {
            let client = GrpcClient::connect(&self.poller.socket.path).await?;
            let request = StatusRequest { id: id.to_owned(), verbose: true };
            let reply = client.call_chunked(&format!("{SERVICE}/{method}"), request).await?;
            Decoder::new(reply, &self.poller.health).verbose_status(INFO_FIELDS).await
        };
        match with_timeout(call).await {
            Err(error) if is_not_found(&error) => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

/// Makes the status calls that follow one listing.
#[derive(Clone)]
struct Inspector {
    cri: Arc<Cri>,
    runtime: Arc<str>,
    /// An OOM kill in the first listing happened before the daemon started, and is not counted.
    is_first_listing: bool,
}

impl Inspector {
    fn refresh_sandbox(&self, sandbox: &Arc<Sandbox>) {
        let brief = || Some(describe::sandbox(sandbox, &Value::Null, &self.runtime).into_brief());
        let inspect = {
            let inspector = self.clone();
            let sandbox = sandbox.clone();
            move || inspector.clone().inspect_sandbox(sandbox.clone())
        };
        self.cri.catalog.refresh(&sandbox.id, brief, inspect);
    }

    async fn inspect_sandbox(self, sandbox: Arc<Sandbox>) -> Result<Option<ContainerInfo>> {
        let reply = self.cri.status::<()>("PodSandboxStatus", &sandbox.id).await?;
        let Some(reply) = reply else { return Ok(None) };
        let info = describe::sandbox(&sandbox, &reply.info, &self.runtime);
        Ok(Some(info.bounded(&self.cri.poller.health)))
    }

    fn refresh_container(&self, listed: &ListedContainer, sandbox: Option<&Arc<Sandbox>>) {
        let brief = || {
            let status = ContainerStatus {
                metadata: listed.metadata.clone(),
                state: listed.state,
                image: listed.image.clone(),
                ..ContainerStatus::default()
            };
            let sandbox = sandbox.map(Arc::as_ref);
            Some(describe::container(&status, &Value::Null, sandbox, &self.runtime).into_brief())
        };
        let inspect = {
            let inspector = self.clone();
            let id = listed.id.clone();
            let sandbox = sandbox.cloned();
            move || inspector.clone().inspect_container(id.clone(), sandbox.clone())
        };
        self.cri.catalog.refresh(&listed.id, brief, inspect);
    }

    async fn inspect_container(
        self,
        id: String,
        sandbox: Option<Arc<Sandbox>>,
    ) -> Result<Option<ContainerInfo>> {
        let Some(reply) = self.cri.status("ContainerStatus", &id).await? else { return Ok(None) };
        let info =
            describe::container(&reply.status, &reply.info, sandbox.as_deref(), &self.runtime)
                .bounded(&self.cri.poller.health);
        let was_counted = self.cri.catalog.get(&id).is_some_and(|known| known.was_oom_killed);
        if info.was_oom_killed && !was_counted && !self.is_first_listing {
            self.cri.oom_kills.add(
                &id,
                info.exit.map(|exit| exit.at),
                Some(Arc::new(info.clone())),
            );
        }
        Ok(Some(info))
    }
}
