//! Reporting a series by its name. A family is declared when its first series is.

use std::collections::BTreeSet;

use gaugelet_sdk::{Labels, Output};

pub type Pairs<'a> = [(&'a str, &'a str)];

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Counter,
    Gauge,
    Untyped,
}

pub struct Metrics<'a> {
    pub output: &'a mut Output,
    no_labels: &'a Labels,
    own_names: &'a mut BTreeSet<String>,
    /// The full name of the series being reported.
    name: String,
}

impl<'a> Metrics<'a> {
    pub fn new(
        output: &'a mut Output,
        no_labels: &'a Labels,
        own_names: &'a mut BTreeSet<String>,
    ) -> Metrics<'a> {
        Metrics { output, no_labels, own_names, name: String::new() }
    }

    /// `name` is what follows `node_`. `None` reports nothing.
    pub fn gauge(&mut self, name: &str, help: &str, labels: &Pairs, value: impl Into<Option<f64>>) {
        self.set(Type::Gauge, name, help, labels, value.into());
    }

    pub fn counter(
        &mut self,
        name: &str,
        help: &str,
        labels: &Pairs,
        value: impl Into<Option<f64>>,
    ) {
        self.set(Type::Counter, name, help, labels, value.into());
    }

    /// A counter if its name ends in `_total`, and otherwise a gauge.
    pub fn by_name(
        &mut self,
        name: &str,
        help: &str,
        labels: &Pairs,
        value: impl Into<Option<f64>>,
    ) {
        let kind = if name.ends_with("_total") { Type::Counter } else { Type::Gauge };
        self.set(kind, name, help, labels, value.into());
    }

    pub fn set(&mut self, kind: Type, name: &str, help: &str, labels: &Pairs, value: Option<f64>) {
        let Some(value) = value else { return };
        self.name.clear();
        self.name.extend(["node_", name]);
        let family = match kind {
            Type::Counter => self.output.counter(&self.name, help),
            Type::Gauge => self.output.gauge(&self.name, help),
            Type::Untyped => self.output.untyped(&self.name, help),
        };
        // A driver's key may be no valid name, or another plugin may have the name. The host logs that.
        let Ok(family) = family else { return };
        if !self.own_names.contains(&self.name) {
            self.own_names.insert(self.name.clone());
        }
        self.output.set(family, &self.labels(labels), value);
    }

    pub fn labels(&self, pairs: &Pairs) -> Labels {
        if pairs.is_empty() { self.no_labels.clone() } else { self.no_labels.with(pairs) }
    }

    /// Whether a collector has this family.
    pub fn is_own(&self, name: &str) -> bool {
        self.own_names.contains(name)
    }
}
