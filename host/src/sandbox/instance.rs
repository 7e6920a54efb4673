//! One running plugin. After any failure but [`Reason::Error`] its store is poisoned: drop it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use wasmtime::{Store, UpdateDeadline};
use wasmtime_wasi::{WasiCtxView, WasiView};

use super::bindings::Plugin;
use super::bindings::exports::gaugelet::plugin::guest::{Collection, Response};
use super::limits::MemoryBudget;
use super::log::Log;
use super::readings::Readings;
use super::recorder::Recorder;
use super::saving::Saving;
use super::wasi::Wasi;
use super::{Blueprint, Denials, Failure, Limits, Reason};
use crate::metrics::{Dropped, Family, MetricSet, Owners};
use crate::snapshot::{Demand, Ended, Snapshot, TableName, WorkloadId};

pub type Reply = Response;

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
    pub saving: Saving,
    pub wasi: Wasi,
    memory: MemoryBudget,
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        self.wasi.view()
    }
}

pub struct Instance {
    store: Store<State>,
    plugin: Plugin,
    limits: Limits,
}

impl Instance {
    /// Instantiates and configures the plugin, and claims its metrics and routes.
    pub async fn start(
        blueprint: &Arc<Blueprint>,
        owners: &Owners,
        denials: &Denials,
    ) -> Result<Instance, Failure> {
        let limits = blueprint.terms.limits.clone();
        let mut store = new_store(blueprint, denials);
        let (plugin, accepted) = call(&mut store, limits.time, async |store| {
            let plugin = blueprint.compiled.0.instantiate_async(&mut *store).await?;
            let accepted = plugin
                .gaugelet_plugin_guest()
                .call_configure(store, &blueprint.terms.settings)
                .await?;
            Ok((plugin, accepted))
        })
        .await?;
        accepted.map_err(|message| Reason::Error.because(message))?;

        let mut names = blueprint.routes.clone();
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

    pub fn families(&self) -> &[Arc<Family>] {
        self.store.data().recorder.families()
    }

    pub fn refused_declarations(&self) -> &[String] {
        &self.store.data().recorder.refusals
    }

    /// What it has saved since this was last called.
    pub fn take_saved(&mut self) -> Option<Arc<[u8]>> {
        self.store.data_mut().saving.take()
    }

    /// The state that it was started with.
    pub fn inherited(&self) -> Option<&Arc<[u8]>> {
        self.store.data().saving.inherited.as_ref()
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
        self.store.data().wasi.set_clocks(&snapshot);
        self.store.data_mut().readings.begin(snapshot, ended);
        if self.store.data().readings.cell_bytes() > self.limits.memory {
            let limit = self.limits.memory;
            return Err(Reason::Memory
                .because(format!("its readings are over its memory limit of {limit} bytes")));
        }
        self.store.data_mut().recorder.begin(Duration::from_nanos(collection.monotonic_nanos));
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

fn new_store(blueprint: &Arc<Blueprint>, denials: &Denials) -> Store<State> {
    let limits = &blueprint.terms.limits;
    let log = Log::new(blueprint.tag(), limits.log);
    let state = State {
        readings: Readings::new(blueprint.clone(), denials.clone()),
        recorder: Recorder::new(limits.clone(), blueprint.terms.metric_prefix.clone()),
        saving: Saving::new(blueprint.shelf.get(), limits.state),
        memory: MemoryBudget::new(limits.memory),
        wasi: Wasi::new(&log, denials.clone(), blueprint.is_replayed),
        log,
    };
    let mut store = Store::new(blueprint.compiled.0.engine(), state);
    store.limiter(|state| &mut state.memory);
    // A list may name the same bytes again and again, and each would be copied.
    store.set_hostcall_fuel(limits.memory);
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
    let last_error = store.data().log.end_call();
    outcome.map_err(|_| over_time())?.map_err(|error| match (Failure::from(error), last_error) {
        (Failure { reason: Reason::Trap, .. }, Some(panic)) if panic.starts_with("panicked") => {
            Reason::Trap.because(panic)
        }
        (failure, _) => failure,
    })
}
