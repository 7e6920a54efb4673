//! Telling a damaged file from a disk's fault, and logging a fault once.

use std::time::{Duration, Instant};

use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};

/// On a nearly full disk, small writes succeed and large ones fail. A fault that has come back
/// therefore counts as over only after this long without a failure.
const RELAPSE_TIME: Duration = Duration::from_secs(600);

/// Damage that SQLite cannot see, such as a blob with a wrong checksum. It says what is wrong.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Damaged(pub String);

/// Whether the file's content is at fault, as opposed to a full, read-only or failing disk.
pub fn is_damage(error: &anyhow::Error) -> bool {
    use rusqlite::Error::{IntegralValueOutOfRange, InvalidColumnType, Utf8Error};
    error.is::<Damaged>()
        || error.chain().filter_map(|cause| cause.downcast_ref()).any(|error| match error {
            InvalidColumnType(..) | IntegralValueOutOfRange(..) | Utf8Error(..) => true,
            other => matches!(other.sqlite_error_code(), Some(DatabaseCorrupt | NotADatabase)),
        })
}

/// Logs the start of a fault once, and its end once.
pub struct FaultLog {
    subject: String,
    consequence: &'static str,
    /// The time of the last failure, until the fault's end has been logged.
    failed_at: Option<Instant>,
    recovered_at: Option<Instant>,
}

impl FaultLog {
    /// The warning reads `SUBJECT: CAUSE; CONSEQUENCE`.
    pub fn new(subject: String, consequence: &'static str) -> FaultLog {
        FaultLog { subject, consequence, failed_at: None, recovered_at: None }
    }

    pub fn fail(&mut self, cause: &str) {
        if self.failed_at.replace(Instant::now()).is_none() {
            tracing::warn!("{}: {cause}; {}", self.subject, self.consequence);
        }
    }

    pub fn succeed(&mut self) {
        let Some(failed_at) = self.failed_at else { return };
        let is_relapse = self.recovered_at.is_some_and(|at| failed_at < at + RELAPSE_TIME);
        if !is_relapse || failed_at.elapsed() >= RELAPSE_TIME {
            self.failed_at = None;
            self.recovered_at = Some(Instant::now());
            tracing::info!("{}: it is written again", self.subject);
        }
    }
}
