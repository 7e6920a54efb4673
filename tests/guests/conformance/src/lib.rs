//! The plugin of the conformance suite. `plugin.py` is the same plugin in Python, and `cases.toml` has the cases.

#[cfg(test)]
#[allow(dead_code, reason = "the end-to-end tests read the other fields")]
mod case;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt::Debug;

use gaugelet_sdk::{
    ContainerLog, Family, Histogram, Labels, Measure, Output, Plugin, Quantity, Reading, Result,
    Row, Setup, Snapshot, Summary, Value, Workload, cpu, memory, tasks,
};

#[derive(serde::Deserialize)]
struct Settings {
    readings: Vec<String>,
    quantities: Vec<String>,
    fallback: Vec<String>,
    request: Vec<String>,
    subscribe: Vec<String>,
    show: Vec<String>,
    families: Vec<String>,
    prefixes: Vec<String>,
    late: Vec<String>,
    series: Vec<String>,
    show_endings: bool,
    follow: bool,
    fail_at: i64,
    notice: Option<String>,
    show_units: bool,
    period: f64,
    size: u64,
}

enum Column {
    Unsigned(Reading<u64>),
    Float(Reading<f64>),
    Text(Reading<str>),
}

enum Declared {
    Plain(Family),
    Histogram(Histogram),
    Summary(Summary),
}

struct Conformance {
    settings: Settings,
    collections: i64,
    log: Option<ContainerLog>,
    /// The readings and families that the host refused, as the settings spell them.
    refused: Vec<String>,
    columns: Vec<(String, Column)>,
    measures: Vec<(String, Measure)>,
    families: BTreeMap<String, Declared>,
}

impl Column {
    fn subscribe(spec: &str, setup: &mut Setup) -> Result<Column> {
        let words: Vec<_> = spec.splitn(3, ' ').collect();
        let key = words.get(2).unwrap_or(&"");
        Ok(match words[0] {
            "u64" => Column::Unsigned(setup.reading(words[1], key)?),
            "f64" => Column::Float(setup.reading(words[1], key)?),
            _ => Column::Text(setup.reading(words[1], key)?),
        })
    }

    fn rows<'a>(&self, workload: Workload<'a>) -> Vec<Row<'a>> {
        match self {
            Column::Unsigned(reading) => workload.rows(reading).collect(),
            Column::Float(reading) => workload.rows(reading).collect(),
            Column::Text(reading) => workload.rows(reading).collect(),
        }
    }

    fn request(&self, workload: Workload<'_>) {
        match self {
            Column::Unsigned(reading) => workload.request(reading),
            Column::Float(reading) => workload.request(reading),
            Column::Text(reading) => workload.request(reading),
        }
    }

    fn is_final(&self, workload: Workload<'_>) -> bool {
        match self {
            Column::Unsigned(reading) => workload.has_final(reading),
            Column::Float(reading) => workload.has_final(reading),
            Column::Text(reading) => workload.has_final(reading),
        }
    }

    /// `None` for an absent cell.
    fn describe(&self, row: Row<'_>) -> Option<String> {
        match self {
            Column::Unsigned(reading) => describe(row.value(reading)),
            Column::Float(reading) => describe(row.value(reading)),
            Column::Text(reading) => describe(row.value(reading)),
        }
    }
}

fn describe(value: Value<impl Debug>) -> Option<String> {
    match value {
        Value::Present(value) => Some(format!("{value:?}")),
        Value::Shared(_) => Some("shared".to_owned()),
        Value::Unlimited => Some("unlimited".to_owned()),
        Value::Failed => Some("failed".to_owned()),
        _ => None,
    }
}

/// Declares a family through a `Setup` or an `Output`, which have the same methods for it.
macro_rules! declare {
    ($spec:expr, $through:expr) => {{
        let words: Vec<_> = $spec.split(' ').collect();
        let (name, bounds) = (words[1], numbers(&words[2..]));
        let declared = match words[0] {
            "counter" => $through.counter(name, "").map(Declared::Plain),
            "gauge" => $through.gauge(name, "").map(Declared::Plain),
            "untyped" => $through.untyped(name, "").map(Declared::Plain),
            "summary" => $through.summary(name, "", &bounds).map(Declared::Summary),
            _ => $through.histogram(name, "", &bounds).map(Declared::Histogram),
        };
        declared.map(|declared| (name.to_owned(), declared))
    }};
}

fn numbers(words: &[&str]) -> Vec<f64> {
    words.iter().map(|word| word.parse().unwrap()).collect()
}

fn quantity(name: &str) -> Quantity {
    match name {
        "CPU_SECONDS" => cpu::SECONDS,
        "CPU_THROTTLED_SECONDS" => cpu::THROTTLED_SECONDS,
        "MEMORY_USAGE" => memory::USAGE,
        "ANONYMOUS_MEMORY" => memory::ANONYMOUS,
        "WORKING_SET" => memory::WORKING_SET,
        "MEMORY_LIMIT" => memory::LIMIT,
        "MEMORY_LIMIT_OR_RAM" => memory::LIMIT_OR_RAM,
        "OOM_KILLS" => memory::OOM_KILLS,
        "OOM_EVENTS" => memory::OOM_EVENTS,
        "THREADS" => tasks::THREADS,
        _ => panic!("no quantity {name}"),
    }
}

impl Conformance {
    fn write_down(&self, name: &str, workload: Workload<'_>, output: &mut Output) {
        for (attribute, value) in workload.attributes("") {
            if self.settings.show.iter().any(|prefix| attribute.starts_with(prefix)) {
                let parent = workload.parent().map(Workload::path);
                let value = if attribute == "parent" { parent.unwrap() } else { value };
                output.line(&format!("{name} {attribute}={value}"));
            }
        }
        for (spec, column) in &self.columns {
            if let Some(text) = column.describe(workload.row("")) {
                output.line(&format!("{name} {spec}: {text}"));
            }
            for row in column.rows(workload) {
                if let Some(text) = column.describe(row) {
                    output.line(&format!("{name} {spec} [{}]: {text}", row.key()));
                }
            }
        }
        for (quantity, measure) in &self.measures {
            if let Some(value) = workload.get(measure) {
                output.line(&format!("{name} {quantity}: {value:?}"));
            }
        }
        let Some(log) = &self.log else { return };
        let lines: Vec<_> = log.lines(workload).collect();
        if !lines.is_empty() {
            output.line(&format!("{name} wrote {}", lines.join("|")));
        }
        if let Some(missed) = log.missed(workload).filter(|missed| missed.lines + missed.gaps > 0) {
            output.line(&format!("{name} missed {} lines, {} gaps", missed.lines, missed.gaps));
        }
    }

    fn write_ending(&self, name: &str, workload: Workload<'_>, output: &mut Output) {
        if let Some(started_at) = workload.started_at() {
            let lifetime = (workload.ended_at().unwrap() - started_at).as_secs_f64();
            output
                .line(&format!("{name} is {}, and lived {lifetime:?} s", workload.uid().unwrap()));
        }
        if workload.is_final() {
            output.line(&format!("{name} is final"));
        }
        if let Some(exit) = workload.exit() {
            let [code, signal] = [exit.code, exit.signal].map(Option::unwrap_or_default);
            let reason = exit.reason.as_str();
            output.line(&format!("{name} exit: {reason}, code {code}, signal {signal}"));
        }
        let columns = self.columns.iter().filter(|(_, column)| column.is_final(workload));
        let measures = self.measures.iter().filter(|(_, measure)| workload.has_final(measure));
        for spec in columns.map(|(spec, _)| spec).chain(measures.map(|(quantity, _)| quantity)) {
            output.line(&format!("{name} has final {spec}"));
        }
    }

    fn set_series(&self, spec: &str, output: &mut Output) {
        let words: Vec<_> = spec.split(' ').collect();
        let values = numbers(&words[1].split(',').collect::<Vec<_>>());
        let labels = Labels::new(words[2..].iter().map(|pair| pair.split_once('=').unwrap()));
        match &self.families[words[0]] {
            Declared::Plain(family) => output.set(*family, &labels, values[0]),
            Declared::Summary(family) => {
                let (values, [count, sum]) = values.split_last_chunk().unwrap();
                output.set_summary(*family, &labels, values, *count as u64, *sum);
            }
            Declared::Histogram(family) => {
                let (sum, counts) = values.split_last().unwrap();
                let counts: Vec<_> = counts.iter().map(|count| *count as u64).collect();
                output.set_histogram(family, &labels, &counts, *sum);
            }
        }
    }
}

impl Plugin for Conformance {
    type Settings = Settings;

    fn configure(settings: Settings, setup: &mut Setup) -> Result<Conformance> {
        let mut refused = Vec::new();
        let mut columns = Vec::new();
        for spec in &settings.readings {
            match Column::subscribe(spec, setup) {
                Ok(column) => columns.push((spec.clone(), column)),
                Err(_) => refused.push(spec.clone()),
            }
        }
        let mut families = BTreeMap::new();
        for spec in &settings.families {
            match declare!(spec, setup) {
                Ok(family) => families.extend([family]),
                Err(_) => refused.push(spec.clone()),
            }
        }
        refused.extend(
            settings.prefixes.iter().filter(|one| setup.claim_prefix(one).is_err()).cloned(),
        );
        let mut measures = Vec::new();
        for name in &settings.quantities {
            measures.push((name.clone(), setup.measure(&quantity(name))?));
        }
        for pattern in &settings.subscribe {
            setup.attributes(pattern);
        }
        for preferred in settings.fallback.iter().skip(1) {
            setup.mark_fallback(&settings.fallback[0], &[preferred]);
        }
        let log = if settings.follow { Some(ContainerLog::new(setup)?) } else { None };
        Ok(Conformance { settings, collections: 0, log, refused, columns, measures, families })
    }

    fn collect(&mut self, snapshot: &Snapshot, output: &mut Output) -> Result<()> {
        let settings = &self.settings;
        self.collections += 1;
        if self.collections - 1 == settings.fail_at {
            return Err("as the settings say".into());
        }
        if settings.show_endings && snapshot.is_for_ending() {
            output.line("for an ending");
        }
        for spec in &settings.late {
            match declare!(spec, output) {
                Ok(family) => self.families.extend([family]),
                Err(_) => output.line(&format!("refused {spec}")),
            }
        }
        for spec in &self.refused {
            output.line(&format!("refused {spec}"));
        }
        if settings.show_units {
            output.line(&format!("{:?} seconds, {} bytes", settings.period, settings.size));
        }
        if let Some(notice) = &settings.notice {
            output.notice(notice);
        }
        self.write_down("machine", snapshot.machine(), output);
        for workload in snapshot.workloads() {
            let name = workload.name().unwrap_or(workload.path());
            self.write_down(name, workload, output);
            if settings.request.iter().any(|wanted| wanted == name) {
                self.columns.iter().for_each(|(_, column)| column.request(workload));
            }
        }
        for workload in snapshot.ended() {
            let name = workload.name().unwrap_or(workload.path());
            self.write_down(&format!("ended {name}"), workload, output);
            if settings.show_endings {
                self.write_ending(name, workload, output);
            }
        }
        for spec in &settings.series {
            self.set_series(spec, output);
        }
        Ok(())
    }
}

gaugelet_sdk::export!(Conformance);
