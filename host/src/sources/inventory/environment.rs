//! Granted environment keys of the processes in cgroups that no runtime describes.
//!
//! Reading `/proc/PID/environ` waits on the process's memory lock, which a process stuck in I/O can
//! hold for good. So it happens on a thread of its own, and a late answer joins a later collection.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

use crate::snapshot::WorkloadId;
use crate::sources::files::read_text;
use crate::text::matches;

const LONGEST_WAIT: Duration = Duration::from_millis(250);

type Attributes = Vec<(String, String)>;

pub struct Environments {
    proc: PathBuf,
    /// Answers of the one batch that may be under way. It disconnects when the batch is done.
    under_way: Option<Receiver<(WorkloadId, Attributes)>>,
}

impl Environments {
    pub fn new(proc: PathBuf) -> Environments {
        Environments { proc, under_way: None }
    }

    /// Starts on `wanted` unless an earlier batch is stuck, and returns the answers that are ready.
    pub fn read(
        &mut self,
        wanted: Vec<(WorkloadId, Vec<u32>)>,
        patterns: &BTreeSet<String>,
    ) -> Vec<(WorkloadId, Attributes)> {
        let mut answers = self.receive(Duration::ZERO);
        let wants_any = patterns.iter().any(|pattern| pattern.starts_with("env."));
        if self.under_way.is_none() && wants_any && !wanted.is_empty() {
            let (sender, receiver) = channel();
            let (proc, patterns) = (self.proc.clone(), patterns.clone());
            let started = thread::Builder::new().name("environ".to_owned()).spawn(move || {
                let found = wanted.into_iter().map(|(workload, pids)| {
                    let keys = pids.iter().flat_map(|pid| granted_keys(&proc, *pid, &patterns));
                    (workload, keys.collect())
                });
                found.map(|answer| sender.send(answer)).take_while(Result::is_ok).count()
            });
            match started {
                Ok(_) => self.under_way = Some(receiver),
                Err(error) => tracing::warn!("cannot start a thread to read environments: {error}"),
            }
            answers.extend(self.receive(LONGEST_WAIT));
        }
        answers
    }

    fn receive(&mut self, wait: Duration) -> Vec<(WorkloadId, Attributes)> {
        let deadline = Instant::now() + wait;
        let mut answers = Vec::new();
        while let Some(receiver) = &self.under_way {
            match receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(answer) => answers.push(answer),
                Err(RecvTimeoutError::Disconnected) => self.under_way = None,
                Err(RecvTimeoutError::Timeout) => break,
            }
        }
        answers
    }
}

/// None at all if the process is gone, or belongs to a user that we may not inspect.
fn granted_keys(proc: &Path, pid: u32, patterns: &BTreeSet<String>) -> Attributes {
    let environ = read_text(proc.join(format!("{pid}/environ"))).unwrap_or_default();
    let entries = environ.split('\0').filter_map(|entry| entry.split_once('='));
    let entries = entries.map(|(key, value)| (format!("env.{key}"), value));
    let granted = entries.filter(|(name, _)| patterns.iter().any(|pattern| matches(pattern, name)));
    granted.map(|(name, value)| (name, value.to_owned())).collect()
}
