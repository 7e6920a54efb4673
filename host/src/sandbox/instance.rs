//! One running plugin. After any failure but [`Reason::Error`] its store is poisoned: drop it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use wasmtime::component::ResourceTable;
use wasmtime::{Store, UpdateDeadline};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use super::bindings::Plugin;
use super::bindings::exports::gaugelet::plugin::guest::{Collection, Response};
use super::limits::MemoryBudget;
use super::log::Log;
use super::manifest::Manifest;
use super::readings::Readings;
use super::recorder::Recorder;
use super::{Compiled, Failure, Grants, Limits, Reason};
use crate::metrics::{Dropped, MetricSet, Owners};
use crate::snapshot::{Demand, Ended, Snapshot, TableName, WorkloadId};

const MOST_WASI_HANDLES: usize = 1024;
const LARGEST_RANDOM_REQUEST: u64 = 64 << 10;

pub type Reply = Response;

/// All that is needed to start a plugin, and to start it again.
pub struct Blueprint {
    pub name: String,
    /// Its file, or `bundled`.
    pub origin: String,
    pub manifest: Manifest,
    pub compiled: Compiled,
    /// JSON.
    pub settings: String,
    pub grants: Grants,
    pub limits: Limits,
}

impl Blueprint {
    /// Begins every message from or about the plugin.
    pub fn tag(&self) -> String {
        format!("plugin {} {}", self.name, self.manifest.version)
    }
}

/// Why a collection happens.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reasons {
    pub request: bool,
    pub timer: bool,
    pub sample: bool,
}

impl Reasons {
    pub fn and(self, other: Reasons) -> Reasons {
        Reasons {
            request: self.request | other.request,
            timer: self.timer | other.timer,
            sample: self.sample | other.sample,
        }
    }

    pub fn without(self, other: Reasons) -> Reasons {
        Reasons {
            request: self.request & !other.request,
            timer: self.timer & !other.timer,
            sample: self.sample & !other.sample,
        }
    }
}

pub(super) struct State {
    pub readings: Readings,
    pub recorder: Recorder,
    pub log: Log,
    memory: MemoryBudget,
    wasi: WasiCtx,
    handles: ResourceTable,
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.handles }
    }
}

pub struct Instance {
    store: Store<State>,
    plugin: Plugin,
    limits: Limits,
}

impl Instance {
    /// Instantiates and configures the plugin, and claims its metrics and routes.
    pub async fn start(blueprint: &Blueprint, owners: &Owners) -> Result<Instance, Failure> {
        let limits = blueprint.limits.clone();
        let mut store = new_store(blueprint);
        let (plugin, accepted) = call(&mut store, limits.time, async |store| {
            let plugin = blueprint.compiled.0.instantiate_async(&mut *store).await?;
            let accepted =
                plugin.gaugelet_plugin_guest().call_configure(store, &blueprint.settings).await?;
            Ok((plugin, accepted))
        })
        .await?;
        accepted.map_err(|message| Reason::Error.because(message))?;

        let mut names = blueprint.manifest.routes.clone();
        names.extend(store.data_mut().recorder.end_configuring());
        names.sort_unstable();
        owners.claim(&blueprint.name, names).map_err(|message| Reason::Clash.because(message))?;
        Ok(Instance { store, plugin, limits })
    }

    pub fn demand(&self) -> Arc<Demand> {
        self.store.data().readings.demand()
    }

    pub fn take_requests(&mut self) -> Vec<(TableName, WorkloadId)> {
        self.store.data_mut().readings.take_requests()
    }

    pub fn memory_bytes(&self) -> usize {
        self.store.data().memory.used
    }

    pub async fn collect(
        &mut self,
        snapshot: Arc<Snapshot>,
        ended: Vec<Arc<Ended>>,
        reasons: Reasons,
    ) -> Result<(MetricSet, Dropped), Failure> {
        let collection = Collection {
            reasons: u32::from(reasons.request)
                | u32::from(reasons.timer) << 1
                | u32::from(reasons.sample) << 2,
            unix_nanos: snapshot.unix_nanos,
            monotonic_nanos: snapshot.monotonic_nanos,
        };
        self.store.data_mut().readings.begin(snapshot, ended);
        if self.store.data().readings.cell_bytes() > self.limits.memory {
            let limit = self.limits.memory;
            return Err(Reason::Memory
                .because(format!("its readings are over its memory limit of {limit} bytes")));
        }
        self.store.data_mut().recorder.begin();
        let guest = self.plugin.gaugelet_plugin_guest();
        let outcome = call(&mut self.store, self.limits.time, async |store| {
            guest.call_collect(store, collection).await
        })
        .await?;
        self.store.data_mut().readings.end();
        let recorded = self.store.data_mut().recorder.end();
        outcome.map(|()| recorded).map_err(|message| Reason::Error.because(message))
    }

    pub async fn respond(&mut self, path: &str, query: &str) -> Result<Reply, Failure> {
        let guest = self.plugin.gaugelet_plugin_guest();
        let reply = call(&mut self.store, self.limits.route_time, async |store| {
            guest.call_respond(store, path, query).await
        })
        .await?;
        let is_header_text = |text: &str| {
            text.len() <= 256 && text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        };
        if reply.body.len() > self.limits.output {
            Err(self.limits.over_output())
        } else if !(200..=599).contains(&reply.status) || !is_header_text(&reply.content_type) {
            Err(Reason::Contract.because("its answer has an invalid status or content type"))
        } else {
            Ok(reply)
        }
    }
}

fn new_store(blueprint: &Blueprint) -> Store<State> {
    let limits = &blueprint.limits;
    let log = Log::new(blueprint.tag(), limits.log);
    let wasi = WasiCtx::builder()
        .stdout(log.clone())
        .stderr(log.clone())
        .allow_tcp(false)
        .allow_udp(false)
        .allow_ip_name_lookup(false)
        .max_random_size(LARGEST_RANDOM_REQUEST)
        .build();
    let mut handles = ResourceTable::new();
    handles.set_max_capacity(MOST_WASI_HANDLES);
    let state = State {
        readings: Readings::new(blueprint.manifest.tables.clone(), blueprint.grants.clone()),
        recorder: Recorder::new(limits.clone()),
        log,
        memory: MemoryBudget::new(limits.memory),
        wasi,
        handles,
    };
    let mut store = Store::new(blueprint.compiled.0.engine(), state);
    store.limiter(|state| &mut state.memory);
    store
}

/// Runs guest code for at most `limit`, whether it computes or waits in a WASI call.
async fn call<T>(
    store: &mut Store<State>,
    limit: Duration,
    guest: impl AsyncFnOnce(&mut Store<State>) -> wasmtime::Result<T>,
) -> Result<T, Failure> {
    let deadline = Instant::now() + limit;
    let over_time = move || Reason::Time.because(format!("over its time limit of {limit:?}"));
    // The epoch is shared by all plugins, so a tick only makes each look at its own deadline.
    store.set_epoch_deadline(1);
    store.epoch_deadline_callback(move |_| match Instant::now() < deadline {
        true => Ok(UpdateDeadline::Continue(1)),
        false => Err(over_time().into()),
    });
    // Nothing ticks until a deadline passes, so an idle daemon never wakes. Then it goes on ticking,
    // because a first tick can be lost in a race with the callback.
    let engine = store.engine().clone();
    let alarm = tokio::spawn(async move {
        tokio::time::sleep_until(deadline.into()).await;
        loop {
            engine.increment_epoch();
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    });
    let outcome = tokio::time::timeout_at(deadline.into(), guest(store)).await;
    alarm.abort();
    store.data().log.end_call();
    Ok(outcome.map_err(|_| over_time())??)
}
