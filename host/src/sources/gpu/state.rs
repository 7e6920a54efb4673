//! What is known of the GPUs: the last sample, and what must outlast any one child.

use std::collections::BTreeMap;

use super::protocol::{Card, Fault, Request, Sample};
use crate::snapshot::{monotonic_nanos, unix_nanos};

#[derive(Default)]
pub struct State {
    pub wanted: Request,
    /// `None` until a driver is found, since most machines have none and that is no fault.
    pub driver: Option<Driver>,
    pub sampled_at_nanos: u64,
    /// Every card ever seen, so that one which vanishes is reported as down.
    pub cards: Vec<Card>,
    /// By card and code.
    pub xids: BTreeMap<(String, u64), XidCount>,
    /// By card.
    pub last_xids: BTreeMap<String, u64>,
}

#[derive(Default)]
pub struct Driver {
    pub version: Option<String>,
    pub fault: Option<Fault>,
    pub has_hosts_pids: bool,
}

#[derive(Default)]
pub struct XidCount {
    pub count: u64,
    pub last_unix_seconds: u64,
}

impl Card {
    /// Its UUID, or a stand-in for a card that never told it.
    pub fn key(&self) -> String {
        self.uuid.clone().unwrap_or_else(|| format!("index-{}", self.index))
    }

    /// Its identity and no readings, so that no value freezes.
    fn down(self, fault: Fault) -> Card {
        Card {
            index: self.index,
            uuid: self.uuid,
            identity: self.identity,
            fault: Some(fault),
            ..Card::default()
        }
    }
}

impl State {
    pub fn record_sample(&mut self, sample: Sample, has_hosts_pids: bool) {
        let mut earlier = std::mem::replace(&mut self.cards, sample.cards);
        let mut take = |is_it: &dyn Fn(&Card) -> bool| {
            earlier.iter().position(is_it).map(|index| earlier.remove(index))
        };
        // Those with a UUID first: the others can be matched only by an index, which may have moved.
        self.cards.sort_by_key(|card| card.uuid.is_none());
        for card in &mut self.cards {
            let known = match &card.uuid {
                Some(_) => take(&|known| known.uuid == card.uuid),
                None => take(&|known| known.index == card.index),
            };
            if let Some(known) = known.filter(|_| card.fault.is_some()) {
                (card.uuid, card.identity) = (known.uuid, known.identity);
            }
            for code in card.xids.iter().flatten() {
                let xid = self.xids.entry((card.key(), *code)).or_default();
                *xid = XidCount {
                    count: xid.count + 1,
                    last_unix_seconds: unix_nanos() / 1_000_000_000,
                };
                self.last_xids.insert(card.key(), *code);
            }
        }
        let missing = earlier.into_iter().filter(|card| card.uuid.is_some());
        self.cards.extend(
            missing.map(|card| card.down(Fault::new("missing", "the driver no longer lists it"))),
        );
        self.cards.sort_by_key(|card| card.index);
        self.driver = Some(Driver { version: sample.driver_version, fault: None, has_hosts_pids });
        self.sampled_at_nanos = monotonic_nanos();
    }

    pub fn record_fault(&mut self, fault: &Fault) {
        self.cards = std::mem::take(&mut self.cards)
            .into_iter()
            .map(|card| card.down(fault.clone()))
            .collect();
        if self.driver.is_some() || fault.reason != Fault::NO_DRIVER {
            self.driver.get_or_insert_default().fault = Some(fault.clone());
        }
        self.sampled_at_nanos = monotonic_nanos();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(state: &mut State, uuids: &[Option<&str>]) -> Vec<(String, Option<String>)> {
        let cards = uuids.iter().zip(0..).map(|(uuid, index)| Card {
            index,
            uuid: uuid.map(str::to_owned),
            fault: uuid.is_none().then(|| Fault::new("lost", "")),
            ..Card::default()
        });
        state.record_sample(Sample { driver_version: None, cards: cards.collect() }, true);
        state
            .cards
            .iter()
            .map(|card| (card.key(), card.fault.clone().map(|fault| fault.reason)))
            .collect()
    }

    #[test]
    fn a_card_keeps_its_uuid_when_it_is_lost_or_the_indexes_shift() {
        let expect = |cards: &[(&str, Option<&str>)]| {
            cards
                .iter()
                .map(|(key, reason)| (key.to_string(), reason.map(str::to_owned)))
                .collect::<Vec<_>>()
        };
        let mut state = State::default();
        assert_eq!(
            record(&mut state, &[None, Some("b")]),
            expect(&[("index-0", Some("lost")), ("b", None)])
        );
        assert_eq!(
            record(&mut state, &[Some("a"), Some("b")]),
            expect(&[("a", None), ("b", None)])
        );
        assert_eq!(
            record(&mut state, &[None, Some("b")]),
            expect(&[("a", Some("lost")), ("b", None)])
        );
        assert_eq!(
            record(&mut state, &[Some("b")]),
            expect(&[("b", None), ("a", Some("missing"))])
        );
    }
}
