//! How a workload ended.

use crate::Workload;

/// How a container's first process ended, as its runtime tells it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Exit {
    /// The exit status. After a signal it is 128 plus the signal's number, as in a shell.
    pub code: Option<i32>,
    /// The number of the signal that ended it.
    pub signal: Option<i32>,
    /// Why it ended.
    pub reason: ExitReason,
}

/// Why a workload ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum ExitReason {
    /// It exited with the status 0.
    Completed,
    /// It exited with another status.
    Error,
    /// A signal ended it.
    Signal,
    /// The kernel killed it for want of memory.
    Oom,
    /// A reason that only a later host knows. The attribute `exit.reason` has its name.
    Other,
}

impl Exit {
    pub(crate) fn of(workload: Workload<'_>) -> Option<Exit> {
        let number = |name| workload.find(name)?.parse().ok();
        let reason = match workload.find("exit.reason")? {
            "completed" => ExitReason::Completed,
            "error" => ExitReason::Error,
            "signal" => ExitReason::Signal,
            "oom" => ExitReason::Oom,
            _ => ExitReason::Other,
        };
        Some(Exit { code: number("exit.code"), signal: number("exit.signal"), reason })
    }
}

impl ExitReason {
    /// Its name in lower case, for a label.
    pub fn as_str(self) -> &'static str {
        match self {
            ExitReason::Completed => "completed",
            ExitReason::Error => "error",
            ExitReason::Signal => "signal",
            ExitReason::Oom => "oom",
            ExitReason::Other => "other",
        }
    }
}
