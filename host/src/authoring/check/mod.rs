//! Running a plugin on a recording, and noting all that its author should know.

mod nothing;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gaugelet_collector::{
    Collector, Declarations, LoadError, Plugin, ReaderQueue, Registry, Results, RouteError,
    Settings,
};
use gaugelet_manifest::shapes::FileText;
use gaugelet_manifest::version;
use gaugelet_model::metrics::{Family, Kind, Owners};
use gaugelet_model::report::{Reporter, Request};
use gaugelet_model::snapshot::{Catalogue, Cell, Demand, Snapshot, TableName};
use gaugelet_recording::{Player, WHOLE_TEXT, stored_table};
use gaugelet_sandbox::{Denials, Failure, Instance, PreparedPlugin};
use gaugelet_util::text::{nearest, suggest};

use self::nothing::{CHECK_STREAM, explain};
use crate::input::Replay;
use crate::startup::discard_lines;

#[derive(Default)]
pub struct Findings {
    pub collections: usize,
    pub max_workloads: usize,
    pub max_series: usize,
    /// The labels that it can set on workloads.
    pub labels: Vec<String>,
    pub max_labelled_workloads: usize,
    pub start_time: Duration,
    /// Wall time of the longest collection.
    pub max_duration: Duration,
    pub memory_bytes: usize,
    pub state_bytes: Option<usize>,
    pub routes: Vec<RouteTiming>,
    pub problems: Vec<String>,
    pub remarks: Vec<String>,
}

pub struct RouteTiming {
    pub route: String,
    pub status: u16,
    pub duration: Duration,
}

/// The keys of each table that had a value in the recording.
type SeenKeys = BTreeMap<TableName, BTreeSet<String>>;

/// Runs the plugin as a daemon would. The `bundle` is only started, to find the names that are taken.
pub async fn check(
    prepared: &Arc<PreparedPlugin>,
    bundle: &[Arc<PreparedPlugin>],
    replay: &Replay,
) -> Result<Findings> {
    let player = &replay.player;
    let settings = Settings {
        request_deadline: None,
        replay: Some(player.label.clone()),
        lines: discard_lines(),
        logs_failures: false,
    };
    let (registry, queue) = Registry::new(settings, prepared.shared.clone());
    let mut findings = Findings::default();
    let started = Instant::now();
    let declarations = match registry.load(prepared.clone()).await {
        Ok(Ok(declarations)) => declarations,
        Ok(Err(failure)) | Err(LoadError::Start { source: failure, .. }) => {
            findings.add_failure("it does not start", &failure);
            return Ok(findings);
        }
        Err(error) => return Err(error.into()),
    };
    findings.start_time = started.elapsed();
    findings.check_declarations(prepared, declarations, bundle).await?;

    let plugin = registry.find(&prepared.name).context("the plugin has gone")?;
    let last = findings.run_frames(&registry, queue, &plugin, player).await?;
    findings.remarks.extend(replay.gaps(&last.instance.demand, &prepared.config.grants.labels));
    if last.set.is_some() {
        findings.try_routes(&plugin).await?;
    }
    // A route may grow the memory, or fail and have the instance replaced by a smaller one.
    let after_routes = registry.results(&plugin).unwrap_or_default();
    findings.memory_bytes = last.instance.memory_bytes.max(after_routes.instance.memory_bytes);
    findings.check_denials(&plugin.denials);
    Ok(findings)
}

impl Findings {
    fn add_failure(&mut self, what: &str, failure: &Failure) {
        self.problems.push(format!("{what} ({}): {failure}", failure.reason.label()));
    }

    async fn check_declarations(
        &mut self,
        prepared: &PreparedPlugin,
        Declarations { families, refused, claims, labels }: Declarations,
        bundle: &[Arc<PreparedPlugin>],
    ) -> Result<()> {
        self.problems.extend(refused);
        let bad_version = version::check(&prepared.manifest.version).err();
        self.problems.extend(bad_version.map(|error| error.to_string()));
        self.labels = labels;
        self.remarks.extend(families.iter().filter_map(|family| breach_of_convention(family)));
        let owners = Owners::default();
        for bundled in bundle {
            Instance::start(bundled, &owners, &Denials::new(&bundled.name)).await?;
        }
        if let Err(clash) = owners.claim(&prepared.name, claims) {
            self.problems.push(clash.message);
        }
        Ok(())
    }

    /// Collects until the recording ends or the plugin stops, and returns the last results.
    async fn run_frames(
        &mut self,
        registry: &Arc<Registry>,
        queue: ReaderQueue,
        plugin: &Plugin,
        player: &Player,
    ) -> Result<Results> {
        // This subscriber adds no table to a read, so it sees the snapshots that the plugin gets.
        let mut snapshots = registry.subscribe(Demand::default(), 1);
        let collector = Collector::start(registry.clone(), queue, Box::new(player.clone()), None)?;
        let prepared = plugin.prepared();
        let mut seen = SeenKeys::new();
        let mut has_output = false;
        let mut has_failed = false;
        let (last, snapshot) = loop {
            collector.collect(Request::FULL).await;
            let snapshot = snapshots.next().await.snapshot;
            let results = registry.results(plugin).unwrap_or_default();
            note_keys(&snapshot, &mut seen);
            self.collections += 1;
            self.max_workloads = self.max_workloads.max(snapshot.workloads.len());
            self.max_duration = self.max_duration.max(results.duration.unwrap_or_default());
            let state_bytes = prepared.state_store.get().map(|state| state.len());
            self.state_bytes = self.state_bytes.max(state_bytes);
            if let Some(set) = &results.set {
                self.max_series = self.max_series.max(set.series_count());
                let labelled = results.instance.labelled_workloads;
                self.max_labelled_workloads = self.max_labelled_workloads.max(labelled);
                let has_lines = set.lines.iter().any(|line| line.stream != CHECK_STREAM);
                has_output |= !set.families.is_empty() || has_lines || labelled > 0;
            } else if let Some(failure) = &results.last_failure {
                // Of the errors that the plugin returns and survives, only the first is listed.
                if !has_failed || !results.has_instance {
                    self.add_failure(&format!("collection {}", self.collections), failure);
                }
                has_failed = true;
            }
            if !results.has_instance || !player.advance()? {
                break (results, snapshot);
            }
        };
        for (family, cause) in &last.dropped.examples {
            self.problems.push(format!("`{family}`: {cause}"));
        }
        // A plugin with a route may have all its output there.
        if let Some(set) = last.set.as_ref().filter(|_| !has_output) {
            let causes = explain(&set.lines, &last.instance.demand, &snapshot, &seen, &prepared);
            let list =
                if prepared.routes.is_empty() { &mut self.problems } else { &mut self.remarks };
            list.push(format!("it reported nothing for this recording: {}", causes.join("; ")));
        }
        for (table, keys) in &last.instance.demand.tables {
            if let TableName::File(_) = table {
                self.check_file_keys(table, keys, seen.get(table), &player.stored());
            } else {
                self.check_keys(&prepared.shared.catalogue, table, keys, seen.get(table));
            }
        }
        Ok(last)
    }

    async fn try_routes(&mut self, plugin: &Plugin) -> Result<()> {
        let prepared = plugin.prepared();
        for (route, prefixed) in prepared.manifest.routes.iter().zip(&prepared.routes) {
            let asked = Instant::now();
            match plugin.respond(prefixed, "").await {
                Ok(reply) => self.routes.push(RouteTiming {
                    route: route.clone(),
                    status: reply.status,
                    duration: asked.elapsed(),
                }),
                Err(RouteError::Failed(failure)) => {
                    self.add_failure(&format!("route {route}"), &failure);
                    break;
                }
                Err(error) => return Err(error).context(format!("route {route}")),
            }
        }
        Ok(())
    }

    fn check_denials(&mut self, denials: &Denials) {
        let withheld = denials.withheld_labels();
        if !withheld.is_empty() {
            let keys = withheld.join(", ");
            self.remarks.push(format!("it is not given these labels without a grant: {keys}"));
        }
        for (kind, count) in denials.counts() {
            if count > 0 {
                self.problems.push(format!("it tried to get a {kind} that it may not have"));
            }
        }
    }

    /// Finds the `keys` that no recorded file has. Another machine's may have them, so it is only
    /// a problem if one is close to a key that these have.
    fn check_file_keys(
        &mut self,
        table: &TableName,
        keys: &BTreeSet<String>,
        seen: Option<&BTreeSet<String>>,
        stored: &Snapshot,
    ) {
        let Some(files) = stored_table(&stored.tables, table) else { return };
        let name = table.to_string();
        let texts = files.cells_of(files.column(WHOLE_TEXT)).filter_map(|(cell, _)| match cell {
            Some(Cell::Text(text)) => Some(FileText::new(&name, text)),
            _ => None,
        });
        let known: BTreeSet<_> = texts.flat_map(|text| text.values()).map(|(key, _)| key).collect();
        for key in keys.iter().filter(|key| seen.is_none_or(|seen| !seen.contains(*key))) {
            let lack = format!("no recorded file of `{name}` has the key `{key}`");
            match nearest(key, known.iter().map(String::as_str)).filter(|_| !key.starts_with('#')) {
                Some(nearest) => self.problems.push(format!("{lack}; did you mean `{nearest}`?")),
                None => self.remarks.push(lack),
            }
        }
    }

    /// Finds the table or the `keys` that are neither in the catalogue nor `seen` in the recording.
    fn check_keys(
        &mut self,
        catalogue: &Catalogue,
        table: &TableName,
        keys: &BTreeSet<String>,
        seen: Option<&BTreeSet<String>>,
    ) {
        let name = table.to_string();
        let seen_keys = || seen.map(|keys| keys.iter().map(String::as_str).collect());
        let Some(known) = catalogue.keys(&name).or_else(seen_keys) else {
            let hint = match nearest(&name, catalogue.names()) {
                Some(nearest) => format!("did you mean `{nearest}`?"),
                None => "if your kernel has it, check against `gaugelet record --table`".to_owned(),
            };
            self.problems.push(format!("unknown table `{name}`; {hint}"));
            return;
        };
        let known: Vec<&str> = known.into_iter().collect();
        for key in keys {
            let is_seen = seen.is_some_and(|seen| seen.contains(key));
            if is_seen || known.contains(&key.as_str()) || is_shape_key(table, key) {
                continue;
            }
            let hint = match known[..] {
                [""] => "it has one value, whose key is the empty string".to_owned(),
                [] => "it is a list, with keys such as `#0` and `#count`".to_owned(),
                _ => suggest(key, known.iter().copied()),
            };
            self.problems.push(format!("unknown key `{key}` in `{name}`; {hint}"));
        }
    }
}

/// Whether the key is one that every cgroup file has, such as `#text` or `#0`.
fn is_shape_key(table: &TableName, key: &str) -> bool {
    let (TableName::Cgroup { .. }, Some(shape)) = (table, key.strip_prefix('#')) else {
        return false;
    };
    ["text", "lines", "count", "item", "path"].contains(&shape) || shape.parse::<usize>().is_ok()
}

fn note_keys(snapshot: &Snapshot, seen: &mut SeenKeys) {
    for (name, table) in &snapshot.tables {
        for (column, key) in table.columns().iter().enumerate() {
            let has_value = |row| !matches!(table.cell(row, column), Cell::Absent | Cell::Failed);
            if (0..table.row_count()).any(has_value) {
                seen.entry(name.clone()).or_default().insert(key.clone());
            }
        }
    }
}

/// <https://prometheus.io/docs/practices/naming/>
fn breach_of_convention(Family { name, help, kind }: &Family) -> Option<String> {
    let breach = match (kind, name.ends_with("_total")) {
        (Kind::Counter, false) => "a counter's name should end in `_total`",
        (Kind::Gauge | Kind::Histogram(_) | Kind::Summary(_), true) => {
            "only a counter's name should end in `_total`"
        }
        _ if name.contains(':') => "colons are meant for recording rules",
        _ if help.trim().is_empty() => "it has no help text",
        _ => return None,
    };
    Some(format!("`{name}`: {breach}"))
}
