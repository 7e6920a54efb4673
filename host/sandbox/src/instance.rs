//! One running plugin. After any failure but [`FailureKind::Error`] its store is poisoned: drop it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use wasmtime::{Store, UpdateDeadline};
use wasmtime_wasi::{WasiCtxView, WasiView};

use super::bindings::Plugin;
use super::bindings::exports::gaugelet::plugin::guest::{Collection, Response};
use super::budget::{Account, Charge};
use super::limits::MemoryLimiter;
use super::log::Log;
use super::metrics_host::{MetricsHost, Rules};
use super::readings::Readings;
use super::saving::PendingState;
use super::wasi::Wasi;
use super::{Denials, Eviction, Failure, FailureKind, PreparedPlugin};
use gaugelet_model::metrics::{Dropped, Family, MetricSet, Owners};
use gaugelet_model::snapshot::{Demand, Ended, Snapshot, TableName, WorkloadId};
use gaugelet_util::panics;

/// What a plugin passes in one call is copied before it can be charged, so it is held to this part of the budget.
const CALLS_IN_BUDGET: usize = 8;

pub type Reply = Response;

/// Why a collection happens.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Triggers {
    pub request: bool,
    pub timer: bool,
    pub sample: bool,
}

impl Triggers {
    pub fn and(self, other: Triggers) -> Triggers {
        Triggers {
            request: self.request | other.request,
            timer: self.timer | other.timer,
            sample: self.sample | other.sample,
        }
    }

    pub fn without(self, other: Triggers) -> Triggers {
        Triggers {
            request: self.request & !other.request,
            timer: self.timer & !other.timer,
            sample: self.sample & !other.sample,
        }
    }
}

pub(super) struct State {
    pub readings: Readings,
    pub metrics_host: MetricsHost,
    pub log: Log,
    pub saving: PendingState,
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
    prepared: Arc<PreparedPlugin>,
    /// For the cells that it subscribes to.
    readings: Charge,
    /// Last, so that the account closes only when the store's memory is free.
    account: Arc<Account>,
}

impl Instance {
    /// Instantiates and configures the plugin, and claims its metrics and routes.
    pub async fn start(
        prepared: &Arc<PreparedPlugin>,
        owners: &Owners,
        denials: &Denials,
    ) -> Result<Instance, Failure> {
        let account = prepared.shared.budget.open_account(prepared.is_bundled);
        let mut store = new_store(prepared, denials, &account);
        let time = prepared.config.limits.time;
        let (plugin, accepted) = call(&mut store, prepared, &account, time, async |store| {
            let plugin = prepared.compiled.0.instantiate_async(&mut *store).await?;
            let accepted = plugin
                .gaugelet_plugin_guest()
                .call_configure(store, &prepared.config.settings)
                .await?;
            Ok((plugin, accepted))
        })
        .await?;
        accepted.map_err(|message| FailureKind::Error.because(message))?;

        let mut names = prepared.routes.clone();
        names.extend(store.data_mut().metrics_host.end_configuring());
        names.sort_unstable();
        owners.claim(&prepared.name, names)?;
        if let Some(refusal) = store.data().metrics_host.refusals.first() {
            tracing::warn!("{}: it goes on without a family: {refusal}", prepared.tag());
        }
        let readings = account.new_charge();
        Ok(Instance { store, plugin, prepared: prepared.clone(), readings, account })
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
        self.store.data().metrics_host.families()
    }

    pub fn refused_declarations(&self) -> &[String] {
        &self.store.data().metrics_host.refusals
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
        triggers: Triggers,
    ) -> Result<(MetricSet, Dropped), Failure> {
        let collection = Collection {
            reasons: u32::from(triggers.request)
                | u32::from(triggers.timer) << 1
                | u32::from(triggers.sample) << 2,
            unix_nanos: snapshot.unix_nanos,
            monotonic_nanos: snapshot.monotonic_nanos,
        };
        self.store.data().wasi.set_clocks(&snapshot);
        self.store.data_mut().readings.begin(snapshot, ended);
        let limits = &self.prepared.config.limits;
        let cell_bytes = self.store.data().readings.cell_bytes();
        if cell_bytes > limits.memory {
            let limit = limits.memory;
            return Err(FailureKind::Memory
                .because(format!("its readings are over its memory limit of {limit} bytes")));
        }
        self.readings.set(cell_bytes)?;
        if self.prepared.is_replayed {
            self.prepared.log_rate.refill();
        }
        self.store.data_mut().metrics_host.begin(Duration::from_nanos(collection.monotonic_nanos));
        let guest = self.plugin.gaugelet_plugin_guest();
        let outcome =
            call(&mut self.store, &self.prepared, &self.account, limits.time, async |store| {
                guest.call_collect(store, collection).await
            })
            .await?;
        self.store.data_mut().readings.end();
        let recorded = self.store.data_mut().metrics_host.end()?;
        outcome.map(|()| recorded).map_err(|message| FailureKind::Error.because(message))
    }

    pub async fn respond(&mut self, path: &str, query: &str) -> Result<Reply, Failure> {
        let guest = self.plugin.gaugelet_plugin_guest();
        let limits = &self.prepared.config.limits;
        let reply = call(
            &mut self.store,
            &self.prepared,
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
            Err(FailureKind::Contract.because("its answer has an invalid status or content type"))
        } else {
            Ok(reply)
        }
    }
}

fn new_store(
    prepared: &Arc<PreparedPlugin>,
    denials: &Denials,
    account: &Arc<Account>,
) -> Store<State> {
    let limits = &prepared.config.limits;
    let log = Log::new(prepared.tag(), limits.log, prepared.log_rate.clone());
    let rules = Rules {
        plugin: prepared.name.clone(),
        is_bundled: prepared.is_bundled,
        limits: limits.clone(),
        grants: prepared.config.grants.clone(),
        prefix: prepared.config.metric_prefix.clone(),
    };
    let state = State {
        readings: Readings::new(prepared.clone(), denials.clone()),
        metrics_host: MetricsHost::new(rules, account),
        saving: PendingState::new(prepared.state_store.get(), limits.state, account.new_charge()),
        memory: MemoryLimiter::new(limits.memory, account.new_charge()),
        wasi: Wasi::new(&log, denials.clone(), prepared.is_replayed),
        log,
    };
    let mut store = Store::new(prepared.compiled.0.engine(), state);
    store.limiter(|state| &mut state.memory);
    store
}

/// The most that the plugin may pass in one call. A list may name the same bytes again and again, and each would be copied.
fn max_passed_bytes(prepared: &PreparedPlugin) -> usize {
    let limit = prepared.config.limits.memory;
    if prepared.is_bundled {
        return limit;
    }
    limit.min(prepared.shared.budget.size() / CALLS_IN_BUDGET)
}

/// Runs guest code for at most `limit`, or until it is evicted, whether it computes or waits in a WASI call.
async fn call<T>(
    store: &mut Store<State>,
    prepared: &PreparedPlugin,
    account: &Account,
    limit: Duration,
    guest: impl AsyncFnOnce(&mut Store<State>) -> wasmtime::Result<T>,
) -> Result<T, Failure> {
    account.enforce()?;
    store.set_hostcall_fuel(max_passed_bytes(prepared));
    let deadline = Instant::now() + limit;
    let over_time = move || FailureKind::Time.because(format!("over its time limit of {limit:?}"));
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
        (Failure { reason: FailureKind::Trap, .. }, Some(panic))
            if panic.starts_with("panicked") =>
        {
            FailureKind::Trap.because(panic)
        }
        (failure, _) => failure,
    })
}
