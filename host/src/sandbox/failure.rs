//! Why a plugin lost a call.

use crate::text::excerpt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Time,
    Memory,
    Series,
    Output,
    Log,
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

impl Reason {
    pub const ALL: [Reason; 10] = [
        Reason::Time,
        Reason::Memory,
        Reason::Series,
        Reason::Output,
        Reason::Log,
        Reason::Contract,
        Reason::Trap,
        Reason::Error,
        Reason::Clash,
        Reason::Late,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Reason::Time => "time",
            Reason::Memory => "memory",
            Reason::Series => "series",
            Reason::Output => "output",
            Reason::Log => "log",
            Reason::Contract => "contract",
            Reason::Trap => "trap",
            Reason::Error => "error",
            Reason::Clash => "clash",
            Reason::Late => "late",
        }
    }

    pub fn because(self, message: impl AsRef<str>) -> Failure {
        Failure { reason: self, message: excerpt(message.as_ref()).into_owned() }
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub reason: Reason,
    pub message: String,
}

impl From<wasmtime::Error> for Failure {
    fn from(error: wasmtime::Error) -> Failure {
        match error.downcast_ref::<Failure>() {
            Some(failure) => failure.clone(),
            None => Reason::Trap.because(error.root_cause().to_string()),
        }
    }
}
