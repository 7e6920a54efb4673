//! Names from a CRI runtime, such as containerd or CRI-O. It is listed now and then, and when a new cgroup calls for it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};

use super::grpc::Channel;
use super::messages::{
    Containers, Listed, Sandbox, SandboxStatusReply, Sandboxes, StatusReply, StatusRequest, Version,
};
use super::{Outage, Socket};
use crate::sources::docker::{Container, FIRST_ANSWER_WAIT, Placement, is_inherited};
use crate::sources::health::{Health, SourceReport};
use crate::sources::ooms::{Ledger, Witness};

const SERVICE: &str = "runtime.v1.RuntimeService";
const LIST_EVERY: Duration = Duration::from_secs(10);
/// A resize in place changes nothing that is listed.
const LISTINGS_TO_A_REVIEW: u64 = 30;
const LEAST_GAP: Duration = Duration::from_millis(500);
const CALLS_AT_ONCE: usize = 8;
const STATES: [&str; 3] = ["created", "running", "exited"];

#[derive(Clone)]
pub struct Cri(Arc<Shared>);

struct Shared {
    socket: Socket,
    /// Sandboxes too. They are kept while the runtime is down.
    containers: Mutex<HashMap<String, Arc<Container>>>,
    wanted: Notify,
    standing: Mutex<Standing>,
    ooms: Ledger,
    health: Health,
}

#[derive(Default)]
struct Standing {
    has_answered: bool,
    /// There are pods that nothing names.
    is_needed: bool,
    error: Option<String>,
}

impl Cri {
    pub async fn follow_all(sockets: &[Socket], ooms: &Ledger) -> Vec<Cri> {
        let each = sockets.iter().map(|socket| {
            let shared = Shared {
                socket: socket.clone(),
                containers: Mutex::default(),
                wanted: Notify::new(),
                standing: Mutex::default(),
                ooms: ooms.clone(),
                health: Health::new("cri"),
            };
            let (runtime, (tried, has_tried)) = (Cri(Arc::new(shared)), oneshot::channel());
            tokio::spawn(runtime.clone().keep_following(tried));
            (runtime, has_tried)
        });
        let (runtimes, tries): (Vec<_>, Vec<_>) = each.unzip();
        drop(timeout(FIRST_ANSWER_WAIT, join_all(tries)).await);
        runtimes
    }

    pub fn container(&self, id: &str) -> Option<Arc<Container>> {
        self.0.containers.lock().get(id).cloned()
    }

    pub fn containers(&self) -> Vec<Arc<Container>> {
        self.0.containers.lock().values().cloned().collect()
    }

    pub fn look_again(&self) {
        self.0.wanted.notify_one();
    }

    pub fn report(&self) -> Option<SourceReport> {
        self.0.health.report_if_used().or_else(|| {
            let standing = self.0.standing.lock();
            let last_error = standing.error.clone();
            standing.is_needed.then(|| SourceReport {
                up: false,
                last_error,
                ..self.0.health.report()
            })
        })
    }

    pub fn has_answered(&self) -> bool {
        self.0.standing.lock().has_answered
    }

    pub fn set_needed(&self, is_needed: bool) {
        let mut standing = self.0.standing.lock();
        let was_needed = std::mem::replace(&mut standing.is_needed, is_needed);
        if is_needed && !was_needed && !self.0.socket.is_named {
            let error = standing.error.as_deref().unwrap_or("no answer yet");
            tracing::warn!("cri: there are pods that nothing names ({error})");
        }
    }

    async fn keep_following(self, tried: oneshot::Sender<()>) {
        let (mut outage, mut tried) = (Outage::new(&self.0.socket), Some(tried));
        let mut listings = 0;
        loop {
            let outcome = self.list(listings).await;
            listings += u64::from(outcome.is_ok());
            {
                let path = self.0.socket.path.display();
                let mut standing = self.0.standing.lock();
                standing.has_answered |= outcome.is_ok();
                standing.error =
                    outcome.as_ref().err().map(|error| format!("{path}: {}", error.root_cause()));
            }
            if outcome.is_err() {
                self.0
                    .containers
                    .lock()
                    .values_mut()
                    .for_each(|container| Arc::make_mut(container).mark_stale());
            }
            outage.note(&outcome, &self.0.socket, &self.0.health, "new containers have no names");
            tried.take();
            sleep(LEAST_GAP).await;
            drop(timeout(LIST_EVERY, self.0.wanted.notified()).await);
        }
    }

    /// `earlier` is how many listings there have been.
    async fn list(&self, earlier: u64) -> Result<()> {
        let (started, channel) = (Instant::now(), Channel::open(&self.0.socket.path).await?);
        let runtime =
            channel.call::<Version>(&format!("{SERVICE}/Version"), ()).await?.runtime_name;
        // In this order, so that no container's sandbox is missing.
        let listed =
            channel.call::<Containers>(&format!("{SERVICE}/ListContainers"), ()).await?.items;
        let sandboxes =
            channel.call::<Sandboxes>(&format!("{SERVICE}/ListPodSandbox"), ()).await?.items;
        let sandboxes: HashMap<&str, &Sandbox> =
            sandboxes.iter().map(|sandbox| (sandbox.id.as_str(), sandbox)).collect();
        let (is_first, is_thorough) = (earlier == 0, earlier.is_multiple_of(LISTINGS_TO_A_REVIEW));

        let states: HashMap<&str, _> = listed
            .iter()
            .map(|one| (one.id.as_str(), STATES.get(one.state as usize).copied()))
            .collect();
        self.0.containers.lock().retain(|id, _| {
            states.contains_key(id.as_str()) || sandboxes.contains_key(id.as_str())
        });
        for (id, sandbox) in &sandboxes {
            let state = if sandbox.state == 0 { "running" } else { "exited" };
            if self.container(id).is_some_and(|known| known.state.as_deref() == Some(state)) {
                continue;
            }
            let request = StatusRequest { container_id: id.to_string(), verbose: true };
            let method = format!("{SERVICE}/PodSandboxStatus");
            let reply = channel.call::<SandboxStatusReply>(&method, request).await;
            let info = info_in(&reply.unwrap_or_default().info);
            self.keep(id, describe_sandbox(sandbox, state, &info, &runtime));
        }
        let outdated = listed.iter().filter(|one| {
            let state = states[one.id.as_str()];
            (is_thorough && state == Some("running"))
                || self.container(&one.id).is_none_or(|known| known.state.as_deref() != state)
        });
        let outdated: Vec<&Listed> = outdated.collect();
        let (channel, sandboxes, runtime) = (&channel, &sandboxes, &runtime);
        let inspect = move |one: &Listed| {
            let (id, sandbox) =
                (one.id.clone(), sandboxes.get(one.pod_sandbox_id.as_str()).copied());
            async move {
                let request = StatusRequest { container_id: id.clone(), verbose: true };
                match channel
                    .call::<StatusReply>(&format!("{SERVICE}/ContainerStatus"), request)
                    .await
                {
                    Ok(reply) => {
                        let container = describe(&reply, sandbox, runtime);
                        let was_counted = is_first
                            || self.container(&id).is_some_and(|known| known.was_oom_killed);
                        if container.was_oom_killed && !was_counted {
                            self.0.ooms.add(&id, Witness::Runtime, 1, &container.attributes);
                        }
                        self.keep(&id, container);
                    }
                    // It has been removed since it was listed.
                    Err(error) if error.to_string().starts_with("gRPC status 5:") => {}
                    Err(error) => self
                        .0
                        .health
                        .error(format_args!("no status of container {id}: {}", error.root_cause())),
                }
            }
        };
        let calls: Vec<_> = outdated.into_iter().map(inspect).collect();
        stream::iter(calls).buffer_unordered(CALLS_AT_ONCE).count().await;
        self.0.health.record_read(started.elapsed(), self.0.containers.lock().len());
        Ok(())
    }

    fn keep(&self, id: &str, container: Container) {
        let containers = &mut *self.0.containers.lock();
        if containers.get(id).is_none_or(|known| **known != container) {
            containers.insert(id.to_owned(), Arc::new(container));
        }
    }
}

/// The labels and the name that the kubelet gives a Docker container.
fn as_kubelet_would(
    name: &str,
    attempt: u32,
    own: &BTreeMap<String, String>,
    sandbox: Option<&Sandbox>,
) -> (Value, String) {
    let pod = sandbox.map(|sandbox| sandbox.metadata.clone()).unwrap_or_default();
    let mut labels = json!(own);
    for (key, value) in
        [("pod.name", &pod.name), ("pod.namespace", &pod.namespace), ("pod.uid", &pod.uid)]
    {
        if !value.is_empty() {
            labels[format!("io.kubernetes.{key}")] = json!(value);
        }
    }
    (labels, format!("k8s_{name}_{}_{}_{}_{attempt}", pod.name, pod.namespace, pod.uid))
}

fn time(nanos: i64) -> Option<String> {
    Some(jiff::Timestamp::from_nanosecond(nanos.into()).ok()?.to_string())
}

/// Its form is the runtime's own. containerd and CRI-O both have what is read of it.
fn info_in(map: &BTreeMap<String, String>) -> Value {
    map.get("info").and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

fn placement_in(info: &Value) -> Option<Placement> {
    let path = info["runtimeSpec"]["linux"]["cgroupsPath"].as_str()?;
    (!path.is_empty()).then(|| Placement::Own(path.to_owned()))
}

fn describe_sandbox(sandbox: &Sandbox, state: &str, info: &Value, runtime: &str) -> Container {
    let (mut labels, name) =
        as_kubelet_would("POD", sandbox.metadata.attempt, &sandbox.labels, Some(sandbox));
    labels["io.cri-containerd.kind"] = "sandbox".into();
    let reply = json!({
        "Name": name,
        "Created": time(sandbox.created_at),
        "State": {"Status": state, "Pid": (state == "running").then(|| &info["pid"])},
        "Config": {"Image": info["image"], "Labels": labels},
    });
    Container { placement: placement_in(info), ..Container::from_inspect(&reply, runtime) }
}

/// In the shape of Docker's reply, so that there is one list of attributes.
fn describe(
    StatusReply { status, info }: &StatusReply,
    sandbox: Option<&Sandbox>,
    runtime: &str,
) -> Container {
    let (mut labels, name) =
        as_kubelet_would(&status.metadata.name, status.metadata.attempt, &status.labels, sandbox);
    labels["io.kubernetes.container.name"] = json!(status.metadata.name);
    // One that is killed before any collection has no cgroup through which to inherit them.
    for (key, value) in sandbox.into_iter().flat_map(|sandbox| &sandbox.labels) {
        if labels[key].is_null() && is_inherited(&format!("label.{key}")) {
            labels[key] = json!(value);
        }
    }
    let info = info_in(info);
    let (process, resources) =
        (&info["runtimeSpec"]["process"], &info["runtimeSpec"]["linux"]["resources"]);
    let mounts = status
        .mounts
        .iter()
        .map(|mount| json!({"Destination": mount.container_path, "Source": mount.host_path}));
    let reply = json!({
        "Name": name,
        "Created": time(status.created_at),
        "RestartCount": status.metadata.attempt,
        "Path": process["args"][0],
        "Args": process["args"].as_array().and_then(|words| words.get(1..)),
        "Mounts": mounts.collect::<Vec<_>>(),
        "State": {
            "Status": STATES.get(status.state as usize),
            "StartedAt": time(status.started_at),
            "Pid": info["pid"],
            "OOMKilled": status.reason == "OOMKilled",
        },
        "Config": {"Image": status.image.image, "Labels": labels, "Env": process["env"]},
        "HostConfig": {"CpuShares": resources["cpu"]["shares"], "Memory": resources["memory"]["limit"], "NetworkMode": "container:POD"},
    });
    Container { placement: placement_in(&info), ..Container::from_inspect(&reply, runtime) }
}
