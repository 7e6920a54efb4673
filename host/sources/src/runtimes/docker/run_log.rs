//! What an engine's events say about the end of each run of its containers.
//!
//! An inspect reply cannot say it: `--rm` removes the container at once, and a restart resets its exit code.

use std::collections::VecDeque;
use std::time::Duration;

use crate::runtimes::exit::{Exit, SIGKILL};
use crate::runtimes::recent::Recent;

/// A container that restarts as fast as it can has about this many runs while one ending waits.
const MAX_EXITS: usize = 128;
/// Podman does not say which signal it sent, so a `kill` explains only an exit that follows this soon.
const KILL_WINDOW: Duration = Duration::from_secs(10);

/// An event that bears on how a run ends.
#[derive(Clone, Copy)]
pub enum RunEvent {
    Started,
    Signalled { signal: Option<i64> },
    OomKill,
    Died { code: i64 },
    Removed,
}

#[derive(Default)]
pub struct RunLog(Recent<Runs>);

#[derive(Default)]
struct Runs {
    /// Oldest first.
    exits: VecDeque<Exit>,
    current: CurrentRun,
    is_removed: bool,
}

#[derive(Default)]
struct CurrentRun {
    /// When the engine last sent a signal that may have been SIGKILL.
    killed_at: Option<Duration>,
    had_oom_kill: bool,
}

impl RunLog {
    /// No event has been missed from `unbroken_since` until `time`. Both are Unix times.
    pub fn add(&mut self, id: &str, event: RunEvent, time: Duration, unbroken_since: Duration) {
        let mut runs = self.0.remove(id).unwrap_or_default();
        let current = &mut runs.current;
        match event {
            RunEvent::Started => *current = CurrentRun::default(),
            RunEvent::Signalled { signal: None | Some(SIGKILL) } => current.killed_at = Some(time),
            RunEvent::Signalled { .. } => {}
            RunEvent::OomKill => current.had_oom_kill = true,
            RunEvent::Died { code } => runs.add_exit(code, time, unbroken_since),
            RunEvent::Removed => runs.is_removed = true,
        }
        let bytes = runs.exits.len() * size_of::<Exit>();
        self.0.insert(id, runs, bytes);
    }

    /// The exit of the run whose cgroup lived between these times, in Unix nanoseconds.
    pub fn exit(&self, id: &str, first_seen: u64, ended_at: u64) -> Option<Exit> {
        let mut exits = self.0.get(id)?.exits.iter();
        exits.find(|exit| exit.is_of_run(first_seen, ended_at)).copied()
    }

    /// Whether the engine has sent its last event about the container.
    pub fn is_removed(&self, id: &str) -> bool {
        self.0.get(id).is_some_and(|runs| runs.is_removed)
    }
}

impl Runs {
    fn add_exit(&mut self, code: i64, time: Duration, unbroken_since: Duration) {
        let run = std::mem::take(&mut self.current);
        let previous_at = self.exits.back().map_or(0, |previous| previous.at);
        if self.exits.len() == MAX_EXITS {
            self.exits.pop_front();
        }
        self.exits.push_back(Exit {
            code,
            at: time.as_nanos() as u64,
            only_since: previous_at.max(unbroken_since.as_nanos() as u64),
            was_killed: run.killed_at.is_some_and(|sent| time.saturating_sub(sent) <= KILL_WINDOW),
            had_oom_kill: run.had_oom_kill,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::RunEvent::{Died, OomKill, Signalled, Started};
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    /// The events are followed from second 10 on.
    fn log_of(events: &[(u64, RunEvent)]) -> RunLog {
        let mut log = RunLog::default();
        for (second, event) in events {
            log.add("a", *event, Duration::from_secs(*second), Duration::from_secs(10));
        }
        log
    }

    fn exit_of(log: &RunLog, first_seen: u64, ended_at: u64) -> Option<(i64, bool, bool)> {
        let exit = log.exit("a", first_seen * SECOND, ended_at * SECOND)?;
        Some((exit.code, exit.was_killed, exit.had_oom_kill))
    }

    #[test]
    fn each_run_has_its_own_exit_and_evidence() {
        let log = log_of(&[
            (19, OomKill),
            (20, Died { code: 137 }),
            (22, Started),
            (29, Signalled { signal: Some(9) }),
            (30, Died { code: 137 }),
            (32, Started),
            (39, Signalled { signal: Some(1) }),
            (40, Died { code: 137 }),
        ]);
        assert_eq!(exit_of(&log, 11, 19), Some((137, false, true)));
        assert_eq!(exit_of(&log, 21, 29), Some((137, true, false)));
        assert_eq!(exit_of(&log, 31, 45), Some((137, false, false)));
        assert_eq!(exit_of(&log, 41, 42), None, "its exit has not come yet");
        assert_eq!(exit_of(&log, 1, 5), None, "it ended while no events came");
    }

    #[test]
    fn a_signal_with_no_name_explains_only_an_exit_that_follows_soon() {
        for (died_at, expected) in [(21, true), (50, false)] {
            let log = log_of(&[(20, Signalled { signal: None }), (died_at, Died { code: 137 })]);
            assert_eq!(exit_of(&log, 11, died_at), Some((137, expected, false)));
        }
    }
}
