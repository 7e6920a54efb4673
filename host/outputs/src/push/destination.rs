//! One place that is pushed to: its queue, and the thread that empties it.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use anyhow::Result;
use parking_lot::Mutex;

use super::batching::{self, BatchLimits};
use super::delivery::{Delivery, Worker};
use super::endpoint::{Endpoint, Protocol};
use super::labels::ExtraLabels;
use super::queue::{Batch, Queue};
use super::round::Round;
use crate::client::Client;
use crate::textfile::Textfile;

pub enum Target {
    Endpoint(Box<Endpoint>),
    Textfile(PathBuf),
}

pub struct Destination {
    pub queue: Arc<Queue>,
    /// `None` for a file.
    pub encoding: Option<Encoding>,
    unstarted: Mutex<Option<Worker>>,
}

#[derive(Clone, Copy)]
pub struct Encoding {
    protocol: Protocol,
    limits: BatchLimits,
}

impl Destination {
    pub fn new(name: String, target: Target, extra: &ExtraLabels) -> Result<Destination> {
        match target {
            Target::Endpoint(endpoint) => Destination::endpoint(name, *endpoint, extra),
            Target::Textfile(file) => Ok(Destination::textfile(name, Textfile::new(&file)?)),
        }
    }

    fn endpoint(name: String, endpoint: Endpoint, extra: &ExtraLabels) -> Result<Destination> {
        let encoding = Encoding { protocol: endpoint.protocol, limits: endpoint.limits };
        let queue = Arc::new(Queue::new(name, endpoint.queue_bytes));
        let probe = endpoint.protocol.encode(&[], 0, extra)?;
        let mut client =
            Client::new(&endpoint.url, endpoint.credentials.clone(), endpoint.timeout)?;
        let send = move |batch: &Batch| endpoint.send(&mut client, batch);
        let worker = Worker::new(queue.clone(), Box::new(send), Some(probe));
        Ok(Destination { queue, encoding: Some(encoding), unstarted: Mutex::new(Some(worker)) })
    }

    fn textfile(name: String, file: Textfile) -> Destination {
        // Only the newest text is worth writing.
        let queue = Arc::new(Queue::new(name, 0));
        let write = move |batch: &Batch| match file.write(&batch.body) {
            Ok(()) => Delivery::Taken { warning: None },
            Err(error) => {
                Delivery::Rejected { samples: batch.samples, cause: format!("{error:#}") }
            }
        };
        let worker = Worker::new(queue.clone(), Box::new(write), None);
        Destination { queue, encoding: None, unstarted: Mutex::new(Some(worker)) }
    }

    /// The thread begins at the first push, because `run` must fork before any does.
    pub fn start(&self) {
        if let Some(worker) = self.unstarted.lock().take()
            && let Err(error) = thread::Builder::new().name("push".into()).spawn(|| worker.run())
        {
            tracing::error!("push to {}: {error}", self.queue.name());
        }
    }

    /// A file takes no rounds.
    pub fn add(&self, round: &Round, extra: &ExtraLabels) {
        let Some(Encoding { protocol, limits }) = self.encoding else { return };
        for points in batching::split(round, limits, extra) {
            match protocol.encode(points, round.unix_nanos, extra) {
                Ok(batch) => self.queue.add(batch),
                Err(error) => tracing::error!("push to {}: {error:#}", self.queue.name()),
            }
        }
    }
}
