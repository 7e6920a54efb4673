//! The lines that containers write, each seen once.

use crate::{Reading, Result, Setup, Workload};

/// Follows the log of every Docker container. The manifest needs `docker:logs` in `tables`, and
/// `logs = true` in `[asks]`.
///
/// ```no_run
/// # use gaugelet_sdk::{ContainerLog, Snapshot};
/// # fn count(log: &ContainerLog, snapshot: &Snapshot, errors: &mut usize) {
/// for workload in snapshot.ended().chain(snapshot.workloads()) {
///     *errors += log.lines(workload).filter(|line| line.contains("ERROR")).count();
/// }
/// # }
/// ```
pub struct ContainerLog {
    lines: Reading<str>,
    missed_lines: Reading<u64>,
    gaps: Reading<u64>,
}

/// What the plugin has not been given of a log, since its last collection that succeeded.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Missed {
    /// The lines that the host read, and had no room to keep.
    pub lines: u64,
    /// The places at which an unknown number of lines may be lost, as when a log is rotated away.
    pub gaps: u64,
}

impl ContainerLog {
    /// Subscribes to the lines.
    ///
    /// # Errors
    /// As for [`Setup::reading`].
    pub fn new(setup: &mut Setup) -> Result<ContainerLog> {
        Ok(ContainerLog {
            lines: setup.reading("docker:logs", "lines")?,
            missed_lines: setup.reading("docker:logs", "missed_lines")?,
            gaps: setup.reading("docker:logs", "gaps")?,
        })
    }

    /// What it has written since the plugin's last collection that succeeded, oldest first and
    /// without line ends. An [ended](crate::Snapshot::ended) container has its last lines.
    pub fn lines<'a>(&self, workload: Workload<'a>) -> impl Iterator<Item = &'a str> + use<'a> {
        workload.get(&self.lines).unwrap_or_default().split_terminator('\n')
    }

    /// What those lines leave out. `None` if its log is not being read, as without the grant.
    pub fn missed(&self, workload: Workload<'_>) -> Option<Missed> {
        Some(Missed { lines: workload.get(&self.missed_lines)?, gaps: workload.get(&self.gaps)? })
    }
}
