//! A third party's plugin that writes down what it is told, as lines and on its route.

use gaugelet_sdk::{
    Family, Histogram, Labels, Output, Plugin, Readable, Reading, Request, Response, Result, Setup,
    Snapshot, Workload,
};

#[derive(serde::Deserialize)]
struct Settings {
    readings: Vec<String>,
    texts: Vec<String>,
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
        })
    }

    fn collect(&mut self, snapshot: &Snapshot, output: &mut Output) -> Result<()> {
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
        Response::text(200, &self.events.join("\n"))
    }
}

gaugelet_sdk::export!(Probe);
