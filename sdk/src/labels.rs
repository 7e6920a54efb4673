//! Label sets, each of which crosses to the host once.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use indexmap::IndexMap;

use crate::Workload;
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
    layers: Vec<Layer>,
    slot: OnceCell<u32>,
    derived: RefCell<Derived>,
}

type Layer = Rc<[(String, String)]>;

#[derive(Default)]
struct Derived {
    /// By their own pairs. Those asked for in the collection `last_used` come first, in that order.
    sets: IndexMap<Layer, Labels>,
    /// How many those are.
    next: usize,
    last_used: u64,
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

    fn from_layers(layers: Vec<Layer>) -> Labels {
        let set = Set { layers, slot: OnceCell::new(), derived: RefCell::default() };
        Labels(Rc::new(set))
    }

    /// These labels and some more. The result is remembered for as long as it is asked for at each
    /// collection, so calling this in a loop over devices or interfaces is cheap.
    pub fn with(&self, more: &[(&str, &str)]) -> Labels {
        let now = SLOTS.with_borrow(|slots| slots.collection);
        let Derived { sets, next, last_used } = &mut *self.0.derived.borrow_mut();
        if std::mem::replace(last_used, now) != now {
            sets.truncate(std::mem::take(next));
        }
        // They are mostly asked for in the order of the last collection.
        let index = match sets.get_index(*next) {
            Some((own, _))
                if own.iter().map(|(name, value)| (&**name, &**value)).eq(more.iter().copied()) =>
            {
                *next
            }
            _ => {
                let own: Layer = more
                    .iter()
                    .map(|(name, value)| (name.to_string(), value.to_string()))
                    .collect();
                let entry = sets.entry(own);
                let (index, own) = (entry.index(), entry.key().clone());
                entry.or_insert_with(|| {
                    Labels::from_layers(self.0.layers.iter().cloned().chain([own]).collect())
                });
                if index < *next {
                    return sets[index].clone();
                }
                sets.swap_indices(index, *next);
                *next
            }
        };
        *next += 1;
        sets[index].clone()
    }

    /// The same labels, for series that are of a workload and do not have its `id`. Those then get
    /// the labels that other plugins [set on it](crate::Output::set_label).
    pub fn of(&self, workload: Workload<'_>) -> Labels {
        self.with(&[("__id", workload.path())])
    }

    #[inline]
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
