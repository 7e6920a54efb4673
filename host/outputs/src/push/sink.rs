//! Where a destination's batches go: to a receiver over HTTP, or into a file.

use tokio::task::spawn_blocking;

use super::endpoint::{Endpoint, Outcome};
use super::queue::Batch;
use crate::client::Client;
use crate::textfile::Textfile;

pub enum Sink {
    Endpoint {
        endpoint: Box<Endpoint>,
        client: Client,
        /// A request with no samples, which therefore puts none out of order.
        probe: Batch,
    },
    Textfile(Textfile),
}

impl Sink {
    pub async fn send(&self, batch: &Batch) -> Outcome {
        match self {
            Sink::Endpoint { endpoint, client, .. } => endpoint.send(client, batch).await,
            Sink::Textfile(file) => match write(file.clone(), batch).await {
                Ok(()) => Outcome::Accepted { warning: None },
                Err(error) => {
                    Outcome::Rejected { samples: batch.samples, cause: format!("{error:#}") }
                }
            },
        }
    }

    /// Whether the receiver answers a request with no samples.
    pub async fn answers_probe(&self) -> bool {
        let Sink::Endpoint { probe, .. } = self else { return false };
        !matches!(self.send(probe).await, Outcome::Failed { .. })
    }
}

/// Writes on another thread, so that a stuck disk holds up no other destination.
async fn write(file: Textfile, batch: &Batch) -> anyhow::Result<()> {
    let text = batch.body.clone();
    spawn_blocking(move || file.write(&text)).await?
}
