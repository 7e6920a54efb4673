//! The metric sets of one moment, and the host's own families.

use std::sync::Arc;

use crate::metrics::{Family, HOST_PREFIX, Kind, LabelSet, MetricSet, Samples};

#[derive(Default)]
pub struct Report {
    /// Each plugin's name and set. A plugin whose series are withdrawn is left out.
    pub sets: Vec<(String, Arc<MetricSet>)>,
    /// The `gaugelet_*` families.
    pub own: MetricSet,
}

/// Which plugins a report covers. The default is all of them, and the host.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scope {
    /// Only this plugin, and none of the families about the host.
    pub plugin: Option<String>,
    /// The plugins that were not ready within the request's timeout. They are reported as down.
    pub late: Vec<String>,
}

impl Report {
    /// The plugins' families, then the host's.
    pub fn families(&self) -> impl Iterator<Item = &Samples> {
        self.sets.iter().flat_map(|(_, set)| &set.families).chain(&self.own.families)
    }
}

/// Makes the family `gaugelet_NAME` from the labels and the value of each series.
pub fn own_family<'a>(
    name: &str,
    kind: Kind,
    help: &str,
    series: impl IntoIterator<Item = (Vec<(&'static str, &'a str)>, f64)>,
) -> Samples {
    let family = Family { name: format!("{HOST_PREFIX}{name}"), help: help.to_owned(), kind };
    let mut samples = Samples::new(Arc::new(family));
    for (labels, value) in series {
        let labels = LabelSet::new(&labels).expect("the host's own label names are valid");
        samples
            .push(&Arc::new(labels), &[value])
            .expect("the host's own counters never fall below zero");
    }
    samples
}
