//! A third party's plugin that writes down what it is told, as lines and on its route.

use gaugelet_sdk::{
    ContainerLog, Family, Histogram, Labels, Output, Plugin, Readable, Reading, Request, Response,
    Result, Setup, Snapshot, Workload, state,
};

#[derive(serde::Deserialize)]
struct Settings {
    readings: Vec<String>,
    texts: Vec<String>,
    follow: bool,
}

type Describe = Box<dyn Fn(Workload<'_>) -> Vec<String>>;

struct Probe {
    readings: Vec<(String, Describe)>,
    texts: Vec<String>,
    text: Family,
    calls: Family,
    sizes: Histogram,
    requests: u32,
    ticks: u32,
    /// Every workload that began or ended, with its readings then.
    events: Vec<String>,
    log: Option<ContainerLog>,
}

fn describe<T: ?Sized + 'static>(reading: Reading<T>) -> Describe
where
    Reading<T>: Readable,
    for<'a> <Reading<T> as Readable>::Output<'a>: std::fmt::Debug,
{
    Box::new(move |workload| {
        let rows =
            workload.rows(&reading).map(|row| format!("[{}] {:?}", row.key(), row.value(&reading)));
        rows.chain([format!("{:?}", workload.value(&reading))]).collect()
    })
}

impl Probe {
    fn lines(&self, workload: Workload<'_>) -> Vec<String> {
        let attributes = workload.attributes("").map(|(name, value)| format!("{name}={value}"));
        let readings = self.readings.iter().flat_map(|(name, describe)| {
            describe(workload).into_iter().map(move |value| format!("{name} {value}"))
        });
        attributes.chain(readings).map(|line| format!("{} {line}", workload.path())).collect()
    }
}

/// Adds the new lines and losses to the saved state, each after its container's name.
fn save_logs(log: &ContainerLog, snapshot: &Snapshot, is_new_instance: bool) -> Result<()> {
    let mut saved: Vec<String> = state::load()?.unwrap_or_default();
    for workload in snapshot.ended().chain(snapshot.workloads()) {
        let (Some(name), Some(missed)) = (workload.name(), log.missed(workload)) else { continue };
        saved.extend((0..missed.gaps).map(|_| format!("{name} GAP")));
        saved.extend((missed.lines > 0).then(|| format!("{name} MISSED {}", missed.lines)));
        for line in log.lines(workload) {
            assert!(line != "trap" || is_new_instance);
            // A long line is saved as its length.
            let length = (line.len() > 100).then(|| format!("LONG {}", line.len()));
            saved.push(format!("{name} {}", length.as_deref().unwrap_or(line)));
        }
        saved.extend(workload.ended_at().map(|_| format!("{name} END")));
    }
    state::save(&saved)
}

impl Plugin for Probe {
    type Settings = Settings;

    fn configure(settings: Settings, setup: &mut Setup) -> Result<Probe> {
        setup.attributes("*");
        let readings = settings.readings.iter().map(|text| {
            let mut words = text.split(' ');
            let (kind, table, key) =
                (words.next(), words.next().unwrap_or_default(), words.next().unwrap_or_default());
            let describe = match kind {
                Some("u64") => describe(setup.reading::<u64>(table, key)?),
                Some("s64") => describe(setup.reading::<i64>(table, key)?),
                Some("f64") => describe(setup.reading::<f64>(table, key)?),
                Some("text") => describe(setup.reading::<str>(table, key)?),
                other => panic!("no type `{}`", other.unwrap_or_default()),
            };
            Ok((format!("{table} {key}").trim_end().to_owned(), describe))
        });
        Ok(Probe {
            readings: readings.collect::<Result<_>>()?,
            texts: settings.texts,
            text: setup.gauge("probe_text", "A \"quoted\" back\\slash\nand a second line.")?,
            calls: setup.counter("probe_calls_total", "")?,
            sizes: setup.histogram("probe_sizes", "Sizes.", &[0.5, 10.0])?,
            requests: 0,
            ticks: 0,
            events: Vec::new(),
            log: if settings.follow { Some(ContainerLog::new(setup)?) } else { None },
        })
    }

    fn collect(&mut self, snapshot: &Snapshot, output: &mut Output) -> Result<()> {
        if let Some(log) = &self.log {
            save_logs(log, snapshot, self.requests + self.ticks == 0)?;
        }
        for workload in snapshot.workloads() {
            self.lines(workload).iter().for_each(|line| output.line(line));
        }
        let begun =
            snapshot.workloads().chain(snapshot.ended()).filter(|workload| workload.is_new());
        for (event, workload) in begun
            .map(|workload| ("began", workload))
            .chain(snapshot.ended().map(|workload| ("ended", workload)))
            .chain(snapshot.oom_events().map(|workload| ("oom", workload)))
        {
            let lines = self.lines(workload);
            self.events
                .extend(lines.iter().map(|line| format!("{event} {} {line}", workload.id())));
        }
        for (index, text) in self.texts.iter().enumerate() {
            output.set(self.text, &Labels::new([("text", text)]), index as f64);
        }
        self.requests += u32::from(snapshot.is_for_request());
        self.ticks += u32::from(snapshot.is_for_timer());
        output.set(self.calls, &Labels::new([("reason", "request")]), f64::from(self.requests));
        output.set(self.calls, &Labels::new([("reason", "timer")]), f64::from(self.ticks));
        output.set_histogram(&self.sizes, &Labels::none(), &[1, 2, 4], 99.5);
        Ok(())
    }

    fn respond(&mut self, _: &Request) -> Response {
        if self.log.is_some() {
            return Response::json(&state::load::<Vec<String>>().unwrap().unwrap_or_default());
        }
        Response::text(200, &self.events.join("\n"))
    }
}

gaugelet_sdk::export!(Probe);
