//! What the cards did between two samples. An interval holds only what is needed to charge it to workloads later.

use std::collections::BTreeMap;

use gaugelet_model::snapshot::unix_nanos;
use serde_json::Value;

use super::protocol::{Card, ENERGY, MEMORY_TOTAL, Origin, Process, UTILIZATION};

#[derive(Clone)]
pub struct Interval {
    /// `None` for a first sample, which only sets where the counting starts.
    pub began_nanos: Option<u64>,
    pub ended_nanos: u64,
    pub ended_unix_seconds: f64,
    pub cards: Vec<CardInterval>,
}

#[derive(Clone)]
pub struct CardInterval {
    pub key: String,
    /// The card's own counter at the end of the interval.
    pub energy_millijoules: Option<u64>,
    /// Whether a workload with no process on the card is known to have been idle.
    pub is_use_known: bool,
    /// Each MIG instance's share of the card, by its id. A card without MIG has the share 1 under `None`.
    pub shares: BTreeMap<Option<u32>, f64>,
    pub processes: Vec<ProcessInterval>,
}

#[derive(Clone)]
pub struct ProcessInterval {
    pub gpu_instance: Option<u32>,
    pub origin: Origin,
    /// The process's share of the card's time, from 0 to 1.
    pub busy: Option<f64>,
}

impl Interval {
    pub fn new(cards: &[Card], began_nanos: Option<u64>, ended_nanos: u64) -> Interval {
        Interval {
            began_nanos,
            ended_nanos,
            ended_unix_seconds: unix_nanos() as f64 / 1e9,
            cards: cards.iter().map(CardInterval::new).collect(),
        }
    }
}

impl CardInterval {
    fn new(card: &Card) -> CardInterval {
        // The driver's figures for processes that take turns can add up to more than 100 %.
        let total_percent =
            card.processes.iter().filter_map(Process::percent).sum::<f64>().max(100.0);
        let processes = card.processes.iter().map(|process| ProcessInterval {
            gpu_instance: process.gpu_instance,
            origin: process.origin.clone(),
            busy: process.percent().map(|percent| percent / total_percent),
        });
        let has_utilization = card.fields.get(UTILIZATION).is_some_and(Value::is_number);
        CardInterval {
            key: card.key(),
            energy_millijoules: card.fields.get(ENERGY).and_then(Value::as_u64),
            is_use_known: has_utilization && !card.has_unknown_use,
            shares: shares_of(card),
            processes: processes.collect(),
        }
    }
}

/// Divides a card among its GPU instances by memory. The compute instances of one GPU instance share its memory,
/// so that memory counts once.
fn shares_of(card: &Card) -> BTreeMap<Option<u32>, f64> {
    let sizes = card.instances.iter().map(|instance| {
        (instance.gpu_instance(), instance.number(MEMORY_TOTAL).unwrap_or(0).max(1) as f64)
    });
    let mut shares: BTreeMap<_, _> = sizes.collect();
    if shares.is_empty() {
        shares.insert(None, 1.0);
    }
    let total: f64 = shares.values().sum();
    for share in shares.values_mut() {
        *share /= total;
    }
    shares
}
