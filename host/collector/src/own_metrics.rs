//! The `gaugelet_*` families: how each source and plugin is doing.

use std::sync::Arc;

use gaugelet_model::health::SourceReport;
use gaugelet_model::metrics::Kind::{self, Counter, Gauge};
use gaugelet_model::metrics::Samples;
use gaugelet_model::report::own_family;
use gaugelet_model::snapshot::FeedStatus;
use gaugelet_sandbox::{FailureKind, MemoryBudget};
use gaugelet_util::stages;
use parking_lot::Mutex;

use crate::plugin::Plugin;
use crate::reader::Progress;
use crate::registry::Registry;
use crate::scheduler::{Results, Scheduler};

/// Makes families that have the label `plugin`.
struct PerPlugin<'a>(&'a [(Arc<Plugin>, Results)]);

impl PerPlugin<'_> {
    /// One series for each plugin that has a value.
    fn family(
        &self,
        name: &str,
        kind: Kind,
        help: &str,
        value: fn(&Plugin, &Results) -> Option<f64>,
    ) -> Samples {
        let series = self.0.iter().filter_map(|(plugin, results)| {
            Some((vec![("plugin", plugin.name())], value(plugin, results)?))
        });
        own_family(name, kind, help, series)
    }

    /// One counter for each plugin and each value of a second `label`.
    fn counters(
        &self,
        name: &str,
        help: &str,
        label: &'static str,
        counts: fn(&Plugin, &Results) -> Vec<(&'static str, u64)>,
    ) -> Samples {
        let mut series = Vec::new();
        for (plugin, results) in self.0 {
            for (value, count) in counts(plugin, results) {
                series.push((vec![("plugin", plugin.name()), (label, value)], count as f64));
            }
        }
        own_family(name, Counter, help, series)
    }
}

pub fn of_plugins(plugins: &[(Arc<Plugin>, Results)]) -> Vec<Samples> {
    let each = PerPlugin(plugins);
    vec![
        info(plugins),
        each.family(
            "plugin_up",
            Gauge,
            "Whether the plugin's last collection is published.",
            |_, results| results.is_up().map(f64::from),
        ),
        each.family(
            "plugin_duration_seconds",
            Gauge,
            "Wall time of the plugin's last collection.",
            |_, results| Some(results.duration?.as_secs_f64()),
        ),
        each.family("plugin_series", Gauge, "Series that the plugin publishes.", |_, results| {
            Some(results.set.as_ref().map_or(0, |set| set.series_count()) as f64)
        }),
        each.family(
            "plugin_memory_bytes",
            Gauge,
            "Size of the plugin's Wasm memory.",
            |_, results| Some(results.memory_bytes()? as f64),
        ),
        each.family(
            "plugin_restarts_total",
            Counter,
            "Times that the plugin was started again after a failure.",
            |_, results| Some(results.restarts as f64),
        ),
        each.counters("plugin_errors_total", "Calls that the plugin lost.", "reason", |_, results| {
            FailureKind::ALL.map(|kind| (kind.label(), results.error_count(kind))).into()
        }),
        each.counters(
            "plugin_dropped_series_total",
            "Series that the host left out of the plugin's collections.",
            "reason",
            |_, Results { dropped, .. }| {
                vec![("invalid", dropped.invalid), ("duplicate", dropped.duplicate)]
            },
        ),
        each.counters(
            "plugin_dropped_endings_total",
            "Ended workloads that the plugin will never be given.",
            "reason",
            |_, Results { dropped_endings: dropped, .. }| {
                vec![("overflow", dropped.overflow), ("failing", dropped.failing)]
            },
        ),
        each.family(
            "plugin_dropped_log_lines_total",
            Counter,
            "Lines that the plugin logged beyond its rate.",
            |plugin, _| Some(plugin.prepared().log_rate.dropped_lines() as f64),
        ),
        each.counters(
            "plugin_denied_total",
            "The plugin's attempts to get a file, a socket, or a secret that its manifest does not ask for.",
            "kind",
            |plugin, _| plugin.denials.counts().collect(),
        ),
        each.family(
            "plugin_state_stored",
            Gauge,
            "Whether the state that the plugin last saved is in its file.",
            |plugin, _| plugin.prepared().state_store.is_stored().map(f64::from),
        ),
    ]
}

fn info(plugins: &[(Arc<Plugin>, Results)]) -> Samples {
    let running: Vec<_> = plugins.iter().map(|(plugin, _)| plugin.prepared()).collect();
    let series = running.iter().map(|plugin| {
        let labels = vec![
            ("plugin", plugin.name.as_str()),
            ("version", &plugin.manifest.version),
            ("sha256", &plugin.sha256),
            ("origin", &plugin.origin),
        ];
        (labels, 1.0)
    });
    let help = "Always 1, with the running version, its hash and where it came from as labels.";
    own_family("plugin_info", Gauge, help, series)
}

pub fn of_sources(feed: &dyn FeedStatus) -> Vec<Samples> {
    let sources = feed.sources();
    let family = |name, kind, help, value: fn(&SourceReport) -> f64| {
        let series = sources.iter().map(|source| (vec![("source", source.name)], value(source)));
        own_family(name, kind, help, series)
    };
    vec![
        family("source_up", Gauge, "Whether the source can be read.", |source| source.up.into()),
        family(
            "source_duration_seconds",
            Gauge,
            "Wall time of the source's last read.",
            |source| source.duration_seconds,
        ),
        family(
            "source_rows",
            Gauge,
            "Rows in the source's last read. For Docker, containers known.",
            |source| source.rows as f64,
        ),
        family(
            "source_errors_total",
            Counter,
            "Unreadable or malformed files, and failed calls.",
            |source| source.errors as f64,
        ),
        family(
            "source_cut_total",
            Counter,
            "Values that were shortened or left out, because they were over a bound.",
            |source| source.cut as f64,
        ),
    ]
}

/// A replay has no `feed`, and no timings.
pub fn of_reads(progress: &Mutex<Progress>, feed: Option<&dyn FeedStatus>) -> Vec<Samples> {
    let left_out = feed.map(FeedStatus::left_out).unwrap_or_default();
    let endings = feed.map(FeedStatus::endings).unwrap_or_default();
    let stage_times = if feed.is_some() { stages::totals().collect() } else { Vec::new() };
    let progress = progress.lock();
    vec![
        gauge("workloads", "Live workloads at the last collection.", progress.workloads.len()),
        own_family(
            "workloads_left_out",
            Gauge,
            "Cgroups that the filter or the cap kept out of the last collection.",
            left_out.into_iter().map(|(reason, count)| (vec![("reason", reason)], count as f64)),
        ),
        own_family(
            "endings_total",
            Counter,
            "Workloads that ended, by whether their readings were final or a bound lost them.",
            endings.into_iter().map(|(outcome, count)| (vec![("outcome", outcome)], count as f64)),
        ),
        own_family(
            "collections_total",
            Counter,
            "Times that the machine was read.",
            [(vec![], progress.collections as f64)],
        ),
        own_family(
            "stage_seconds_total",
            Counter,
            "Wall time of the host's own work, by stage.",
            stage_times.iter().map(|(stage, time)| (vec![("stage", *stage)], time.as_secs_f64())),
        ),
    ]
}

pub fn of_loading(registry: &Registry) -> Vec<Samples> {
    vec![
        own_family(
            "build_info",
            Gauge,
            "Always 1, with the version as a label.",
            [(vec![("version", env!("CARGO_PKG_VERSION"))], 1.0)],
        ),
        own_family(
            "plugin_refused",
            Gauge,
            "1 for a plugin, or a replacement, that could not be loaded.",
            registry.refusals().keys().map(|name| (vec![("plugin", name.as_str())], 1.0)),
        ),
        gauge(
            "reload_failed",
            "Whether the last reload was refused as a whole.",
            registry.reload_error().is_some().into(),
        ),
        own_family(
            "replay_info",
            Gauge,
            "1 if the readings come from a recording, and not from this machine.",
            registry.settings.replay.as_deref().map(|label| (vec![("recording", label)], 1.0)),
        ),
    ]
}

pub fn of_subscribers(registry: &Registry) -> Samples {
    let dropped = registry.driver.inspect(Scheduler::dropped_by_subscribers);
    own_family(
        "history_dropped_endings_total",
        Counter,
        "Ended workloads that the history lacks, because too many were waiting for it.",
        dropped.map(|count| (vec![], count as f64)),
    )
}

pub fn of_budget(budget: &MemoryBudget) -> Vec<Samples> {
    vec![
        gauge("memory_budget_bytes", "Memory that all plugins may hold together.", budget.size()),
        gauge(
            "memory_budget_used_bytes",
            "The plugins' Wasm memory, and what the host holds for them.",
            budget.used(),
        ),
    ]
}

/// A gauge with one series and no labels.
fn gauge(name: &str, help: &str, value: usize) -> Samples {
    own_family(name, Gauge, help, [(vec![], value as f64)])
}
