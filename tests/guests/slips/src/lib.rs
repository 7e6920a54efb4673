//! Reports one reading of the workloads that have one attribute. `plugin.py` is the same in Python.

use gaugelet_sdk::{Family, Output, Plugin, Reading, Result, Setup, Snapshot};

#[derive(serde::Deserialize)]
struct Settings {
    attribute: String,
    table: String,
    key: String,
}

struct Slips {
    attribute: String,
    reading: Reading<f64>,
    family: Family,
}

impl Plugin for Slips {
    type Settings = Settings;

    fn configure(Settings { attribute, table, key }: Settings, setup: &mut Setup) -> Result<Slips> {
        println!("printed {table}");
        eprint!("printed to stderr");
        setup.workload_label("slip")?;
        let family = setup.gauge("slips_value", "The reading.")?;
        Ok(Slips { attribute, reading: setup.reading(&table, &key)?, family })
    }

    fn collect(&mut self, snapshot: &Snapshot, output: &mut Output) -> Result<()> {
        for workload in snapshot.containers() {
            if workload.attribute(&self.attribute).is_some() {
                output.set(self.family, workload.labels(), workload.get(&self.reading));
            }
        }
        Ok(())
    }
}

gaugelet_sdk::export!(Slips);
