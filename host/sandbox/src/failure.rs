//! Why a plugin lost a call.

use gaugelet_model::metrics::Clash;
use gaugelet_util::text::excerpt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    Time,
    Memory,
    Series,
    Output,
    Log,
    /// It made up too many different label sets.
    Churn,
    /// What it saved was too large.
    State,
    /// It used the interface against its documented rules.
    Contract,
    /// A panic, a stack overflow or another trap of its own.
    Trap,
    /// It returned an error.
    Error,
    /// It claimed another plugin's metric or route.
    Clash,
    /// Its collection was not ready when a request or the timer needed it.
    Late,
}

impl FailureKind {
    pub const ALL: [FailureKind; 12] = [
        FailureKind::Time,
        FailureKind::Memory,
        FailureKind::Series,
        FailureKind::Output,
        FailureKind::Log,
        FailureKind::Churn,
        FailureKind::State,
        FailureKind::Contract,
        FailureKind::Trap,
        FailureKind::Error,
        FailureKind::Clash,
        FailureKind::Late,
    ];

    pub fn label(self) -> &'static str {
        match self {
            FailureKind::Time => "time",
            FailureKind::Memory => "memory",
            FailureKind::Series => "series",
            FailureKind::Output => "output",
            FailureKind::Log => "log",
            FailureKind::Churn => "churn",
            FailureKind::State => "state",
            FailureKind::Contract => "contract",
            FailureKind::Trap => "trap",
            FailureKind::Error => "error",
            FailureKind::Clash => "clash",
            FailureKind::Late => "late",
        }
    }

    pub fn because(self, message: impl AsRef<str>) -> Failure {
        Failure {
            reason: self,
            message: excerpt(message.as_ref()).into_owned(),
            owners: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub reason: FailureKind,
    pub message: String,
    /// After a clash, every plugin that has one of the names.
    pub owners: Vec<String>,
}

impl From<Clash> for Failure {
    fn from(clash: Clash) -> Failure {
        Failure { owners: clash.owners, ..FailureKind::Clash.because(clash.message) }
    }
}

impl Failure {
    /// Whether a failure to start is the operator's to mend. After any other, the plugin is tried again.
    pub fn is_refusal(&self) -> bool {
        matches!(self.reason, FailureKind::Error | FailureKind::Clash)
    }
}

impl From<wasmtime::Error> for Failure {
    fn from(error: wasmtime::Error) -> Failure {
        let cause = error.root_cause().to_string();
        match error.downcast_ref::<Failure>() {
            Some(failure) => failure.clone(),
            // wasmtime has no type for this one.
            None if cause.starts_with("too much data is being copied") => {
                FailureKind::Memory.because(
                    "it passed the host more in one call than its memory limit, or than an eighth of the memory budget",
                )
            }
            None => FailureKind::Trap.because(cause),
        }
    }
}
