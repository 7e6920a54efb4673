//! The last interval as a metric set.

use gaugelet_sdk::{Family, Output, Result, Setup, Workload};

use crate::Interval;
use crate::counters::Step;

pub struct Series {
    seconds: Family,
    cpus: Family,
    cpu: [Family; 2],
    disks: [Family; 2],
    interfaces: [Family; 2],
    memory: [Family; 4],
    peak_rss: Family,
    temp: [Family; 4],
}

impl Series {
    pub fn new(setup: &mut Setup) -> Result<Series> {
        let faults = setup
            .counter("crunchstat_memory_major_faults_total", "Page faults that needed I/O.")?;
        let mut gauge = |name: &str, help: &str| setup.gauge(&format!("crunchstat_{name}"), help);
        Ok(Series {
            seconds: gauge("interval_seconds", "Length of the last interval.")?,
            cpus: gauge("cpus", "CPUs that it may use.")?,
            cpu: [
                gauge("cpu_user_delta_seconds", "CPU time in user mode in the last interval.")?,
                gauge("cpu_system_delta_seconds", "CPU time in the kernel in the last interval.")?,
            ],
            disks: [
                gauge("blkio_write_delta_bytes", "Bytes written in the last interval.")?,
                gauge("blkio_read_delta_bytes", "Bytes read in the last interval.")?,
            ],
            interfaces: [
                gauge("network_transmit_delta_bytes", "Bytes sent in the last interval.")?,
                gauge("network_receive_delta_bytes", "Bytes received in the last interval.")?,
            ],
            memory: [
                gauge("memory_cache_bytes", "Page cache, on cgroup v1.")?,
                gauge("memory_swap_bytes", "Swap in use.")?,
                faults,
                gauge("memory_rss_bytes", "What the dialect calls rss.")?,
            ],
            peak_rss: gauge("memory_rss_peak_bytes", "The highest rss of any sample.")?,
            temp: [
                gauge(
                    "temp_available_bytes",
                    "Space available on the temporary directory's filesystem.",
                )?,
                gauge("temp_used_bytes", "Space used on it.")?,
                gauge("temp_size_bytes", "Its size.")?,
                gauge("temp_used_delta_bytes", "Change in the space used in the last interval.")?,
            ],
        })
    }

    pub fn report(
        &self,
        workload: Workload<'_>,
        interval: &Interval<'_>,
        peak_rss: Option<f64>,
        output: &mut Output,
    ) {
        let (labels, now) = (workload.labels(), interval.now);
        let mut set_growth = |families: [Family; 2], label: &str, steps: &[Step<'_>]| {
            for (key, (_, growth)) in steps.iter().filter_map(|step| Some((step.key, step.growth?)))
            {
                let labels =
                    if key.is_empty() { labels.clone() } else { labels.with(&[(label, key)]) };
                families
                    .into_iter()
                    .zip(growth)
                    .for_each(|(family, part)| output.set(family, &labels, part));
            }
        };
        let cpu = interval.steps(|sample| &sample.cpu);
        set_growth(self.cpu, "", &cpu);
        set_growth(self.disks, "device", &interval.steps(|sample| &sample.disks));
        // A namespace is reported once, so that sums stay right.
        if workload.network_owner().map(Workload::id) == Some(workload.id()) {
            set_growth(self.interfaces, "interface", &interval.steps(|sample| &sample.interfaces));
        }
        output.set(self.seconds, labels, cpu.first().and_then(|step| Some(step.growth?.0)));
        output.set(self.cpus, labels, now.cpus);
        output.set(self.peak_rss, labels, peak_rss);
        self.memory
            .into_iter()
            .zip(now.memory)
            .for_each(|(family, value)| output.set(family, labels, value));
        if let Some(temp) = now.temp {
            let values = [
                Some(temp.available),
                Some(temp.used),
                Some(temp.total),
                interval.temp_change().map(|(_, change)| change),
            ];
            self.temp
                .into_iter()
                .zip(values)
                .for_each(|(family, value)| output.set(family, labels, value));
        }
    }
}
