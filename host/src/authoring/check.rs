//! Running a plugin on a recording, and noting all that its author should know.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use gaugelet_manifest::Occasion;

use gaugelet_model::metrics::{Dropped, Family, Kind, Owners};
use gaugelet_model::snapshot::{Cell, Feed, Snapshot, TableName};
use gaugelet_recording::Player;
use gaugelet_sandbox::{Denials, Failure, FailureKind, Instance, PreparedPlugin, Triggers};
use gaugelet_util::text::suggest;

#[derive(Default)]
pub struct Findings {
    pub collections: usize,
    pub most_workloads: usize,
    pub most_series: usize,
    pub start_time: Duration,
    pub longest_collection: Duration,
    pub memory_bytes: usize,
    pub state_bytes: Option<usize>,
    /// Each with the status of its answer, and the time taken.
    pub routes: Vec<(String, u16, Duration)>,
    pub problems: Vec<String>,
    pub remarks: Vec<String>,
}

/// `bundle` is started first, to find the names that are taken.
pub async fn check(
    plugin: Arc<PreparedPlugin>,
    bundle: Vec<Arc<PreparedPlugin>>,
    mut player: Player,
) -> Result<Findings> {
    let (mut findings, denials) = (Findings::default(), Denials::new(&plugin.name));
    let started = Instant::now();
    let mut instance = match Instance::start(&plugin, &Owners::default(), &denials).await {
        Ok(instance) => instance,
        Err(failure) => {
            findings.fail("it does not start", &failure);
            return Ok(findings);
        }
    };
    findings.start_time = started.elapsed();
    findings.problems.extend_from_slice(instance.refused_declarations());
    findings
        .remarks
        .extend(instance.families().iter().filter_map(|family| breach_of_convention(family)));

    let owners = Owners::default();
    for bundled in &bundle {
        Instance::start(bundled, &owners, &Denials::new(&bundled.name)).await?;
    }
    let names =
        instance.families().iter().flat_map(|family| family.names()).chain(plugin.routes.clone());
    let clash = owners.claim(&plugin.name, names.collect()).err();
    findings.problems.extend(clash.map(|clash| clash.message));

    let mut seen = BTreeMap::new();
    let is_alive = findings.collect_all(&plugin, &mut instance, &mut player, &mut seen).await?;
    findings.check_keys(&instance, &seen);
    for route in plugin.manifest.routes.iter().filter(|_| is_alive) {
        let asked = Instant::now();
        match instance.respond(route, "").await {
            Ok(reply) => findings.routes.push((route.clone(), reply.status, asked.elapsed())),
            Err(failure) => {
                findings.fail(&format!("route {route}"), &failure);
                break;
            }
        }
    }
    findings.memory_bytes = instance.memory_bytes();
    let withheld = denials.withheld_labels();
    if !withheld.is_empty() {
        let keys = withheld.join(", ");
        findings.remarks.push(format!("it is not given these labels without a grant: {keys}"));
    }
    let denied = denials.counts().filter(|(_, count)| *count > 0);
    findings
        .problems
        .extend(denied.map(|(kind, _)| format!("it tried to get a {kind} that it may not have")));
    Ok(findings)
}

/// The keys of each table that had a value.
type Seen = BTreeMap<TableName, BTreeSet<String>>;

impl Findings {
    fn fail(&mut self, what: &str, failure: &Failure) {
        self.problems.push(format!("{what} ({}): {failure}", failure.reason.label()));
    }

    /// Whether the instance can still answer on its routes.
    async fn collect_all(
        &mut self,
        plugin: &PreparedPlugin,
        instance: &mut Instance,
        player: &mut Player,
        seen: &mut Seen,
    ) -> Result<bool> {
        let runs = &plugin.manifest.runs;
        let triggers = Triggers {
            request: runs.contains(&Occasion::Request),
            timer: runs.contains(&Occasion::Timer),
            sample: false,
        };
        let (mut all_dropped, mut first_error, mut has_output) = (Dropped::default(), None, false);
        let is_alive = loop {
            let (snapshot, ended) = player.read((*instance.demand()).clone());
            note_keys(&snapshot, seen);
            self.collections += 1;
            self.most_workloads = self.most_workloads.max(snapshot.workloads.len());
            let started = Instant::now();
            let outcome = instance
                .collect(Arc::new(snapshot), ended.into_iter().map(Arc::new).collect(), triggers)
                .await;
            self.longest_collection = self.longest_collection.max(started.elapsed());
            self.state_bytes = self.state_bytes.max(instance.take_saved().map(|blob| blob.len()));
            let (has_succeeded, may_go_on) = (
                outcome.is_ok(),
                !outcome.as_ref().is_err_and(|failure| failure.reason != FailureKind::Error),
            );
            match outcome {
                Ok((set, dropped)) => {
                    self.most_series = self.most_series.max(set.series_count());
                    has_output |= !set.families.is_empty() || !set.lines.is_empty();
                    all_dropped.add(dropped);
                }
                Err(failure) if may_go_on && first_error.replace(()).is_some() => drop(failure),
                Err(failure) => self.fail(&format!("collection {}", self.collections), &failure),
            }
            if !may_go_on || !player.advance()? {
                break has_succeeded;
            }
        };
        self.problems.extend(
            all_dropped.examples.iter().map(|(family, cause)| format!("`{family}`: {cause}")),
        );
        if is_alive && !has_output {
            self.remarks.push("it reported nothing for this recording".to_owned());
        }
        Ok(is_alive)
    }

    fn check_keys(&mut self, instance: &Instance, seen: &Seen) {
        let catalogue = gaugelet_sources::catalogue();
        for (table, keys) in &instance.demand().tables {
            let (name, seen) = (table.to_string(), seen.get(table));
            let seen_keys = || seen.map(|keys| keys.iter().map(String::as_str).collect());
            let Some(known) = catalogue.keys(&name).or_else(seen_keys) else {
                let hint = gaugelet_util::text::nearest(&name, catalogue.names())
                    .map(|nearest| format!("did you mean `{nearest}`?"));
                let remedy = "if your kernel has it, check against `gaugelet record --table`";
                self.problems
                    .push(format!("unknown table `{name}`; {}", hint.as_deref().unwrap_or(remedy)));
                continue;
            };
            let is_by_shape = |key: &str| {
                let is_shape = |rest: &str| {
                    ["text", "lines", "count", "item", "path"].contains(&rest)
                        || rest.parse::<usize>().is_ok()
                };
                matches!(table, TableName::Cgroup { .. })
                    && key.strip_prefix('#').is_some_and(is_shape)
            };
            let is_unknown = |key: &&String| {
                !known.contains(key.as_str())
                    && !is_by_shape(key)
                    && !seen.is_some_and(|seen| seen.contains(*key))
            };
            for key in keys.iter().filter(is_unknown) {
                let hint = match known.iter().copied().collect::<Vec<_>>() {
                    known if known == [""] => {
                        "it has one value, whose key is the empty string".to_owned()
                    }
                    known if known.is_empty() => {
                        "it is a list, with keys such as `#0` and `#count`".to_owned()
                    }
                    known => suggest(key, known),
                };
                self.problems.push(format!("unknown key `{key}` in `{name}`; {hint}"));
            }
        }
    }
}

fn note_keys(snapshot: &Snapshot, seen: &mut Seen) {
    for (name, table) in &snapshot.tables {
        for (column, key) in table.columns().iter().enumerate() {
            if (0..table.row_count())
                .any(|row| !matches!(table.cell(row, column), Cell::Absent | Cell::Failed))
            {
                seen.entry(name.clone()).or_default().insert(key.clone());
            }
        }
    }
}

/// <https://prometheus.io/docs/practices/naming/>
fn breach_of_convention(Family { name, help, kind }: &Family) -> Option<String> {
    let breach = match (kind, name.ends_with("_total")) {
        (Kind::Counter, false) => "a counter's name should end in `_total`",
        (Kind::Gauge | Kind::Histogram(_), true) => "only a counter's name should end in `_total`",
        _ if name.contains(':') => "colons are meant for recording rules",
        _ if help.trim().is_empty() => "it has no help text",
        _ => return None,
    };
    Some(format!("`{name}`: {breach}"))
}
