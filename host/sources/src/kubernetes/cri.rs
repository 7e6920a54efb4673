//! Names from a CRI runtime, such as containerd or CRI-O. It is listed now and then, and when a new cgroup calls for it.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::decoder::{Bounded, Decoder, Verbose};
use super::describe::{self, INFO_FIELDS, container_state, sandbox_state};
use super::grpc::{Channel, is_not_found};
use super::messages::{Listed, Sandbox, Status, StatusRequest, Version};
use super::{Outage, Socket};
use crate::docker::{Container, FIRST_ANSWER_WAIT};
use crate::ooms::{Ledger, Witness};
use crate::runtimes::{Catalog, is_id, within_deadline};
use gaugelet_model::health::{Health, SourceReport};

const SERVICE: &str = "runtime.v1.RuntimeService";
const LIST_INTERVAL: Duration = Duration::from_secs(10);
/// A resize in place changes nothing that is listed.
const LISTINGS_TO_A_REVIEW: u64 = 30;
const MIN_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Cri(Arc<Shared>);

struct Shared {
    socket: Socket,
    /// Sandboxes too.
    catalog: Catalog,
    /// Why it does not answer, if it does not.
    error: Mutex<Option<String>>,
    /// Becomes true when the first listing ends, however it ends.
    tried: watch::Sender<bool>,
    wanted: Notify,
    ooms: Ledger,
    health: Health,
}

/// What the calls that follow one listing share.
#[derive(Clone)]
struct Listing {
    cri: Cri,
    runtime: Arc<str>,
    /// An OOM kill that the first listing shows is no news.
    is_first: bool,
}

impl Cri {
    /// Starts to follow each of `sockets`, and waits briefly for their first answers.
    pub async fn follow_all(sockets: &[Socket], ooms: &Ledger) -> Vec<Cri> {
        let start = |socket: &Socket| {
            let health = Health::new("cri");
            let runtime = Cri(Arc::new(Shared {
                socket: socket.clone(),
                catalog: Catalog::new(health.clone()),
                error: Mutex::new(Some("no answer yet".to_owned())),
                tried: watch::Sender::new(false),
                wanted: Notify::new(),
                ooms: ooms.clone(),
                health,
            }));
            tokio::spawn(gaugelet_util::panics::essential(runtime.clone().keep_following()));
            runtime
        };
        let runtimes: Vec<_> = sockets.iter().map(start).collect();
        let answers = join_all(runtimes.iter().map(|runtime| async {
            drop(runtime.0.tried.subscribe().wait_for(|tried| *tried).await);
            runtime.0.catalog.settled().await;
        }));
        drop(timeout(FIRST_ANSWER_WAIT, answers).await);
        runtimes
    }

    pub fn catalog(&self) -> &Catalog {
        &self.0.catalog
    }

    pub fn socket(&self) -> &Path {
        &self.0.socket.path
    }

    pub fn error(&self) -> Option<String> {
        self.0.error.lock().clone()
    }

    pub fn refresh(&self) {
        self.0.wanted.notify_one();
    }

    pub fn report(&self) -> Option<SourceReport> {
        self.0.health.report_if_used()
    }

    async fn keep_following(self) {
        let mut outage = Outage::new(&self.0.socket);
        let mut listings = 0;
        loop {
            let outcome = self.reconcile(listings).await;
            match outcome {
                Ok(()) => listings += 1,
                Err(_) => self.0.catalog.mark_stale(),
            }
            *self.0.error.lock() =
                outcome.as_ref().err().map(|error| error.root_cause().to_string());
            outage.note(&outcome, &self.0.socket, &self.0.health, "new containers have no names");
            self.0.tried.send_replace(true);
            sleep(MIN_INTERVAL).await;
            drop(timeout(LIST_INTERVAL, self.0.wanted.notified()).await);
        }
    }

    /// `earlier` is how many listings there have been.
    async fn reconcile(&self, earlier: u64) -> Result<()> {
        let started = Instant::now();
        let channel = Channel::open(self.socket()).await?;
        let version: Version = channel.call(&format!("{SERVICE}/Version"), ()).await?;
        // In this order, so that no container's sandbox is missing.
        let mut containers: Vec<Listed> = self.list(&channel, "ListContainers").await?;
        let sandboxes: Vec<Sandbox> = self.list(&channel, "ListPodSandbox").await?;
        containers.retain(|container| is_id(&container.id));
        let sandboxes: HashMap<String, Arc<Sandbox>> = sandboxes
            .into_iter()
            .filter(|sandbox| is_id(&sandbox.id))
            .map(|sandbox| (sandbox.id.clone(), Arc::new(sandbox)))
            .collect();

        let catalog = &self.0.catalog;
        let ids: HashSet<&str> = containers.iter().map(|listed| listed.id.as_str()).collect();
        catalog.retain(|id| ids.contains(id) || sandboxes.contains_key(id));
        let runtime = gaugelet_util::text::excerpt(&version.runtime_name).into();
        let listing = Listing { cri: self.clone(), runtime, is_first: earlier == 0 };
        for sandbox in sandboxes.values() {
            if catalog.is_outdated(&sandbox.id, Some(sandbox_state(sandbox))) {
                listing.refresh_sandbox(sandbox.clone());
            }
        }
        let is_review = earlier.is_multiple_of(LISTINGS_TO_A_REVIEW);
        for listed in &containers {
            let state = container_state(listed.state);
            if (is_review && state == Some("running")) || catalog.is_outdated(&listed.id, state) {
                listing.refresh_container(listed, sandboxes.get(&listed.pod_sandbox_id).cloned());
            }
        }
        self.0.health.record_read(started.elapsed(), containers.len() + sandboxes.len());
        Ok(())
    }

    async fn list<T: Bounded>(&self, channel: &Channel, method: &str) -> Result<Vec<T>> {
        within_deadline(async {
            let reply = channel.begin(&format!("{SERVICE}/{method}"), ()).await?;
            Decoder::new(reply, &self.0.health).list().await
        })
        .await?
    }

    /// `None` if it has been removed since it was listed.
    async fn status<T: Bounded>(&self, method: &str, id: &str) -> Result<Option<Verbose<T>>> {
        let call = async {
            let channel = Channel::open(self.socket()).await?;
            let request = StatusRequest { id: id.to_owned(), verbose: true };
            let reply = channel.begin(&format!("{SERVICE}/{method}"), request).await?;
            Decoder::new(reply, &self.0.health).verbose(INFO_FIELDS).await
        };
        match within_deadline(call).await? {
            Err(error) if is_not_found(&error) => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

impl Listing {
    fn refresh_sandbox(&self, sandbox: Arc<Sandbox>) {
        let brief = || Some(describe::sandbox(&sandbox, &Value::Null, &self.runtime).into_brief());
        let listing = self.clone();
        let own_sandbox = sandbox.clone();
        let inspect = move || listing.clone().inspect_sandbox(own_sandbox.clone());
        self.cri.0.catalog.refresh(&sandbox.id, brief, inspect);
    }

    async fn inspect_sandbox(self, sandbox: Arc<Sandbox>) -> Result<Option<Container>> {
        let verbose = self.cri.status::<()>("PodSandboxStatus", &sandbox.id).await?;
        let Some(Verbose { info, .. }) = verbose else { return Ok(None) };
        Ok(Some(describe::sandbox(&sandbox, &info, &self.runtime).bounded(&self.cri.0.health)))
    }

    fn refresh_container(&self, listed: &Listed, sandbox: Option<Arc<Sandbox>>) {
        let brief = || {
            let status = Status {
                metadata: listed.metadata.clone(),
                state: listed.state,
                image: listed.image.clone(),
                ..Status::default()
            };
            let sandbox = sandbox.as_deref();
            Some(describe::container(&status, &Value::Null, sandbox, &self.runtime).into_brief())
        };
        let listing = self.clone();
        let id = listed.id.clone();
        let own_sandbox = sandbox.clone();
        let inspect = move || listing.clone().inspect_container(id.clone(), own_sandbox.clone());
        self.cri.0.catalog.refresh(&listed.id, brief, inspect);
    }

    async fn inspect_container(
        self,
        id: String,
        sandbox: Option<Arc<Sandbox>>,
    ) -> Result<Option<Container>> {
        let Some(Verbose { status, info }) = self.cri.status("ContainerStatus", &id).await? else {
            return Ok(None);
        };
        let Shared { catalog, ooms, health, .. } = &*self.cri.0;
        let container =
            describe::container(&status, &info, sandbox.as_deref(), &self.runtime).bounded(health);
        let was_counted =
            self.is_first || catalog.get(&id).is_some_and(|known| known.was_oom_killed);
        if container.was_oom_killed && !was_counted {
            ooms.add(&id, Witness::Runtime, 1, &container.attributes);
        }
        Ok(Some(container))
    }
}
