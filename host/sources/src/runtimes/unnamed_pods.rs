//! Pods that no runtime names.
//!
//! A usual CRI socket that does not answer is no fault by itself, because Docker's own containerd has CRI
//! switched off. It becomes one when the machine has pods.

use std::time::{Duration, Instant};

use crate::kubernetes::Cri;
use gaugelet_model::health::SourceReport;

/// For a runtime that answers to list a machine's first pod, whose cgroup comes before its sandbox.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct UnnamedPods {
    since: Option<Instant>,
    fault: Option<String>,
}

impl UnnamedPods {
    pub fn update(&mut self, are_unnamed: bool, runtimes: &[Cri]) {
        if !are_unnamed || runtimes.is_empty() {
            if std::mem::take(self).fault.is_some() {
                tracing::info!("cri: there are no longer pods that nothing names");
            }
            return;
        }
        let since = *self.since.get_or_insert_with(Instant::now);
        if since.elapsed() < GRACE && runtimes.iter().any(|runtime| runtime.error().is_none()) {
            return;
        }
        let describe = |runtime: &Cri| {
            let error = runtime.error().unwrap_or_else(|| "it lists no pod".to_owned());
            format!("{}: {error}", runtime.socket().display())
        };
        let sockets: Vec<_> = runtimes.iter().map(describe).collect();
        let fault = format!("there are pods that nothing names ({})", sockets.join("; "));
        if self.fault.is_none() {
            tracing::warn!("cri: {fault}; give this user the socket, or name it with --cri");
        }
        self.fault = Some(fault);
    }

    /// The CRI source's report, given that of its sockets.
    pub fn apply_to(&self, report: Option<SourceReport>) -> Option<SourceReport> {
        if self.fault.is_none() {
            return report;
        }
        let report = report.unwrap_or_default();
        Some(SourceReport { name: "cri", up: false, last_error: self.fault.clone(), ..report })
    }
}
