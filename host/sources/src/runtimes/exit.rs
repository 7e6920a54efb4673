//! How one run of a container ended.
//!
//! Every runtime gives 128 + N for a process that signal N killed, and a program can also exit with that code by
//! itself. So a signal is named only if the code fits and there is other evidence of it.

use gaugelet_model::snapshot::attribute::{EXIT_CODE, EXIT_REASON, EXIT_SIGNAL};

use super::attributes::Attribute;

const SIGKILL: i64 = 9;

/// The signal that an exit code stands for, if it stands for one.
pub fn signal_of(code: i64) -> Option<i64> {
    (129..=192).contains(&code).then(|| code - 128)
}

/// All times are in Unix nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Exit {
    pub code: i64,
    pub at: u64,
    /// The container had no other exit from this time until `at`.
    pub only_since: u64,
    /// Whether the runtime sent the signal that the code stands for.
    pub was_signalled: bool,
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
            Some(signal) if self.was_signalled => ("signal", Some(signal)),
            Some(SIGKILL) if self.had_oom_kill => ("oom", Some(SIGKILL)),
            _ if self.code == 0 => ("completed", None),
            _ => ("error", None),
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
    fn a_signal_needs_both_its_code_and_evidence() {
        for (code, was_signalled, had_oom_kill, expected) in [
            (0, false, true, "0 completed"),
            (1, false, true, "1 error"),
            (137, false, false, "137 error"),
            (137, false, true, "137 oom 9"),
            (137, true, true, "137 signal 9"),
            (143, true, false, "143 signal 15"),
            (143, false, true, "143 error"),
            (255, true, false, "255 error"),
        ] {
            let attributes =
                Exit { code, was_signalled, had_oom_kill, ..Exit::default() }.attributes();
            let values: Vec<_> = attributes.into_iter().map(|(_, value)| value).collect();
            assert_eq!(values.join(" "), expected);
        }
    }
}
