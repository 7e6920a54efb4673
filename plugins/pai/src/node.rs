//! The Docker daemon's health, and the node's stuck and large processes.

use std::collections::{BTreeMap, BTreeSet};

use gaugelet_sdk::{Family, Labels, Output, Reading, Result, Setup, Snapshot};

use crate::Dialect;

const LARGE_PROCESS_BYTES: f64 = 500.0 * 1_048_576.0;

pub struct Node {
    daemon: Family,
    engine_up: Reading<u64>,
    engine_timed_out: Reading<u64>,
    engine_error: Reading<str>,
    processes: Option<Processes>,
}

struct Processes {
    state: Reading<str>,
    rss: Reading<f64>,
    program: Reading<str>,
    command: Reading<str>,
    name: Reading<str>,
    stuck: Family,
    large: Family,
}

impl Node {
    pub fn new(setup: &mut Setup, dialect: Dialect) -> Result<Node> {
        Ok(Node {
            daemon: setup
                .gauge("docker_daemon_count", "Always 1, with ok or what is wrong as the label.")?,
            engine_up: setup.reading("docker:engines", "up")?,
            engine_timed_out: setup.reading("docker:engines", "timed_out")?,
            engine_error: setup.reading("docker:engines", "error")?,
            processes: (dialect != Dialect::Classic).then(|| Processes::new(setup)).transpose()?,
        })
    }

    /// The processes are read only once `runs_pai` has been true: a scan is wasted on any other machine.
    pub fn report(
        &self,
        snapshot: &Snapshot,
        runs_pai: bool,
        no_labels: &Labels,
        output: &mut Output,
    ) {
        let states = snapshot.machine().rows(&self.engine_up).map(|engine| {
            match engine.get(&self.engine_error) {
                _ if engine.get(&self.engine_up) == Some(1) => "ok",
                Some(error) if engine.get(&self.engine_timed_out) != Some(1) => error,
                // With no error yet, it has not answered its first call.
                _ => "timeout",
            }
        });
        for state in states.collect::<BTreeSet<_>>() {
            output.set(self.daemon, &no_labels.with(&[("error", state)]), 1.0);
        }
        if let Some(processes) = &self.processes {
            if runs_pai {
                snapshot.start_reading(&processes.state);
            }
            processes.report(snapshot, no_labels, output);
        }
    }
}

impl Processes {
    fn new(setup: &mut Setup) -> Result<Processes> {
        const TABLE: &str = "process:list";
        setup.defer(TABLE);
        Ok(Processes {
            state: setup.reading(TABLE, "state")?,
            rss: setup.reading(TABLE, "rss_bytes")?,
            program: setup.reading(TABLE, "program")?,
            command: setup.reading(TABLE, "command")?,
            name: setup.reading(TABLE, "name")?,
            stuck: setup.gauge("zombie_process_count", "Processes in uninterruptible sleep.")?,
            large: setup
                .gauge("process_mem_usage_byte", "RSS of each process that has over 500 MiB.")?,
        })
    }

    fn report(&self, snapshot: &Snapshot, no_labels: &Labels, output: &mut Output) {
        let mut stuck = BTreeMap::<&str, f64>::new();
        for process in snapshot
            .workloads()
            .chain([snapshot.machine()])
            .flat_map(|workload| workload.rows(&self.state))
        {
            // An operator may have refused us the command lines.
            let Some(program) = process.get(&self.program).or(process.get(&self.name)) else {
                continue;
            };
            if process.get(&self.state) == Some("D") {
                let is_nvidia_smi =
                    process.get(&self.command).unwrap_or(program).contains("nvidia-smi");
                *stuck.entry(if is_nvidia_smi { "nvidia-smi" } else { program }).or_default() +=
                    1.0;
            }
            if let Some(rss) = process.get(&self.rss).filter(|rss| *rss > LARGE_PROCESS_BYTES) {
                output.set(
                    self.large,
                    &no_labels.with(&[("pid", process.key()), ("cmd", program)]),
                    rss,
                );
            }
        }
        for (command, count) in stuck {
            output.set(self.stuck, &no_labels.with(&[("command", command)]), count);
        }
    }
}
