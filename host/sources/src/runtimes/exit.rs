//! How one run of a container ended.
//!
//! Every runtime gives the code 128 + N for a process that signal N killed. A shell, an init program
//! and the JVM pass a signal on in the same way, and no runtime says more.
//! <https://man7.org/linux/man-pages/man7/signal.7.html>

use gaugelet_model::snapshot::attribute::{EXIT_CODE, EXIT_REASON, EXIT_SIGNAL};

use super::attributes::Attribute;

pub const SIGKILL: i64 = 9;

/// The signal that an exit code stands for. It is a standard one that can end a process.
fn signal_of(code: i64) -> Option<i64> {
    code.checked_sub(128).filter(|signal| matches!(signal, 1..=16 | 24..=27 | 29..=31))
}

/// All times are in Unix nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Exit {
    pub code: i64,
    pub at: u64,
    /// The container had no other exit from this time until `at`.
    pub only_since: u64,
    /// Whether the runtime sent SIGKILL just before.
    pub was_killed: bool,
    /// Whether the OOM killer struck in this run. It may have killed some other process.
    pub had_oom_kill: bool,
}

impl Exit {
    /// Whether this exit is that of the run whose cgroup existed at `first_seen` and had ended by `ended_at`.
    pub fn is_of_run(&self, first_seen: u64, ended_at: u64) -> bool {
        self.at >= first_seen && self.only_since <= ended_at
    }

    pub fn attributes(&self) -> Vec<Attribute> {
        let (reason, signal) = match signal_of(self.code) {
            Some(SIGKILL) if self.had_oom_kill && !self.was_killed => ("oom", Some(SIGKILL)),
            Some(signal) => ("signal", Some(signal)),
            None if self.code == 0 => ("completed", None),
            None => ("error", None),
        };
        let mut attributes = vec![
            (EXIT_CODE.to_owned(), self.code.to_string()),
            (EXIT_REASON.to_owned(), reason.to_owned()),
        ];
        attributes.extend(signal.map(|signal| (EXIT_SIGNAL.to_owned(), signal.to_string())));
        attributes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_code_names_the_signal_and_an_oom_kill_needs_evidence() {
        for (code, was_killed, had_oom_kill, expected) in [
            (0, false, true, "0 completed"),
            (1, false, true, "1 error"),
            (137, false, false, "137 signal 9"),
            (137, false, true, "137 oom 9"),
            (137, true, true, "137 signal 9"),
            (139, false, false, "139 signal 11"),
            (143, false, true, "143 signal 15"),
            (128, false, false, "128 error"),
            (147, false, false, "147 error"),
            (255, true, false, "255 error"),
        ] {
            let attributes =
                Exit { code, was_killed, had_oom_kill, ..Exit::default() }.attributes();
            let values: Vec<_> = attributes.into_iter().map(|(_, value)| value).collect();
            assert_eq!(values.join(" "), expected);
        }
    }
}
