//! The host's side of the `labelling` interface.

use std::collections::HashMap;
use std::sync::Arc;

use gaugelet_manifest::names::{MAX_WORKLOAD_LABEL_BYTES, check_workload_label};
use gaugelet_model::snapshot::{Workload, WorkloadId};
use wasmtime::Result;

use crate::bindings::gaugelet::plugin::labelling::Host;
use crate::budget::Charge;
use crate::failure::FailureKind;

/// The host's memory for a workload's value, beyond its text.
const VALUE_OVERHEAD: usize = 96;

/// The labels that an instance has set.
#[derive(Default)]
pub struct WorkloadLabels {
    pub names: Vec<String>,
    /// A value for each name, which is empty if it is not set.
    values: HashMap<WorkloadId, Vec<String>>,
    /// Rises with each change.
    pub revision: u64,
}

impl WorkloadLabels {
    pub fn of(&self, workload: WorkloadId) -> Vec<(String, String)> {
        let pairs = self.names.iter().zip(self.values.get(&workload).into_iter().flatten());
        let set = pairs.filter(|(_, value)| !value.is_empty());
        set.map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    /// How many workloads have any.
    pub fn workload_count(&self) -> usize {
        self.values.values().filter(|values| values.iter().any(|value| !value.is_empty())).count()
    }
}

pub struct LabellingHost {
    pub labels: WorkloadLabels,
    phase: Phase,
    bytes: usize,
    charge: Charge,
}

enum Phase {
    Configuring,
    /// With the sorted ids of the workloads that the plugin sees.
    Collecting(Vec<WorkloadId>),
    Idle,
}

impl LabellingHost {
    pub fn new(charge: Charge) -> LabellingHost {
        let labels = WorkloadLabels::default();
        LabellingHost { labels, phase: Phase::Configuring, bytes: 0, charge }
    }

    /// Starts a collection, and forgets the workloads that are no longer `visible`.
    pub fn begin<'a>(&mut self, visible: impl Iterator<Item = &'a Arc<Workload>>) {
        if self.labels.names.is_empty() {
            return;
        }
        let mut ids: Vec<_> = visible.map(|workload| workload.id).collect();
        ids.sort_unstable();
        let gone = self.labels.values.extract_if(|id, _| ids.binary_search(id).is_err());
        self.bytes -= gone.map(|(_, values)| bytes_of(&values)).sum::<usize>();
        self.phase = Phase::Collecting(ids);
    }

    pub fn end_call(&mut self) {
        self.phase = Phase::Idle;
    }
}

fn bytes_of(values: &[String]) -> usize {
    values.iter().map(|value| value.len() + VALUE_OVERHEAD).sum()
}

impl Host for LabellingHost {
    fn declare_label(&mut self, name: String) -> Result<Result<u32, String>> {
        if !matches!(self.phase, Phase::Configuring) {
            let message = "it declared a label outside `configure`";
            return Err(FailureKind::Contract.because(message).into());
        }
        let names = &mut self.labels.names;
        if let Err(refusal) = check_workload_label(&name, names) {
            return Ok(Err(refusal.to_string()));
        }
        names.push(name);
        Ok(Ok(names.len() as u32 - 1))
    }

    fn set_label(&mut self, workload: u64, label: u32, value: String) -> Result<()> {
        let WorkloadLabels { names, values, revision } = &mut self.labels;
        let breach = match &self.phase {
            _ if label as usize >= names.len() => Some("that it never declared"),
            Phase::Collecting(ids) if ids.binary_search(&workload).is_ok() => None,
            Phase::Collecting(_) => Some("on a workload that is not in this collection"),
            _ => Some("outside `collect`"),
        };
        if let Some(breach) = breach {
            return Err(FailureKind::Contract.because(format!("it set a label {breach}")).into());
        }
        let value = &value[..value.floor_char_boundary(MAX_WORKLOAD_LABEL_BYTES)];
        let values = values.entry(workload).or_default();
        if values.get(label as usize).map_or("", String::as_str) == value {
            return Ok(());
        }
        self.bytes -= bytes_of(values);
        values.resize(names.len(), String::new());
        values[label as usize] = value.to_owned();
        self.bytes += bytes_of(values);
        *revision += 1;
        // The collector holds a copy.
        Ok(self.charge.set(2 * self.bytes)?)
    }
}
