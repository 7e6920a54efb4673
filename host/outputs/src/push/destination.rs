//! One destination of pushes: its queue, and where the queue is delivered.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use super::batching;
use super::delivery::Worker;
use super::endpoint::Endpoint;
use super::labels::ExtraLabels;
use super::queue::Queue;
use super::round::Round;
use super::sink::Sink;
use crate::client::Client;
use crate::textfile::Textfile;

pub enum Target {
    Endpoint(Box<Endpoint>),
    Textfile(PathBuf),
}

pub struct Destination {
    pub queue: Arc<Queue>,
    sink: Arc<Sink>,
}

impl Destination {
    pub fn new(name: &str, target: Target, extra: &ExtraLabels) -> Result<Destination> {
        let sink = match target {
            Target::Textfile(file) => Sink::Textfile(Textfile::new(&file)?),
            Target::Endpoint(endpoint) => Sink::Endpoint {
                client: Client::new(&endpoint.url, endpoint.credentials.clone(), endpoint.timeout)?,
                probe: endpoint.protocol.encode(&[], 0, extra)?,
                endpoint,
            },
        };
        let max_bytes = match &sink {
            Sink::Endpoint { endpoint, .. } => endpoint.queue_bytes,
            // Only the newest text is worth writing.
            Sink::Textfile(_) => 0,
        };
        Ok(Destination { queue: Queue::new(name.to_owned(), max_bytes).into(), sink: sink.into() })
    }

    pub fn is_textfile(&self) -> bool {
        matches!(*self.sink, Sink::Textfile(_))
    }

    pub fn worker(&self) -> Worker {
        Worker::new(self.queue.clone(), self.sink.clone())
    }

    /// Encodes a round, and queues its batches. A textfile ignores rounds.
    pub fn add(&self, round: &Round, extra: &ExtraLabels) {
        let Sink::Endpoint { endpoint, .. } = &*self.sink else { return };
        for points in batching::split(round, endpoint.limits, extra) {
            match endpoint.protocol.encode(points, round.unix_nanos, extra) {
                Ok(batch) => self.queue.add(batch),
                Err(error) => tracing::error!("push to {}: {error:#}", self.queue.name()),
            }
        }
    }
}
