//! The unit of queueing and delivery.

use bytes::Bytes;
use gaugelet_model::snapshot::unix_nanos;

/// The body of one request, or of one write to a file.
#[derive(Clone)]
pub struct Batch {
    pub body: Bytes,
    /// How many samples or lines it holds.
    pub items: u64,
    /// When it was made.
    pub unix_nanos: u64,
}

impl Batch {
    /// Frees the spare capacity of `body`, so that the queue's bound is real memory.
    pub fn new(body: Vec<u8>, items: usize) -> Batch {
        let body = body.into_boxed_slice().into();
        Batch { body, items: items as u64, unix_nanos: unix_nanos() }
    }
}

/// What a destination is sent.
#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    Samples,
    Lines,
}

impl Content {
    pub fn noun(self) -> &'static str {
        match self {
            Content::Samples => "samples",
            Content::Lines => "lines",
        }
    }
}

/// The amount in some batches.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amount {
    pub items: u64,
    pub bytes: usize,
}

impl Amount {
    pub fn add(&mut self, batch: &Batch) {
        self.items += batch.items;
        self.bytes += batch.body.len();
    }

    pub fn subtract(&mut self, batch: &Batch) {
        self.items -= batch.items;
        self.bytes -= batch.body.len();
    }
}
