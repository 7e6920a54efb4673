//! Reporting the CRI source as down when the machine has pods that no runtime names.
//!
//! A default CRI socket that does not answer is not a fault by itself, because Docker's own containerd has CRI
//! switched off. It becomes one when the machine has pods.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gaugelet_model::health::SourceReport;

use super::cri::Cri;

/// How long a working runtime gets to list the machine's first pod. A pod's cgroup appears before its sandbox does.
const GRACE_PERIOD: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct UnnamedPods {
    since: Option<Instant>,
    fault: Option<String>,
}

impl UnnamedPods {
    pub fn update(&mut self, are_unnamed: bool, runtimes: &[Arc<Cri>]) {
        if !are_unnamed || runtimes.is_empty() {
            self.since = None;
            if self.fault.take().is_some() {
                tracing::info!("cri: there are no longer pods that nothing names");
            }
            return;
        }
        let since = *self.since.get_or_insert_with(Instant::now);
        if since.elapsed() < GRACE_PERIOD
            && runtimes.iter().any(|runtime| runtime.poller.error().is_none())
        {
            return;
        }
        let describe = |runtime: &Arc<Cri>| {
            let error = runtime.poller.error().unwrap_or_else(|| "it lists no pod".to_owned());
            format!("{}: {error}", runtime.poller.socket.path.display())
        };
        let sockets: Vec<_> = runtimes.iter().map(describe).collect();
        let fault = format!("there are pods that nothing names ({})", sockets.join("; "));
        if self.fault.is_none() {
            tracing::warn!("cri: {fault}; give this user the socket, or name it with --cri");
        }
        self.fault = Some(fault);
    }

    /// Turns the merged report of the sockets into the report of the CRI source.
    pub fn apply_to(&self, report: Option<SourceReport>) -> Option<SourceReport> {
        if self.fault.is_none() {
            return report;
        }
        let report = report.unwrap_or_default();
        Some(SourceReport { name: "cri", up: false, last_error: self.fault.clone(), ..report })
    }
}
