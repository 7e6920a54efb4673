//! Where a destination's batches go: to a receiver over HTTP, or into a file.

use std::sync::Arc;

use tokio::task::spawn_blocking;

use super::batch::Batch;
use super::endpoint::{Endpoint, Outcome};
use super::line_file::LineFile;
use crate::client::Client;
use crate::textfile::Textfile;

pub enum Sink {
    Endpoint {
        endpoint: Box<Endpoint>,
        client: Client,
        /// An empty request, which therefore puts nothing out of order.
        probe: Batch,
    },
    Textfile(Textfile),
    LineFile(Arc<LineFile>),
}

impl Sink {
    pub async fn send(&self, batch: &Batch) -> Outcome {
        match self {
            Sink::Endpoint { endpoint, client, .. } => endpoint.send(client, batch).await,
            // The next push replaces the whole text, so a failed one is not tried again.
            Sink::Textfile(file) => match write(file.clone(), Textfile::write, batch).await {
                Ok(()) => Outcome::Accepted { warning: None },
                Err(cause) => Outcome::Rejected { items: batch.items, cause },
            },
            Sink::LineFile(file) => {
                match write(file.clone(), |file, text| file.append(text), batch).await {
                    Ok(()) => Outcome::Accepted { warning: None },
                    Err(cause) => Outcome::Failed { cause, retry_after: None },
                }
            }
        }
    }

    /// Whether the receiver answers an empty request.
    pub async fn answers_probe(&self) -> bool {
        let Sink::Endpoint { probe, .. } = self else { return false };
        !matches!(self.send(probe).await, Outcome::Failed { .. })
    }
}

/// Writes on another thread, so that a stuck disk holds up no other destination.
async fn write<F: Send + 'static>(
    file: F,
    write: fn(&F, &[u8]) -> anyhow::Result<()>,
    batch: &Batch,
) -> Result<(), String> {
    let text = batch.body.clone();
    let written = spawn_blocking(move || write(&file, &text)).await;
    written.unwrap_or_else(|error| Err(error.into())).map_err(|error| format!("{error:#}"))
}
