//! One running plugin. After any failure but [`FailureKind::Error`] its store is poisoned, and it must be dropped.

use std::sync::Arc;
use std::time::Duration;

use gaugelet_model::metrics::{Dropped, Family, MetricSet, Owners};
use gaugelet_model::snapshot::{Demand, TableName, WorkloadId};
use wasmtime::Store;

use crate::bindings::Plugin;
use crate::bindings::exports::gaugelet::plugin::guest::{self, Response};
use crate::budget::{Account, Charge, Eviction};
use crate::call::call;
use crate::collection::{Collection, Cursor};
use crate::config::ReadPolicy;
use crate::denials::Denials;
use crate::failure::{Failure, FailureKind};
use crate::imports::Imports;
use crate::labelling_host::{LabellingHost, WorkloadLabels};
use crate::limits::MemoryLimiter;
use crate::log::Log;
use crate::metrics_host::{EmitPolicy, MetricsHost};
use crate::prepared::{PreparedPlugin, Purpose};
use crate::readings::Readings;
use crate::state_host::StateHost;
use crate::wasi::Wasi;

const MAX_CONTENT_TYPE_BYTES: usize = 256;
/// The bit of `collection.reasons` for `gaugelet plugin check`.
const FOR_CHECK: u32 = 32;

pub type Reply = Response;

pub struct Instance {
    store: Store<Imports>,
    plugin: Plugin,
    prepared: Arc<PreparedPlugin>,
    /// The routes, metric names, prefixes and labels that it claimed at its start.
    pub claims: Vec<String>,
    /// For the cells that the plugin subscribes to.
    readings_charge: Charge,
    /// This field is dropped last, so that the account closes only when the store's memory is free.
    account: Arc<Account>,
}

impl Instance {
    /// Instantiates and configures the plugin, and claims its metrics and routes.
    pub async fn start(
        prepared: &Arc<PreparedPlugin>,
        owners: &Owners,
        denials: &Denials,
    ) -> Result<Instance, Failure> {
        let account = prepared.shared.budget.open_account(prepared.is_trusted);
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
        names.extend(store.data_mut().metrics.end_configuring(owners));
        let labelling = &mut store.data_mut().labelling;
        labelling.end_call();
        // Labels that go nowhere take no name from another plugin.
        if !prepared.config.adds_labels_to.is_empty() {
            names.extend(labelling.labels.names.iter().map(|name| format!("{name}=")));
        }
        names.sort_unstable();
        owners.claim(&prepared.name, names.clone())?;
        if let Some(refusal) = store.data().metrics.refusals.first() {
            tracing::warn!("{}: it goes on without a family: {refusal}", prepared.tag());
        }
        if prepared.purpose != Purpose::Trial {
            warn_of_idle_keys(prepared, store.data());
        }
        let readings_charge = account.new_charge();
        Ok(Instance {
            store,
            plugin,
            prepared: prepared.clone(),
            claims: names,
            readings_charge,
            account,
        })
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
        self.store.data().metrics.families()
    }

    pub fn labels(&self) -> &WorkloadLabels {
        &self.store.data().labelling.labels
    }

    pub fn refused_declarations(&self) -> &[String] {
        &self.store.data().metrics.refusals
    }

    /// What the plugin has saved since this was last called.
    pub fn take_saved(&mut self) -> Option<Arc<[u8]>> {
        self.store.data_mut().state.unstored.take()
    }

    /// The state that the instance was started with.
    pub fn inherited(&self) -> Option<&Arc<[u8]>> {
        self.store.data().state.inherited.as_ref()
    }

    pub fn memory_bytes(&self) -> usize {
        self.store.data().memory.used
    }

    /// Shows the plugin what is new since `cursor`, and moves that as far as the call got.
    pub async fn collect(
        &mut self,
        collection: Collection,
        cursor: &mut Cursor,
    ) -> Result<(MetricSet, Dropped), Failure> {
        let for_check = if self.prepared.purpose == Purpose::Check { FOR_CHECK } else { 0 };
        let argument = guest::Collection {
            reasons: collection.triggers.bits() | for_check,
            unix_nanos: collection.snapshot.unix_nanos,
            monotonic_nanos: collection.snapshot.monotonic_nanos,
        };
        self.store.data().wasi.set_clocks(&collection.snapshot);
        let Imports { readings, labelling, .. } = self.store.data_mut();
        readings.begin(collection, cursor);
        labelling.begin(readings.workloads());
        let outcome = self.call_collect(argument).await;
        self.store.data_mut().labelling.end_call();
        let failure = outcome.as_ref().err().map(|failure| failure.reason);
        self.store.data_mut().readings.end(cursor, failure);
        outcome
    }

    async fn call_collect(
        &mut self,
        collection: guest::Collection,
    ) -> Result<(MetricSet, Dropped), Failure> {
        let limits = &self.prepared.config.limits;
        let cell_bytes = self.store.data().readings.cell_bytes();
        if cell_bytes > limits.memory {
            let limit = limits.memory;
            return Err(FailureKind::Memory
                .because(format!("its readings are over its memory limit of {limit} bytes")));
        }
        self.readings_charge.set(cell_bytes)?;
        if self.prepared.is_replayed {
            self.prepared.log_rate.refill();
        }
        self.store.data_mut().metrics.begin(Duration::from_nanos(collection.monotonic_nanos));
        let guest = self.plugin.gaugelet_plugin_guest();
        let outcome =
            call(&mut self.store, &self.prepared, &self.account, limits.time, async |store| {
                guest.call_collect(store, collection).await
            })
            .await?;
        let emitted = self.store.data_mut().metrics.end()?;
        outcome.map_err(|message| FailureKind::Error.because(message))?;
        Ok(emitted)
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
        if reply.body.len() > limits.output {
            Err(limits.over_output())
        } else if !is_valid(&reply) {
            Err(FailureKind::Contract.because("its answer has an invalid status or content type"))
        } else {
            Ok(reply)
        }
    }
}

/// Warns of the keys in the plugin's entry that do nothing, since those are likely to be mistyped.
fn warn_of_idle_keys(prepared: &PreparedPlugin, imports: &Imports) {
    for pattern in imports.metrics.unmatched_patterns() {
        tracing::warn!("{}: `{pattern}` in `metrics` matches none of its families", prepared.tag());
    }
    if !prepared.config.adds_labels_to.is_empty() && imports.labelling.labels.names.is_empty() {
        tracing::warn!("{}: it sets no labels, so `adds_labels_to` does nothing", prepared.tag());
    }
}

fn is_valid(reply: &Reply) -> bool {
    (200..=599).contains(&reply.status)
        && reply.content_type.len() <= MAX_CONTENT_TYPE_BYTES
        && reply.content_type.bytes().all(|byte| (b' '..=b'~').contains(&byte))
}

fn new_store(
    prepared: &PreparedPlugin,
    denials: &Denials,
    account: &Arc<Account>,
) -> Store<Imports> {
    let limits = &prepared.config.limits;
    let log = Log::new(prepared.tag(), limits.log, prepared.log_rate.clone());
    let read_policy = ReadPolicy {
        manifest: prepared.manifest.clone(),
        config: prepared.config.clone(),
        shared: prepared.shared.clone(),
        is_trusted: prepared.is_trusted,
    };
    let emit_policy = EmitPolicy {
        plugin: prepared.name.clone(),
        is_trusted: prepared.is_trusted,
        limits: limits.clone(),
        grants: prepared.config.grants.clone(),
        prefix: prepared.config.metric_prefix.clone(),
        filter: prepared.config.families.clone(),
    };
    let imports = Imports {
        readings: Readings::new(read_policy, denials.clone()),
        metrics: MetricsHost::new(emit_policy, account),
        labelling: LabellingHost::new(account.new_charge()),
        state: StateHost::new(prepared.state_store.get(), limits.state, account.new_charge()),
        memory: MemoryLimiter::new(limits.memory, account.new_charge()),
        wasi: Wasi::new(&log, denials.clone(), prepared.is_replayed),
        log,
    };
    let mut store = Store::new(prepared.compiled.0.engine(), imports);
    store.limiter(|imports| &mut imports.memory);
    store
}
