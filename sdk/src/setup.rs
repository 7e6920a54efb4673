//! What a plugin asks for when it is configured.

use crate::host::{labelling, metrics, readings};
use crate::{
    ColumnType, Family, Histogram, Measure, Output, Quantity, Reading, Result, Snapshot, Summary,
    WorkloadLabel,
};

/// Subscribes to readings and declares metric families.
pub struct Setup {
    snapshot: Snapshot,
    output: Output,
}

impl Setup {
    pub(crate) fn new() -> Setup {
        Setup { snapshot: Snapshot::new(), output: Output::new() }
    }

    pub(crate) fn finish(mut self) -> (Snapshot, Output) {
        self.output.end_configuring();
        (self.snapshot, self.output)
    }

    /// Subscribes to one raw column, such as key `anon` of table `cgroup2:memory.stat`.
    ///
    /// # Errors
    /// If the host has no such table, or `plugin.toml` does not list it.
    pub fn reading<T: ColumnType + ?Sized>(
        &mut self,
        table: &str,
        key: &str,
    ) -> Result<Reading<T>> {
        let (table, column) = self.snapshot.add_column(table, key, T::empty())?;
        Ok(Reading::new(table, column))
    }

    /// Puts off the subscriptions to a costly table, which must come after this call, until
    /// [`Snapshot::start_reading`] is called for it. Until then it has no rows.
    pub fn defer(&mut self, table: &str) {
        self.snapshot.defer(table);
    }

    /// Spares the host a file for each workload: this plugin needs `table` only for workloads that
    /// lack one of `preferred`. Call it after subscribing to them.
    pub fn mark_fallback(&mut self, table: &str, preferred: &[&str]) {
        preferred.iter().for_each(|preferred| readings::mark_fallback(table, preferred));
    }

    /// Subscribes to all that a quantity, such as [`cpu::SECONDS`](crate::cpu::SECONDS), is made from.
    ///
    /// # Errors
    /// As for [`reading`](Setup::reading).
    pub fn measure(&mut self, quantity: &Quantity) -> Result<Measure> {
        Measure::subscribe(quantity, self)
    }

    /// Asks for attributes that need a grant, such as `env.JOB_*`, `mount./data` or `command.*`.
    pub fn attributes(&mut self, pattern: &str) {
        readings::subscribe_attributes(pattern);
    }

    /// Declares a family whose values only rise.
    ///
    /// # Errors
    /// If the name is invalid, begins with `gaugelet_` or is declared twice.
    pub fn counter(&mut self, name: &str, help: &str) -> Result<Family> {
        self.output.counter(name, help)
    }

    /// Declares a family whose values rise and fall.
    ///
    /// # Errors
    /// As for [`counter`](Setup::counter).
    pub fn gauge(&mut self, name: &str, help: &str) -> Result<Family> {
        self.output.gauge(name, help)
    }

    /// Declares a histogram with these upper bounds.
    ///
    /// # Errors
    /// As for [`counter`](Setup::counter), and if the bounds are not finite and rising.
    pub fn histogram(&mut self, name: &str, help: &str, bounds: &[f64]) -> Result<Histogram> {
        self.output.histogram(name, help, bounds)
    }

    /// Declares a summary with these quantiles.
    ///
    /// # Errors
    /// As for [`counter`](Setup::counter), and if the quantiles do not rise from 0 to 1.
    pub fn summary(&mut self, name: &str, help: &str, quantiles: &[f64]) -> Result<Summary> {
        self.output.summary(name, help, quantiles)
    }

    /// Declares a family of which it is not known whether its values only rise.
    ///
    /// # Errors
    /// As for [`counter`](Setup::counter).
    pub fn untyped(&mut self, name: &str, help: &str) -> Result<Family> {
        self.output.untyped(name, help)
    }

    /// Declares a label to [set on workloads](Output::set_label).
    ///
    /// # Errors
    /// If the name is invalid, is declared twice, or is `id`, `le` or `quantile`, and beyond 8 labels.
    pub fn workload_label(&mut self, name: &str) -> Result<WorkloadLabel> {
        Ok(WorkloadLabel(labelling::declare_label(name)?))
    }

    /// False if the operator has left the family out, so that what only it needs can go unread.
    pub fn is_exported(&self, family: Family) -> bool {
        self.output.is_exported(family.0)
    }

    /// Sets up families together with the readings that only they need. If the operator has left all
    /// of those families out, the readings are not subscribed to, and are always absent.
    ///
    /// # Errors
    /// If `configure` fails, or one of its subscriptions does. Those are made when it has returned.
    pub fn group<T>(&mut self, configure: impl FnOnce(&mut Setup) -> Result<T>) -> Result<T> {
        let first = self.output.family_count();
        self.snapshot.begin_group();
        let outcome = configure(self);
        let mut declared = first..self.output.family_count();
        let is_wanted = declared.is_empty() || declared.any(|index| self.output.is_exported(index));
        self.snapshot.end_group(is_wanted && outcome.is_ok())?;
        outcome
    }

    /// Makes every metric name that begins with `prefix` this plugin's, so that it can declare
    /// families as it finds them, with [`Output::gauge`] and the like.
    ///
    /// # Errors
    /// If the prefix does not end with `_`, or is reserved. The empty one needs the grant of all names.
    pub fn claim_prefix(&mut self, prefix: &str) -> Result<()> {
        Ok(metrics::claim_prefix(prefix)?)
    }
}
