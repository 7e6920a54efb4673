//! The bytes that a workload has read from and written to storage.

use std::iter::successors;

use gaugelet_sdk::block_io::{Operation, TotalBytes};
use gaugelet_sdk::{Measure, Quantity, Result, Setup, Workload};

pub struct Storage {
    total: TotalBytes,
    v2_file: Measure,
}

impl Storage {
    pub fn new(setup: &mut Setup) -> Result<Storage> {
        const V2_FILE: Quantity = Quantity::raw("cgroup2:io.stat", "#lines");
        Ok(Storage { total: TotalBytes::new(setup)?, v2_file: setup.measure(&V2_FILE)? })
    }

    /// Those read, and those written.
    pub fn bytes(&self, workload: Workload<'_>) -> [Option<f64>; 2] {
        let bytes = self.as_counted(workload);
        if has_any(bytes) || workload.get(&self.v2_file).is_some() {
            return bytes;
        }
        // On v1 a kernel may count no cgroup's I/O at all, and then its zeros are no readings.
        let root = successors(workload.parent(), |inner| inner.parent()).last();
        if root.is_some_and(|root| has_any(self.as_counted(root))) { bytes } else { [None; 2] }
    }

    fn as_counted(&self, workload: Workload<'_>) -> [Option<f64>; 2] {
        [Operation::Read, Operation::Write].map(|operation| self.total.of(workload, operation))
    }
}

fn has_any(bytes: [Option<f64>; 2]) -> bool {
    bytes.iter().any(|count| *count > Some(0.0))
}
