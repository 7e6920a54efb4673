//! Kubernetes: names from a CRI runtime, and GPU allocations from the kubelet.

mod cri;
mod decoder;
mod describe;
mod grpc;
mod kubelet;
mod messages;

use std::path::PathBuf;

pub use self::cri::Cri;
pub use self::kubelet::Kubelet;
use gaugelet_model::health::Health;

#[derive(Clone)]
pub struct Socket {
    pub path: PathBuf,
    /// Otherwise it is one of the usual ones, and no fault until it has answered once.
    pub is_named: bool,
}

/// Whether a socket answers, for its health and the log.
struct Outage {
    is_expected: bool,
    is_told: bool,
}

impl Outage {
    fn new(socket: &Socket) -> Outage {
        Outage { is_expected: socket.is_named, is_told: false }
    }

    /// `cost` is what is lost meanwhile.
    fn note(&mut self, outcome: &anyhow::Result<()>, socket: &Socket, health: &Health, cost: &str) {
        let (source, path) = (health.report().name, socket.path.display());
        match outcome {
            Ok(()) => {
                health.set_up(true);
                self.is_expected = true;
                if std::mem::take(&mut self.is_told) {
                    tracing::info!("{source}: {path} answers");
                }
            }
            // Docker's own containerd has a socket, and CRI switched off.
            Err(_) if !self.is_expected => {}
            Err(error) => {
                health.set_up(false);
                health.count_error(format_args!("{path}: {}", error.root_cause()));
                if !std::mem::replace(&mut self.is_told, true) {
                    tracing::warn!(
                        "{source}: no answer at {path} ({}); {cost} until there is",
                        error.root_cause()
                    );
                }
            }
        }
    }
}
