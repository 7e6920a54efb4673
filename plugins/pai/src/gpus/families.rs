//! The families that each dialect has for a card, and for a job's use of one.

use gaugelet_sdk::Value::{Absent, Present};
use gaugelet_sdk::gpu::card;
use gaugelet_sdk::{Family, Measure, Quantity, Result, Setup};

use crate::{Dialect, dcgm};

/// A label whose value is filled in when the series is reported.
pub const NODE_NAME: &str = "node_name";

const BUSY: Quantity = card("utilization_percent");
const MEMORY_FULL: Quantity = Quantity::computed(
    &[Quantity::ratio(&[card("memory_used_bytes"), card("memory_total_bytes")])],
    |share| share[0].map(|share| 100.0 * share),
);

/// Upstream gives 0 for a card without ECC, and its alerts are written for that.
macro_rules! ecc {
    ($key:literal) => {
        Quantity::computed(
            &[card($key)],
            |count| if count[0] == Absent { Present(0.0) } else { count[0] },
        )
    };
}

const ECC: [(&str, &str, Quantity); 4] = [
    ("single", "volatile_single", ecc!("ecc_corrected_volatile")),
    ("double", "volatile_double", ecc!("ecc_uncorrected_volatile")),
    ("", "aggregated_single", ecc!("ecc_corrected_aggregate")),
    ("", "aggregated_double", ecc!("ecc_uncorrected_aggregate")),
];

/// One series of each card.
pub struct Series {
    name: String,
    pub family: Family,
    pub measure: Measure,
    pub labels: Vec<(&'static str, &'static str)>,
    /// It is given even for a card that the `nvidiasmi_` families leave out.
    pub is_dcgm: bool,
}

pub struct Families {
    pub of_cards: Vec<Series>,
    pub of_jobs: Vec<Series>,
}

impl Families {
    pub fn named(&self, name: &str) -> Result<Family> {
        let series = self.of_cards.iter().chain(&self.of_jobs).find(|series| series.name == name);
        Ok(series.ok_or_else(|| format!("this dialect has no `{name}`"))?.family)
    }

    pub fn new(setup: &mut Setup, dialect: Dialect) -> Result<Families> {
        let (mut cards, mut jobs) = (Vec::new(), Vec::new());
        let mut add = |list: &mut Vec<Series>,
                       name: &str,
                       help: &str,
                       series: Vec<(Quantity, Vec<(&'static str, &'static str)>)>|
         -> Result<()> {
            let family = setup.gauge(name, help)?;
            for (quantity, labels) in series {
                list.push(Series {
                    name: name.to_owned(),
                    family,
                    measure: setup.measure(&quantity)?,
                    labels,
                    is_dcgm: name.contains("dcgm_"),
                });
            }
            Ok(())
        };
        let plain = |quantity| vec![(quantity, Vec::new())];

        let busy_help = "Percent of the time that the card ran a kernel.";
        let (memory, memory_help, job_names) = match dialect {
            Dialect::Classic => (
                card("memory_utilization_percent"),
                "Percent of the time that the card's memory was busy.",
                ["container_GPUPerc", "container_GPUMemPerc"],
            ),
            _ => (
                MEMORY_FULL,
                "Percent of the card's memory in use.",
                ["task_gpu_percent", "task_gpu_mem_percent"],
            ),
        };
        add(&mut cards, "nvidiasmi_utilization_gpu", busy_help, plain(BUSY))?;
        add(&mut cards, "nvidiasmi_utilization_memory", memory_help, plain(memory))?;
        add(&mut jobs, job_names[0], busy_help, plain(BUSY))?;
        add(&mut jobs, job_names[1], memory_help, plain(memory))?;
        if dialect != Dialect::Classic {
            add(
                &mut cards,
                "nvidiasmi_temperature",
                "Core temperature in Celsius.",
                plain(card("temperature_celsius")),
            )?;
            let ecc = ECC.iter().filter_map(|(current, dlts, count)| match dialect {
                Dialect::Dlts => Some((*count, vec![("type", *dlts)])),
                _ => (!current.is_empty())
                    .then(|| (*count, vec![("type", *current), (NODE_NAME, "")])),
            });
            add(&mut cards, "nvidiasmi_ecc_error_count", "ECC errors.", ecc.collect())?;
        }
        if dialect == Dialect::Current {
            // The spelling is upstream's.
            add(
                &mut cards,
                "gpu_utilization",
                busy_help,
                vec![(BUSY, vec![("vender", "nvidia")])],
            )?;
            add(
                &mut cards,
                "gpu_mem_utilization",
                memory_help,
                vec![(memory, vec![("vender", "nvidia")])],
            )?;
        }
        if dialect == Dialect::Dlts {
            let retired =
                [("single", "retired_pages_corrected"), ("double", "retired_pages_uncorrected")];
            add(
                &mut cards,
                "nvidiasmi_retired_page_count",
                "Retired pages.",
                retired.map(|(kind, key)| (card(key), vec![("type", kind)])).into(),
            )?;
            for (name, quantity) in dcgm::FIELDS {
                let help = format!("DCGM's field {name}.");
                add(&mut cards, &format!("dcgm_{name}"), &help, plain(*quantity))?;
                add(&mut jobs, &format!("task_dcgm_{name}"), &help, plain(*quantity))?;
            }
        }
        Ok(Families { of_cards: cards, of_jobs: jobs })
    }
}
