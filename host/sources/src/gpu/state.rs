//! What is known of the GPUs: the last sample, and the counts that must survive a restart of the child.

use std::collections::VecDeque;
use std::mem::take;

use gaugelet_model::snapshot::monotonic_nanos;

use super::bus::{Address, Bus};
use super::interval::Interval;
use super::protocol::{Card, Fault, Sample};
use super::xids::Xids;

/// Intervals wait for a collection to charge them to workloads. This many last an hour at the default period.
const MAX_INTERVALS: usize = 360;

#[derive(Clone, Default)]
pub struct GpuState {
    /// `None` until there is a sign of a driver or a card, since most machines have neither.
    pub driver: Option<Driver>,
    pub sampled_at_nanos: u64,
    /// Every card ever seen, so that a card which vanishes is reported as down.
    pub cards: Vec<Card>,
    pub xids: Xids,
    pub intervals: VecDeque<Interval>,
    last_interval_nanos: Option<u64>,
}

#[derive(Clone, Default)]
pub struct Driver {
    pub version: Option<String>,
    pub fault: Option<Fault>,
    pub has_hosts_pids: bool,
}

impl GpuState {
    pub fn record_sample(&mut self, sample: Sample, bus: &Bus, has_hosts_pids: bool) {
        let mut earlier = std::mem::replace(&mut self.cards, sample.cards);
        earlier.retain(|card| card.index.is_some());
        // Cards with a UUID are matched first. The others can be matched only by an index, which may have shifted.
        self.cards.sort_by_key(|card| card.uuid.is_none());
        for card in &mut self.cards {
            let position = earlier.iter().position(|known| match card.uuid {
                Some(_) => known.uuid == card.uuid,
                None => known.index == card.index,
            });
            let known = position.map(|position| earlier.remove(position));
            if let Some(known) = known
                && card.fault.is_some()
            {
                card.uuid = known.uuid;
                card.identity = known.identity;
            }
            if card.reports_xids {
                self.xids.last_codes.entry(card.key()).or_default();
            }
        }
        let gone = Fault::new(Fault::MISSING, "the driver no longer lists it");
        let missing = earlier.into_iter().filter(|card| card.uuid.is_some());
        self.cards.extend(missing.map(|card| card.down(gone.clone())));
        self.cards.sort_by_key(|card| card.index);
        let unlisted = "it is on the PCI bus, and the driver does not list it";
        self.merge_bus(bus, &Fault::new(Fault::MISSING, unlisted));
        self.driver = Some(Driver { version: sample.driver_version, fault: None, has_hosts_pids });
        self.sampled_at_nanos = monotonic_nanos();
    }

    pub fn record_fault(&mut self, fault: &Fault, bus: &Bus) {
        let listed = take(&mut self.cards).into_iter().filter(|card| card.index.is_some());
        self.cards = listed.map(|card| card.down(fault.clone())).collect();
        self.merge_bus(bus, fault);
        self.driver.get_or_insert_default().fault = Some(fault.clone());
        self.sampled_at_nanos = monotonic_nanos();
    }

    /// Adds the cards that only the bus has, and forgets the cards that were passed to a virtual machine.
    fn merge_bus(&mut self, bus: &Bus, fault: &Fault) {
        self.cards.retain(|card| card.fault.is_none() || !bus.is_passed_through(card));
        let is_listed = |found: &Card| {
            self.cards.iter().any(|card| {
                Address::of(card) == Address::of(found)
                    || (card.uuid.is_some() && card.uuid == found.uuid)
            })
        };
        let unlisted: Vec<_> = bus.cards.iter().filter(|found| !is_listed(found)).collect();
        // A card that failed before its address was read is one of the unlisted cards, and must not be added twice.
        let without_address: Vec<_> =
            self.cards.iter_mut().filter(|card| Address::of(card).is_none()).collect();
        let without_address_count = without_address.len();
        if without_address_count == unlisted.len() {
            for (card, found) in without_address.into_iter().zip(&unlisted) {
                if card.uuid.is_none() {
                    card.uuid.clone_from(&found.uuid);
                    card.identity.clone_from(&found.identity);
                }
            }
        }
        let surplus = unlisted.into_iter().skip(without_address_count);
        self.cards.extend(surplus.map(|found| found.clone().down(fault.clone())));
    }

    /// Queues what the cards did since the last call, for the next collection.
    pub fn close_interval(&mut self) {
        let began = self.last_interval_nanos.replace(self.sampled_at_nanos);
        if self.intervals.len() == MAX_INTERVALS {
            self.intervals.pop_front();
        }
        self.intervals.push_back(Interval::new(&self.cards, began, self.sampled_at_nanos));
    }

    /// Makes the next interval start the counting afresh, because no plugin wants this one.
    pub fn skip_interval(&mut self) {
        self.last_interval_nanos = None;
    }

    /// Returns a copy of the state, and moves the queued intervals into the copy.
    pub fn take_view(&mut self) -> GpuState {
        let intervals = take(&mut self.intervals);
        GpuState { intervals, ..self.clone() }
    }

    /// Forgets all but the XID counts, when no plugin wants GPUs any more.
    pub fn forget_cards(&mut self) {
        *self = GpuState { xids: take(&mut self.xids), ..GpuState::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(state: &mut GpuState, uuids: &[Option<&str>]) -> Vec<(String, Option<String>)> {
        let cards = uuids.iter().zip(0..).map(|(uuid, index)| Card {
            index: Some(index),
            uuid: uuid.map(str::to_owned),
            fault: uuid.is_none().then(|| Fault::new("lost", "")),
            ..Card::default()
        });
        let sample = Sample { driver_version: None, cards: cards.collect() };
        state.record_sample(sample, &Bus::default(), true);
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
        let mut state = GpuState::default();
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
