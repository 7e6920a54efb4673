//! The source of `witness.wasm`. It is never changed, so building it shows that the SDK still takes it.

use gaugelet_sdk::{
    Buckets, Family, Labels, Measure, Output, Plugin, Reading, Request, Response, Result, Setup,
    Snapshot, cpu, log, machine, state,
};

#[derive(serde::Deserialize)]
struct Settings {
    greeting: String,
    large: f64,
    window: f64,
}

struct Witness {
    settings: Settings,
    cpu: Measure,
    ram: Measure,
    memory: Reading<u64>,
    limit: Reading<i64>,
    quota: Reading<str>,
    traffic: Reading<f64>,
    cpu_family: Family,
    ram_family: Family,
    collections_family: Family,
    sizes: Buckets,
    /// Saved.
    collections: u32,
    ended: Vec<String>,
}

impl Plugin for Witness {
    type Settings = Settings;

    fn configure(settings: Settings, setup: &mut Setup) -> Result<Witness> {
        let witness = Witness {
            cpu: setup.measure(&cpu::SECONDS)?,
            ram: setup.measure(&machine::MEMORY)?,
            memory: setup.reading("cgroup2:memory.current", "")?,
            limit: setup.reading("cgroup2:memory.max", "")?,
            quota: setup.reading("cgroup2:cpu.max", "#text")?,
            traffic: setup.reading("network:traffic", "rx_bytes")?,
            cpu_family: setup.counter("witness_cpu_seconds_total", "CPU time.")?,
            ram_family: setup.gauge("witness_ram_bytes", "The machine's memory.")?,
            collections_family: setup.counter("witness_collections_total", "Collections ever.")?,
            sizes: setup.histogram("witness_memory_bytes", "Sizes.", &[settings.large])?.buckets(),
            collections: state::load()?.unwrap_or_default(),
            ended: Vec::new(),
            settings,
        };
        cpu::skip_redundant(setup);
        setup.attributes("env.JOB_*");
        log::info(&format!("it starts from {}", witness.collections));
        Ok(witness)
    }

    fn collect(&mut self, snapshot: &Snapshot, output: &mut Output) -> Result<()> {
        for workload in snapshot.containers() {
            let job = workload.attribute("env.JOB_ID").unwrap_or_default();
            let labels = workload.labels().with(&[("job_id", job)]);
            output.set(self.cpu_family, &labels, workload.get(&self.cpu));
            self.sizes.observe(workload.get(&self.memory).map(|bytes| bytes as f64));
            output.line(&format!(
                "{:?} {:?}",
                workload.value(&self.limit),
                workload.get(&self.quota)
            ));
            workload.request(&self.traffic);
        }
        self.ended.extend(snapshot.ended().map(|gone| format!("{:?}", gone.get(&self.memory))));
        self.collections += 1;
        output.set(self.collections_family, &Labels::none(), f64::from(self.collections));
        output.set(self.ram_family, &Labels::none(), snapshot.machine().get(&self.ram));
        output.set_buckets(&Labels::none(), &self.sizes);
        state::save(&self.collections)
    }

    fn respond(&mut self, request: &Request) -> Response {
        let (Settings { greeting, window, .. }, name) = (&self.settings, request.parameter("name"));
        Response::text(
            200,
            &format!("{greeting} {}, {window} s, {:?}", name.unwrap_or_default(), self.ended),
        )
    }
}

gaugelet_sdk::export!(Witness);
