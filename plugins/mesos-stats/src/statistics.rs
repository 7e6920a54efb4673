//! Reading a container's fields, and giving them as metrics and as JSON.

use gaugelet_sdk::cpu::Shares;
use gaugelet_sdk::{
    Family, Labels, Measure, Output, Result, Setup, Snapshot, Value, Workload, cpu,
};
use serde_json::{Map, Value as Json};

use crate::Dialect;
use crate::fields::{self, Field, Source};
use crate::identity::leaf_of;

/// What Mesos writes to `cpu.weight` for each CPU.
const WEIGHT_PER_CPU: f64 = 100.0;

/// The timestamp, and then each field, with NaN for one that is absent. Flat, to keep history small.
pub type Point = Vec<f64>;

pub struct Statistics {
    fields: Vec<(&'static Field, Family, Source<Measure>)>,
    shares: Shares,
    weight: Measure,
    shares_per_cpu: f64,
}

impl Statistics {
    pub fn new(setup: &mut Setup, dialect: Dialect, shares_per_cpu: f64) -> Result<Statistics> {
        let fields = fields::of(dialect).map(|field| {
            let declare =
                if field.metric.ends_with("_total") { Setup::counter } else { Setup::gauge };
            let source = match &field.source {
                Source::Cgroup(quantity) => Source::Cgroup(setup.measure(quantity)?),
                Source::Members(quantity) => Source::Members(setup.measure(quantity)?),
                Source::CpuLimit(quantity) => Source::CpuLimit(setup.measure(quantity)?),
                Source::CpuRequest => Source::CpuRequest,
            };
            Ok((field, declare(setup, field.metric, field.help)?, source))
        });
        Ok(Statistics {
            fields: fields.collect::<Result<_>>()?,
            shares: Shares::new(setup)?,
            weight: setup.measure(&cpu::WEIGHT)?,
            shares_per_cpu,
        })
    }

    /// The numbers in a point.
    pub fn width(&self) -> usize {
        1 + self.fields.len()
    }

    /// `None` if nothing at all could be read.
    pub fn read(
        &self,
        snapshot: &Snapshot,
        workload: Workload<'_>,
        has_mesos_cgroup: bool,
    ) -> Option<Point> {
        let request = || match workload.get(&self.weight) {
            Some(weight) if has_mesos_cgroup => Some(weight / WEIGHT_PER_CPU),
            _ => Some(self.shares.of(workload)? / self.shares_per_cpu),
        };
        let values = self.fields.iter().map(|(_, _, source)| match source {
            Source::Cgroup(measure) => workload.get(measure),
            Source::Members(measure) => {
                leaf_of(workload).filter(|_| has_mesos_cgroup).unwrap_or(workload).get(measure)
            }
            Source::CpuLimit(quota) => match workload.value(quota) {
                Value::Present(cpus) => Some(cpus),
                Value::Failed => None,
                _ => request(),
            },
            Source::CpuRequest => request(),
        });
        let point: Point = [snapshot.unix_time().as_secs_f64()]
            .into_iter()
            .chain(values.map(|value| value.unwrap_or(f64::NAN)))
            .collect();
        point[1..].iter().any(|value| !value.is_nan()).then_some(point)
    }

    fn present<'a>(
        &'a self,
        point: &'a [f64],
    ) -> impl Iterator<Item = (&'static Field, Family, f64)> + 'a {
        self.fields
            .iter()
            .zip(&point[1..])
            .filter(|(_, value)| !value.is_nan())
            .map(|((field, family, _), value)| (*field, *family, *value))
    }

    pub fn report(&self, point: &[f64], labels: &Labels, output: &mut Output) {
        self.present(point).for_each(|(_, family, value)| output.set(family, labels, value));
    }

    pub fn as_json(&self, point: &[f64]) -> Map<String, Json> {
        let fields = self.present(point).map(|(field, _, value)| {
            (
                field.name.to_owned(),
                if field.is_fractional() { value.into() } else { (value as u64).into() },
            )
        });
        fields.chain([("timestamp".to_owned(), point[0].into())]).collect()
    }
}
