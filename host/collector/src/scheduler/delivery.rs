//! Which ended workloads a plugin gets in each call. Each stays until a call with it has succeeded.
//!
//! A plugin may fail because of what it is given, so the portion shrinks while calls fail. An ending
//! is given up only if calls with it alone fail again and again, while calls without it succeed.

use super::messages::{Collection, Warning};
use super::pending::{Batch, Pending};

pub const MAX_PORTION: usize = 4096;
/// A portion that has failed shrinks to this fraction.
const SHRINK_FACTOR: usize = 4;
/// A strike is two failures with the same endings, and then a success without them.
const MAX_STRIKES: u32 = 2;

/// How many endings a plugin will never get.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DroppedEndings {
    /// More were waiting than the queue holds.
    pub overflow: u64,
    /// The plugin always failed on them.
    pub failing: u64,
}

#[derive(Default)]
pub struct Delivery {
    pub pending: Pending,
    /// How many endings the call under way has.
    in_call: Option<usize>,
    trial: Trial,
    /// How many endings have been given up since the plugin last took one.
    given_up: usize,
    pub dropped: DroppedEndings,
}

/// The search for a portion that the plugin can take.
struct Trial {
    /// The most endings that the next call gets.
    portion: usize,
    has_just_failed: bool,
    /// How many of the oldest endings the next call goes without, to see if they are the cause.
    suspects: usize,
    strikes: u32,
}

impl Default for Trial {
    fn default() -> Trial {
        Trial::of(MAX_PORTION)
    }
}

impl Trial {
    fn of(portion: usize) -> Trial {
        Trial { portion, has_just_failed: false, suspects: 0, strikes: 0 }
    }
}

impl Delivery {
    pub fn push(&mut self, batch: Batch) -> Option<Warning> {
        self.pending.push(batch);
        // The endings of a call under way must stay the oldest until it returns.
        if self.in_call.is_some() { None } else { self.trim() }
    }

    /// Gives a collection its endings. Those after the mark `end` are still live in its snapshot.
    pub fn begin_call(&mut self, collection: &mut Collection, end: u64) {
        let portion = if self.trial.suspects > 0 { 0 } else { self.trial.portion };
        let count = self.pending.count_before(end).min(portion);
        collection.ended = self.pending.oldest(count);
        collection.held_back = self.pending.ids_after(count);
        self.in_call = Some(count);
    }

    /// The instance has gone for a reason that is not the call's.
    pub fn abandon_call(&mut self) {
        self.in_call = None;
    }

    /// Forgets what earlier failures have shown, as for a new version of the plugin.
    pub fn start_over(&mut self) {
        self.trial = Trial::default();
    }

    /// Whether the portion has been cut down, because the plugin failed on a larger one.
    pub fn is_cut_down(&self) -> bool {
        self.trial.portion < MAX_PORTION
    }

    pub fn call_failed(&mut self) {
        let count = self.in_call.take().unwrap_or(0);
        let is_repeat = std::mem::replace(&mut self.trial.has_just_failed, true);
        if count == 0 {
            // It fails with no endings too, so they are not the cause.
            self.start_over();
        } else if count <= self.smallest_portion() {
            self.trial.suspects = if is_repeat { count } else { 0 };
        } else if is_repeat || self.is_cut_down() {
            self.trial = Trial::of(count.div_ceil(SHRINK_FACTOR).max(self.smallest_portion()));
        }
    }

    pub fn call_succeeded(&mut self) -> Option<Warning> {
        let count = self.in_call.take().unwrap_or(0);
        let suspects = std::mem::take(&mut self.trial.suspects);
        self.trial.has_just_failed = false;
        let mut warning = None;
        if count > 0 {
            self.pending.remove(count);
            self.given_up = 0;
            self.trial = Trial::of((2 * self.trial.portion).min(MAX_PORTION));
        } else if suspects > 0 {
            self.trial = Trial { strikes: self.trial.strikes + 1, ..Trial::of(suspects) };
            if self.trial.strikes == MAX_STRIKES {
                warning = self.give_up(suspects);
            }
        }
        if self.pending.is_empty() {
            self.start_over();
        }
        warning
    }

    /// A plugin that fails on every ending must get past a backlog too, so this grows with each
    /// ending that is given up in a row.
    fn smallest_portion(&self) -> usize {
        (self.given_up / 2).max(1)
    }

    fn give_up(&mut self, count: usize) -> Option<Warning> {
        let oldest = self.pending.oldest(count);
        let workload = oldest.first()?.workloads.first()?;
        let name = workload.attribute("container.name").or(workload.attribute("path"));
        let warning = Warning::EndingGivenUp(name.unwrap_or_default().to_owned());
        self.pending.remove(count);
        self.given_up += count;
        self.trial = Trial::of(self.smallest_portion());
        let is_first = self.dropped.failing == 0;
        self.dropped.failing += count as u64;
        is_first.then_some(warning)
    }

    fn trim(&mut self) -> Option<Warning> {
        let count = self.pending.trim();
        if count == 0 {
            return None;
        }
        // The suspects were the oldest, and have gone.
        self.trial = Trial { suspects: 0, strikes: 0, ..self.trial };
        let is_first = self.dropped.overflow == 0;
        self.dropped.overflow += count as u64;
        is_first.then_some(Warning::EndingsOverflow)
    }
}
