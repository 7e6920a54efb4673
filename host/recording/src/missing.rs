//! Endings for workloads that went with none stored: while no daemon ran, or in format 1.

use std::collections::HashSet;
use std::sync::Arc;

use gaugelet_model::snapshot::attribute::{ENDED_AT, FINAL};
use gaugelet_model::snapshot::{Ended, Frame, Tables, Workload};

/// Ends each workload of the sorted `before` that `frame` neither has nor ends. Such an ending is
/// not final, and has the workload's rows of `last_rows`.
pub fn end_missing(frame: &mut Frame, before: &[Arc<Workload>], last_rows: &Tables) {
    let ended = frame.ended.iter().flat_map(|ended| &ended.workloads);
    let known: HashSet<_> =
        frame.snapshot.workloads.iter().chain(ended).map(|workload| workload.id).collect();
    let now = frame.snapshot.unix_nanos;
    let missing = before.iter().filter(|workload| !known.contains(&workload.id));
    let missing: Vec<_> = missing.map(|workload| found_gone(workload, now)).collect();
    if !missing.is_empty() {
        frame.ended.push(Arc::new(Ended::new(missing, last_rows, now)));
    }
}

fn found_gone(workload: &Workload, unix_nanos: u64) -> Arc<Workload> {
    let millis = unix_nanos / 1_000_000;
    let mut attributes = workload.attributes.clone();
    attributes.retain(|(name, _)| name != ENDED_AT && name != FINAL);
    attributes.push((ENDED_AT.to_owned(), format!("{}.{:03}", millis / 1000, millis % 1000)));
    attributes.push((FINAL.to_owned(), "false".to_owned()));
    Arc::new(Workload { id: workload.id, attributes })
}
