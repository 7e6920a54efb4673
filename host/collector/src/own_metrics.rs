//! The `gaugelet_*` families: how each source and plugin is doing.

use std::sync::Arc;

use super::reader::Progress;
use super::{Plugin, Registry, Status};
use gaugelet_model::metrics::Kind::{Counter, Gauge};
use gaugelet_model::metrics::{Family, HOST_PREFIX, Kind, LabelSet, Samples};
use gaugelet_sandbox::MemoryBudget;
use gaugelet_sources::{Selection, SourceReport};
use gaugelet_util::stages;

type Series<'a> = (Vec<(&'static str, &'a str)>, f64);

/// One of the host's own families.
pub fn family<'a>(
    name: &str,
    kind: Kind,
    help: &str,
    series: impl IntoIterator<Item = Series<'a>>,
) -> Samples {
    let mut samples = Samples::new(Arc::new(Family {
        name: format!("{HOST_PREFIX}{name}"),
        help: help.to_owned(),
        kind,
    }));
    for (labels, value) in series {
        let labels = LabelSet::new(&labels).expect("the host's own label names are valid");
        samples
            .push(&Arc::new(labels), &[value])
            .expect("the host's own counters never fall below zero");
    }
    samples
}

pub fn of_plugins(plugins: &[(&Plugin, Status)]) -> Vec<Samples> {
    let each = |value: fn(&Status) -> Option<f64>| {
        plugins.iter().filter_map(move |(plugin, status)| {
            Some((vec![("plugin", plugin.name())], value(status)?))
        })
    };
    let by_reason = |counts: fn(&Status) -> Vec<(&'static str, u64)>| {
        plugins.iter().flat_map(move |(plugin, status)| {
            counts(status).into_iter().map(|(reason, count)| {
                (vec![("plugin", plugin.name()), ("reason", reason)], count as f64)
            })
        })
    };
    vec![
        family(
            "plugin_up",
            Gauge,
            "Whether the plugin's last collection is published.",
            each(|status| status.is_up().map(f64::from)),
        ),
        family(
            "plugin_duration_seconds",
            Gauge,
            "Wall time of the plugin's last collection.",
            each(|status| Some(status.duration?.as_secs_f64())),
        ),
        family(
            "plugin_series",
            Gauge,
            "Series that the plugin publishes.",
            each(|status| Some(status.set.as_ref().map_or(0, |set| set.series_count()) as f64)),
        ),
        family(
            "plugin_memory_bytes",
            Gauge,
            "Size of the plugin's Wasm memory.",
            each(|status| Some(status.memory_bytes? as f64)),
        ),
        family(
            "plugin_restarts_total",
            Counter,
            "Times that the plugin was started again after a failure.",
            each(|status| Some(status.restarts as f64)),
        ),
        family(
            "plugin_errors_total",
            Counter,
            "Calls that the plugin lost.",
            by_reason(|status| {
                status.errors().map(|(reason, count)| (reason.label(), count)).collect()
            }),
        ),
        family(
            "plugin_dropped_series_total",
            Counter,
            "Series that the host left out of the plugin's collections.",
            by_reason(|status| {
                vec![("invalid", status.dropped.invalid), ("duplicate", status.dropped.duplicate)]
            }),
        ),
        family(
            "plugin_dropped_log_lines_total",
            Counter,
            "Lines that the plugin logged beyond its rate.",
            plugins.iter().map(|(plugin, _)| {
                let lines = plugin.prepared().log_rate.dropped_lines();
                (vec![("plugin", plugin.name())], lines as f64)
            }),
        ),
        family(
            "plugin_denied_total",
            Counter,
            "The plugin's attempts to get a file, a socket, or a secret that its manifest does not ask for.",
            plugins.iter().flat_map(|(plugin, _)| {
                plugin.denials.counts().map(|(kind, count)| {
                    (vec![("plugin", plugin.name()), ("kind", kind)], count as f64)
                })
            }),
        ),
        family(
            "plugin_state_stored",
            Gauge,
            "Whether the state that the plugin last saved is in its file.",
            plugins.iter().filter_map(|(plugin, _)| {
                Some((
                    vec![("plugin", plugin.name())],
                    plugin.prepared().state_store.is_stored()?.into(),
                ))
            }),
        ),
    ]
}

pub fn of_budget(budget: &MemoryBudget) -> Vec<Samples> {
    vec![
        family(
            "memory_budget_bytes",
            Gauge,
            "Memory that all plugins may hold together.",
            [(vec![], budget.size() as f64)],
        ),
        family(
            "memory_budget_used_bytes",
            Gauge,
            "The plugins' Wasm memory, and what the host holds for them.",
            [(vec![], budget.used() as f64)],
        ),
    ]
}

pub fn of_loading(registry: &Registry, replayed: Option<&str>) -> Vec<Samples> {
    let refused: Vec<String> = registry.refusals.lock().keys().cloned().collect();
    vec![
        family(
            "plugin_refused",
            Gauge,
            "1 for a plugin, or a replacement, that could not be loaded.",
            refused.iter().map(|name| (vec![("plugin", name.as_str())], 1.0)),
        ),
        family(
            "reload_failed",
            Gauge,
            "Whether the last reload was refused as a whole.",
            [(vec![], registry.reload_error.lock().is_some().into())],
        ),
        family(
            "replay_info",
            Gauge,
            "1 if the readings come from a recording, and not from this machine.",
            replayed.map(|label| (vec![("recording", label)], 1.0)),
        ),
    ]
}

pub fn of_host(
    sources: &[SourceReport],
    progress: &Progress,
    selection: Option<&Selection>,
) -> Vec<Samples> {
    let each = |value: fn(&SourceReport) -> f64| {
        sources.iter().map(move |source| (vec![("source", source.name)], value(source)))
    };
    vec![
        family(
            "source_up",
            Gauge,
            "Whether the source can be read.",
            each(|source| source.up.into()),
        ),
        family(
            "source_duration_seconds",
            Gauge,
            "Wall time of the source's last read.",
            each(|source| source.duration_seconds),
        ),
        family(
            "source_rows",
            Gauge,
            "Rows in the source's last read. For Docker, containers known.",
            each(|source| source.rows as f64),
        ),
        family(
            "source_errors_total",
            Counter,
            "Unreadable or malformed files, and failed calls.",
            each(|source| source.errors as f64),
        ),
        family(
            "source_cut_total",
            Counter,
            "Values that were shortened or left out, because they were over a bound.",
            each(|source| source.cut as f64),
        ),
        family(
            "workloads",
            Gauge,
            "Live workloads at the last collection.",
            [(vec![], progress.workloads.len() as f64)],
        ),
        family(
            "workloads_left_out",
            Gauge,
            "Cgroups that the filter or the cap kept out of the last collection.",
            selection
                .into_iter()
                .flat_map(Selection::left_out)
                .map(|(reason, count)| (vec![("reason", reason)], count as f64)),
        ),
        family(
            "collections_total",
            Counter,
            "Times that the machine was read.",
            [(vec![], progress.collections as f64)],
        ),
        family(
            "stage_seconds_total",
            Counter,
            "Wall time of the host's own work, by stage.",
            selection
                .into_iter()
                .flat_map(|_| stages::totals())
                .map(|(stage, time)| (vec![("stage", stage)], time.as_secs_f64())),
        ),
        family(
            "build_info",
            Gauge,
            "Always 1, with the version as a label.",
            [(vec![("version", env!("CARGO_PKG_VERSION"))], 1.0)],
        ),
    ]
}
