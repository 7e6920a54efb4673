//! Label sets, each of which crosses to the host once.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use crate::host::metrics::define_labels;

thread_local! {
    static SLOTS: RefCell<Slots> = RefCell::default();
}

#[derive(Default)]
struct Slots {
    made: u32,
    free: Vec<u32>,
    /// Not yet free, since series that wait in the output may name them.
    released: Vec<u32>,
    collection: u64,
}

/// A series' labels. Cloning is cheap, and making one is not: keep it between collections, in a
/// [`PerWorkload`](crate::PerWorkload) for instance.
#[derive(Clone)]
pub struct Labels(Rc<Set>);

struct Set {
    /// Shared with the sets derived from this one, which therefore cost only their own pairs.
    layers: Vec<Rc<[(String, String)]>>,
    slot: OnceCell<u32>,
    derived: RefCell<HashMap<String, Labels>>,
    last_used: Cell<u64>,
    last_pruned: Cell<u64>,
}

impl Labels {
    /// Labels from names and values. One with an empty value is left out.
    pub fn new<N: Into<String>, V: Into<String>>(
        pairs: impl IntoIterator<Item = (N, V)>,
    ) -> Labels {
        Labels::from_layers(vec![
            pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
        ])
    }

    /// No labels at all.
    pub fn none() -> Labels {
        Labels::from_layers(Vec::new())
    }

    fn from_layers(layers: Vec<Rc<[(String, String)]>>) -> Labels {
        let set = Set {
            layers,
            slot: OnceCell::new(),
            derived: RefCell::default(),
            last_used: Cell::new(0),
            last_pruned: Cell::new(0),
        };
        Labels(Rc::new(set))
    }

    /// These labels and some more. The result is remembered for as long as it is asked for at each
    /// collection, so calling this in a loop over devices or interfaces is cheap.
    pub fn with(&self, more: &[(&str, &str)]) -> Labels {
        let mut key = String::with_capacity(64);
        for (name, value) in more {
            // The length keeps apart values that hold a separator.
            key.extend([*name, "=", itoa::Buffer::new().format(value.len()), ":", value]);
        }
        let now = SLOTS.with_borrow(|slots| slots.collection);
        let mut derived = self.0.derived.borrow_mut();
        if !derived.contains_key(&key) && self.0.last_pruned.replace(now) != now {
            derived.retain(|_, labels| labels.0.last_used.get() + 1 >= now);
        }
        let labels = derived.entry(key).or_insert_with(|| {
            let own =
                more.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
            Labels::from_layers(self.0.layers.iter().cloned().chain([own]).collect())
        });
        labels.0.last_used.set(now);
        labels.clone()
    }

    pub(crate) fn slot(&self) -> u32 {
        *self.0.slot.get_or_init(|| {
            let slot = SLOTS.with_borrow_mut(|slots| {
                slots.free.pop().unwrap_or_else(|| {
                    slots.made += 1;
                    slots.made - 1
                })
            });
            define_labels(slot, &self.0.layers.concat());
            slot
        })
    }
}

impl Drop for Set {
    fn drop(&mut self) {
        if let Some(slot) = self.slot.get() {
            SLOTS.with_borrow_mut(|slots| slots.released.push(*slot));
        }
    }
}

/// Gives back the slots of dropped labels. The output must have been flushed.
pub(crate) fn end_collection() {
    SLOTS.with_borrow_mut(|slots| {
        slots.released.iter().for_each(|slot| define_labels(*slot, &[]));
        slots.free.append(&mut slots.released);
        slots.collection += 1;
    });
}
