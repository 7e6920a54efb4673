//! A thread for each card, so that a call which hangs on one card does not stop the others being read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Instant;
use std::{io, thread};

use nvml_wrapper::Nvml;

use super::card::Sampler;
use super::errors::to_fault;
use super::events::Listeners;
use crate::gpu::protocol::{Card, Fault, Keys, Reply, Request, Sample};

pub struct Workers {
    nvml: &'static Nvml,
    listeners: Listeners,
    /// A worker's position is its card's index.
    workers: Vec<Worker>,
    results: Receiver<(u32, Card)>,
    result_sender: Sender<(u32, Card)>,
}

struct Worker {
    requests: Sender<Arc<Keys>>,
    is_busy: bool,
}

impl Workers {
    pub fn new(nvml: &'static Nvml) -> Workers {
        let (result_sender, results) = mpsc::channel();
        Workers {
            nvml,
            listeners: Listeners::default(),
            workers: Vec::new(),
            results,
            result_sender,
        }
    }

    pub fn sample(&mut self, request: Request) -> Reply {
        let started = Instant::now();
        let count = self.nvml.device_count().map_err(|error| to_fault(&error))?;
        let driver_version = self.nvml.sys_driver_version().ok();
        for index in self.workers.len() as u32..count {
            let worker = self.spawn(index).map_err(|error| Fault::new("error", error))?;
            self.workers.push(worker);
        }
        // A result that arrived after its request timed out is too old to use, but its worker is free again.
        for (index, _) in self.results.try_iter() {
            self.workers[index as usize].is_busy = false;
        }
        let awaited = self.dispatch(count, Arc::new(request.keys))?;

        let mut sampled = BTreeMap::new();
        let mut timeout = request.timeout;
        while sampled.len() < awaited.len() {
            let left = request.timeout.saturating_sub(started.elapsed());
            let Ok((index, card)) = self.results.recv_timeout(left.min(timeout)) else { break };
            self.workers[index as usize].is_busy = false;
            if awaited.contains(&index) {
                sampled.insert(index, card);
            }
            // Once one card has answered, the others get the shorter timeout.
            timeout = request.card_timeout;
        }
        if sampled.is_empty() && count > 0 {
            return Err(Fault::hung(request.timeout));
        }
        let cards = (0..count).map(|index| {
            let card = Card { index: Some(index), ..Card::default() };
            sampled.remove(&index).unwrap_or_else(|| card.down(Fault::hung(request.card_timeout)))
        });
        Ok(Sample { cards: cards.collect(), driver_version })
    }

    /// Asks each worker that is not busy for a sample, and returns those workers' indexes.
    fn dispatch(&mut self, card_count: u32, keys: Arc<Keys>) -> Result<Vec<u32>, Fault> {
        let mut dispatched = Vec::new();
        for (index, worker) in (0..card_count).zip(&mut self.workers) {
            if !worker.is_busy {
                worker.requests.send(keys.clone()).map_err(|error| Fault::new("crashed", error))?;
                worker.is_busy = true;
                dispatched.push(index);
            }
        }
        Ok(dispatched)
    }

    fn spawn(&self, index: u32) -> io::Result<Worker> {
        let (requests, received) = mpsc::channel::<Arc<Keys>>();
        let mut sampler = Sampler::new(self.nvml, index, self.listeners.clone());
        let results = self.result_sender.clone();
        thread::Builder::new().spawn(move || {
            for keys in received {
                if results.send((index, sampler.sample(&keys))).is_err() {
                    break;
                }
            }
        })?;
        Ok(Worker { requests, is_busy: false })
    }
}
