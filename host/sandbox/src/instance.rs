//! One running plugin. After any failure but [`Reason::Error`] its store is poisoned: drop it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use wasmtime::{Store, UpdateDeadline};
use wasmtime_wasi::{WasiCtxView, WasiView};

use super::bindings::Plugin;
use super::bindings::exports::gaugelet::plugin::guest::{Collection, Response};
use super::budget::{Account, Charge};
use super::limits::MemoryLimiter;
use super::log::Log;
use super::readings::Readings;
use super::recorder::{Recorder, Rules};
use super::saving::Saving;
use super::wasi::Wasi;
use super::{Blueprint, Denials, Eviction, Failure, Reason};
use gaugelet_model::metrics::{Dropped, Family, MetricSet, Owners};
use gaugelet_model::snapshot::{Demand, Ended, Snapshot, TableName, WorkloadId};
use gaugelet_util::panics;

/// What a plugin passes in one call is copied before it can be charged, so it is held to this part of the budget.
const CALLS_IN_BUDGET: usize = 8;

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
    memory: MemoryLimiter,
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        self.wasi.view()
    }
}

pub struct Instance {
    store: Store<State>,
    plugin: Plugin,
    blueprint: Arc<Blueprint>,
    /// For the cells that it subscribes to.
    readings: Charge,
    /// Last, so that the account closes only when the store's memory is free.
    account: Arc<Account>,
}

impl Instance {
    /// Instantiates and configures the plugin, and claims its metrics and routes.
    pub async fn start(
        blueprint: &Arc<Blueprint>,
        owners: &Owners,
        denials: &Denials,
    ) -> Result<Instance, Failure> {
        let account = blueprint.shared.budget.open_account(blueprint.is_bundled);
        let mut store = new_store(blueprint, denials, &account);
        let time = blueprint.terms.limits.time;
        let (plugin, accepted) = call(&mut store, blueprint, &account, time, async |store| {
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
        owners.claim(&blueprint.name, names)?;
        if let Some(refusal) = store.data().recorder.refusals.first() {
            tracing::warn!("{}: it goes on without a family: {refusal}", blueprint.tag());
        }
        let readings = account.new_charge();
        Ok(Instance { store, plugin, blueprint: blueprint.clone(), readings, account })
    }

    /// The instance must be dropped as soon as this says so, even between calls.
    pub fn eviction(&self) -> Eviction {
        self.account.eviction.clone()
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
        let limits = &self.blueprint.terms.limits;
        let cell_bytes = self.store.data().readings.cell_bytes();
        if cell_bytes > limits.memory {
            let limit = limits.memory;
            return Err(Reason::Memory
                .because(format!("its readings are over its memory limit of {limit} bytes")));
        }
        self.readings.set(cell_bytes)?;
        if self.blueprint.is_replayed {
            self.blueprint.log_rate.refill();
        }
        self.store.data_mut().recorder.begin(Duration::from_nanos(collection.monotonic_nanos));
        let guest = self.plugin.gaugelet_plugin_guest();
        let outcome =
            call(&mut self.store, &self.blueprint, &self.account, limits.time, async |store| {
                guest.call_collect(store, collection).await
            })
            .await?;
        self.store.data_mut().readings.end();
        let recorded = self.store.data_mut().recorder.end()?;
        outcome.map(|()| recorded).map_err(|message| Reason::Error.because(message))
    }

    pub async fn respond(&mut self, path: &str, query: &str) -> Result<Reply, Failure> {
        let guest = self.plugin.gaugelet_plugin_guest();
        let limits = &self.blueprint.terms.limits;
        let reply = call(
            &mut self.store,
            &self.blueprint,
            &self.account,
            limits.route_time,
            async |store| guest.call_respond(store, path, query).await,
        )
        .await?;
        let is_header_text = |text: &str| {
            text.len() <= 256 && text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        };
        if reply.body.len() > limits.output {
            Err(limits.over_output())
        } else if !(200..=599).contains(&reply.status) || !is_header_text(&reply.content_type) {
            Err(Reason::Contract.because("its answer has an invalid status or content type"))
        } else {
            Ok(reply)
        }
    }
}

fn new_store(
    blueprint: &Arc<Blueprint>,
    denials: &Denials,
    account: &Arc<Account>,
) -> Store<State> {
    let limits = &blueprint.terms.limits;
    let log = Log::new(blueprint.tag(), limits.log, blueprint.log_rate.clone());
    let rules = Rules {
        plugin: blueprint.name.clone(),
        is_bundled: blueprint.is_bundled,
        limits: limits.clone(),
        grants: blueprint.terms.grants.clone(),
        prefix: blueprint.terms.metric_prefix.clone(),
    };
    let state = State {
        readings: Readings::new(blueprint.clone(), denials.clone()),
        recorder: Recorder::new(rules, account),
        saving: Saving::new(blueprint.shelf.get(), limits.state, account.new_charge()),
        memory: MemoryLimiter::new(limits.memory, account.new_charge()),
        wasi: Wasi::new(&log, denials.clone(), blueprint.is_replayed),
        log,
    };
    let mut store = Store::new(blueprint.compiled.0.engine(), state);
    store.limiter(|state| &mut state.memory);
    store
}

/// The most that the plugin may pass in one call. A list may name the same bytes again and again, and each would be copied.
fn max_passed_bytes(blueprint: &Blueprint) -> usize {
    let limit = blueprint.terms.limits.memory;
    if blueprint.is_bundled {
        return limit;
    }
    limit.min(blueprint.shared.budget.size() / CALLS_IN_BUDGET)
}

/// Runs guest code for at most `limit`, or until it is evicted, whether it computes or waits in a WASI call.
async fn call<T>(
    store: &mut Store<State>,
    blueprint: &Blueprint,
    account: &Account,
    limit: Duration,
    guest: impl AsyncFnOnce(&mut Store<State>) -> wasmtime::Result<T>,
) -> Result<T, Failure> {
    account.enforce()?;
    store.set_hostcall_fuel(max_passed_bytes(blueprint));
    let deadline = Instant::now() + limit;
    let over_time = move || Reason::Time.because(format!("over its time limit of {limit:?}"));
    // The epoch is shared by all plugins, so a tick only makes each look at its own deadline.
    store.set_epoch_deadline(1);
    let eviction = account.eviction.clone();
    store.epoch_deadline_callback(move |_| match eviction.cause() {
        Some(cause) => Err(cause.into()),
        None if Instant::now() >= deadline => Err(over_time().into()),
        None => Ok(UpdateDeadline::Continue(1)),
    });
    // Nothing ticks until a deadline passes, so an idle daemon never wakes. Then it goes on ticking,
    // because a first tick can be lost in a race with the callback.
    let engine = store.engine().clone();
    let eviction = account.eviction.clone();
    let alarm = tokio::spawn(async move {
        drop(tokio::time::timeout_at(deadline.into(), eviction.wait()).await);
        loop {
            engine.increment_epoch();
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    });
    let contained = async { panics::contain(guest(store)).await? };
    let outcome = tokio::select! {
        biased;
        outcome = tokio::time::timeout_at(deadline.into(), contained) => outcome,
        cause = account.eviction.clone().wait() => Ok(Err(cause.into())),
    };
    alarm.abort();
    let last_error = store.data().log.end_call();
    outcome.map_err(|_| over_time())?.map_err(|error| match (Failure::from(error), last_error) {
        (Failure { reason: Reason::Trap, .. }, Some(panic)) if panic.starts_with("panicked") => {
            Reason::Trap.because(panic)
        }
        (failure, _) => failure,
    })
}
