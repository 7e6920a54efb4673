//! Each workload's largest processes, by name. Command lines can hold secrets, and are not read.

use gaugelet_sdk::{Family, Labels, Output, Reading, Result, Setup, Workload};

const TABLE: &str = "process:list";
const MAX_LISTED: usize = 20;

pub struct Processes {
    count_family: Family,
    rss_family: Family,
    name: Reading<str>,
    rss: Reading<u64>,
}

impl Processes {
    pub fn new(setup: &mut Setup) -> Result<Processes> {
        Ok(Processes {
            count_family: setup.gauge("summary_processes", "The workload's own processes.")?,
            rss_family: setup
                .gauge("summary_process_rss_bytes", "Resident memory of its largest processes.")?,
            name: setup.reading(TABLE, "name")?,
            rss: setup.reading(TABLE, "rss_bytes")?,
        })
    }

    pub fn report(&self, workload: Workload<'_>, labels: &Labels, output: &mut Output) {
        let mut rows: Vec<_> = workload.rows(&self.name).collect();
        if rows.is_empty() {
            return;
        }
        output.set(self.count_family, labels, rows.len() as f64);
        rows.sort_by_key(|row| std::cmp::Reverse(row.get(&self.rss)));
        for row in rows.into_iter().take(MAX_LISTED) {
            let name = row.get(&self.name).unwrap_or_default();
            let labels = labels.with(&[("pid", row.key()), ("name", name)]);
            output.set(self.rss_family, &labels, row.get(&self.rss).map(|bytes| bytes as f64));
        }
    }
}
