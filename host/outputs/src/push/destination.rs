//! One destination of pushes: what it is sent, its queue, and where the queue is delivered.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use gaugelet_model::metrics::Line;
use gaugelet_util::text::suggest;
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use super::batch::{Batch, Content};
use super::batching::{self, BatchLimits};
use super::delivery::Worker;
use super::endpoint::Endpoint;
use super::labels::ExtraLabels;
use super::line_file::LineFile;
use super::lines::{self, LineSelection};
use super::protocol::MetricProtocol;
use super::queue::Queue;
use super::round::Round;
use super::sink::Sink;
use crate::client::Client;
use crate::textfile::Textfile;

/// A destination that takes each batch within this time costs the disk no write.
const STORING_DELAY: Duration = Duration::from_secs(2);
/// How long the exit waits for the queue file, which has had the whole flush already.
const STORING_DEADLINE: Duration = Duration::from_secs(2);

pub struct Target {
    pub kind: TargetKind,
    pub limits: BatchLimits,
    pub queue_bytes: usize,
}

pub enum TargetKind {
    Metrics(&'static dyn MetricProtocol, Box<Endpoint>),
    Textfile(PathBuf),
    Webhook(LineSelection, Box<Endpoint>),
    /// The number is the size at which the file is rotated.
    LineFile(LineSelection, PathBuf, Option<u64>),
}

/// What a destination is sent.
enum Input {
    Rounds(&'static dyn MetricProtocol),
    Text,
    Lines(LineSelection),
}

pub struct Destination {
    pub queue: Arc<Queue>,
    input: Input,
    limits: BatchLimits,
    sink: Arc<Sink>,
}

impl Destination {
    pub fn new(name: &str, target: Target, extra: &ExtraLabels) -> Result<Destination> {
        // No later line makes up for a lost one, and a webhook can tell a repeat by its key.
        let is_webhook = matches!(target.kind, TargetKind::Webhook(..));
        let storing_delay = if is_webhook { Duration::ZERO } else { STORING_DELAY };
        let (input, sink) = match target.kind {
            TargetKind::Metrics(protocol, endpoint) => {
                (Input::Rounds(protocol), connect(endpoint, protocol.encode(&[], 0, extra)?)?)
            }
            TargetKind::Textfile(file) => (Input::Text, Sink::Textfile(Textfile::new(&file)?)),
            TargetKind::Webhook(selection, endpoint) => {
                (Input::Lines(selection), connect(endpoint, Batch::new(Vec::new(), 0))?)
            }
            TargetKind::LineFile(selection, path, max_bytes) => {
                (Input::Lines(selection), Sink::LineFile(LineFile::new(path, max_bytes)?.into()))
            }
        };
        let (content, max_bytes) = match input {
            Input::Rounds(_) => (Content::Samples, target.queue_bytes),
            // Only the newest text is worth writing.
            Input::Text => (Content::Samples, 0),
            Input::Lines(_) => (Content::Lines, target.queue_bytes),
        };
        let queue = Queue::new(name.to_owned(), content, max_bytes, storing_delay).into();
        Ok(Destination { queue, input, limits: target.limits, sink: sink.into() })
    }

    pub fn is_textfile(&self) -> bool {
        matches!(self.input, Input::Text)
    }

    /// Names this destination's batches in the queue file, so that no other receiver ever gets
    /// them. It is a hash, because a URL or a header can hold a key. A textfile's are not stored.
    pub fn receiver_id(&self) -> Option<String> {
        let parts = match &*self.sink {
            Sink::Endpoint { endpoint, .. } => endpoint.receiver(),
            Sink::LineFile(file) => vec!["file".to_owned(), file.path.display().to_string()],
            Sink::Textfile(_) => return None,
        };
        let hash = Sha256::digest(format!("{}\n{}", self.queue.name, parts.join("\n")));
        Some(hash.iter().take(16).map(|byte| format!("{byte:02x}")).collect())
    }

    pub fn worker(&self) -> Worker {
        Worker::new(self.queue.clone(), self.sink.clone())
    }

    /// Encodes a round and queues its batches, if this destination takes rounds.
    pub fn add_round(&self, round: &Round, extra: &ExtraLabels) {
        let Input::Rounds(protocol) = self.input else { return };
        for points in batching::split(round, self.limits, extra) {
            match protocol.encode(points, round.unix_nanos, extra) {
                Ok(batch) => self.queue.add(batch),
                Err(error) => tracing::error!("push to {}: {error:#}", self.queue.name),
            }
        }
    }

    /// Queues those of a plugin's lines that this destination takes.
    pub fn add_lines(&self, plugin: &str, lines: &[Line]) {
        let Input::Lines(selection) = &self.input else { return };
        // A line that is larger than the whole queue would push out all others, and break the bound.
        let max_bytes = self.queue.max_bytes;
        let limits = BatchLimits { bytes: self.limits.bytes.min(max_bytes), ..self.limits };
        for batch in lines::split(selection.select(plugin, lines), limits) {
            if batch.body.len() <= max_bytes {
                self.queue.add(batch);
                continue;
            }
            self.queue.update_tally(|tally| {
                tally.rejected += batch.items;
                tally.last_error = Some(format!("a line of {plugin} is larger than the queue"));
            });
        }
    }

    pub fn warn_of_missing(&self, loaded: &[&str]) {
        let Input::Lines(LineSelection { plugins, .. }) = &self.input else { return };
        for plugin in plugins.iter().filter(|plugin| !loaded.contains(&plugin.as_str())) {
            let (name, hint) = (&self.queue.name, suggest(plugin, loaded.iter().copied()));
            tracing::warn!("push to {name}: no plugin `{plugin}` is loaded; {hint}");
        }
    }

    /// At exit, waits until what is undelivered has been stored, and logs what becomes of it.
    pub async fn leave(&self, flush_deadline: Duration) {
        _ = timeout(STORING_DEADLINE, self.queue.wait_until_stored()).await;
        let (total, stored) = self.queue.with_backlog(|left| (left.total(), left.stored()));
        let (name, noun) = (&self.queue.name, self.queue.content.noun());
        for (count, fate) in [
            (stored.items, "are kept for the next start"),
            (total.items - stored.items, "are lost"),
        ] {
            if count > 0 {
                tracing::warn!(
                    "push to {name}: {count} {noun} were not delivered within {flush_deadline:?}, and {fate}"
                );
            }
        }
    }
}

fn connect(endpoint: Box<Endpoint>, probe: Batch) -> Result<Sink> {
    let client = Client::new(&endpoint.url, endpoint.credentials.clone(), endpoint.timeout)?;
    Ok(Sink::Endpoint { endpoint, client, probe })
}
