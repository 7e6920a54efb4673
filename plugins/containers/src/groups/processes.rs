//! Sums over a workload's processes and threads.

use std::collections::BTreeMap;

use gaugelet_sdk::{PerWorkload, Reading, Result, Setup, Value, Workload};

use super::Group;

/// The columns of `schedstat`, each with how many of its units make one of its family's.
const SCHEDULING: [(&str, &str, f64); 3] = [
    ("container_cpu_schedstat_run_seconds_total", "Time that its threads ran.", 1e9),
    ("container_cpu_schedstat_runqueue_seconds_total", "Time that they waited for a CPU.", 1e9),
    ("container_cpu_schedstat_run_periods_total", "Turns that they had on a CPU.", 1.0),
];

pub fn descriptors(setup: &mut Setup) -> Result<Group> {
    let counts = [
        (
            setup
                .gauge("container_file_descriptors", "Descriptors that its processes have open.")?,
            setup.reading("process:descriptors", "open")?,
        ),
        (
            setup.gauge("container_sockets", "Those that are sockets.")?,
            setup.reading("process:descriptors", "sockets")?,
        ),
    ];
    let ulimits =
        setup.gauge("container_ulimits_soft", "Its first process's soft limit, or -1 for none.")?;
    let open_files = setup.reading::<f64>("pid:limits", "Max open files")?;
    let started = setup.reading::<u64>("pid:stat", "starttime")?;
    Ok(Box::new(move |_, workload, labels, output| {
        for (family, count) in &counts {
            output.set(*family, labels, sum(workload, count));
        }
        let processes = workload.rows(&started).filter(|_| workload.container_id().is_some());
        let first = processes.min_by_key(|process| process.get(&started).unwrap_or(u64::MAX));
        let limit = first.and_then(|first| match first.value(&open_files) {
            Value::Unlimited => Some(-1.0),
            limit => limit.present(),
        });
        if limit.is_some() {
            output.set(ulimits, &labels.with(&[("ulimit", "max_open_files")]), limit);
        }
    }))
}

/// `None` if it has no process that can be seen, or one that cannot be read.
fn sum(workload: Workload<'_>, count: &Reading<f64>) -> Option<f64> {
    let counts = workload.rows(count).map(|process| process.get(count));
    counts.reduce(|sum, count| Some(sum? + count?))?
}

/// A workload's totals, which keep the last figures of the threads that have ended.
#[derive(Default)]
struct Totals {
    sums: [f64; 3],
    by_thread: BTreeMap<String, [f64; 3]>,
}

pub fn scheduling(setup: &mut Setup) -> Result<Group> {
    let mut column = |key| setup.reading::<f64>("pid:schedstat", key);
    let columns = [column("#0")?, column("#1")?, column("#2")?];
    let families = SCHEDULING.iter().map(|(name, help, _)| setup.counter(name, help));
    let families: Vec<_> = families.collect::<Result<_>>()?;
    let mut all = PerWorkload::<Option<Totals>>::default();
    Ok(Box::new(move |_, workload, labels, output| {
        let threads = workload.rows(&columns[0]).map(|thread| {
            let [run, wait, turns] = columns.map(|column| thread.get(&column));
            Some((thread.key().to_owned(), [run?, wait?, turns?]))
        });
        // A thread that was left out once would count from zero when it came back.
        let Some(threads) = threads.collect::<Option<BTreeMap<_, _>>>() else { return };
        let totals = all.entry(workload, || None);
        if !threads.is_empty() {
            totals.get_or_insert_default().add(threads);
        }
        let Some(totals) = totals else { return };
        for ((family, sum), (.., per_unit)) in families.iter().zip(totals.sums).zip(SCHEDULING) {
            output.set(*family, labels, sum / per_unit);
        }
    }))
}

impl Totals {
    fn add(&mut self, threads: BTreeMap<String, [f64; 3]>) {
        for (thread, now) in &threads {
            // Figures that have fallen are those of a new thread with the same id.
            let before = self.by_thread.get(thread).filter(|before| before[0] <= now[0]);
            for ((sum, now), before) in
                self.sums.iter_mut().zip(now).zip(before.unwrap_or(&[0.0; 3]))
            {
                *sum += (now - before).max(0.0);
            }
        }
        self.by_thread = threads;
    }
}
