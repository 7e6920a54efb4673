//! Why a call into a plugin failed.

use gaugelet_model::metrics::Clash;
use gaugelet_util::text::excerpt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    Time,
    Memory,
    Series,
    Output,
    Log,
    /// The plugin defined too many different label sets.
    Churn,
    /// The saved state was too large.
    State,
    /// The plugin used the interface against its documented rules.
    Contract,
    /// A panic, a stack overflow or another trap in the plugin's own code.
    Trap,
    /// The plugin returned an error.
    Error,
    /// The plugin claimed another plugin's metric or route.
    Clash,
    /// The collection was not ready when a request or the timer needed it.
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
    /// After a clash, every plugin that owns one of the names.
    pub owners: Vec<String>,
}

impl From<Clash> for Failure {
    fn from(clash: Clash) -> Failure {
        Failure { owners: clash.owners, ..FailureKind::Clash.because(clash.message) }
    }
}

impl Failure {
    /// Whether a failure to start needs the operator's action. After any other failure, the plugin is tried again.
    pub fn is_refusal(&self) -> bool {
        matches!(self.reason, FailureKind::Error | FailureKind::Clash)
    }
}
