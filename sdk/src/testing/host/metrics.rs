//! The `metrics` interface, which refuses what the real host refuses.

use gaugelet_manifest::names::check_metric_name;

use super::{Inner, Instance, Pairs, with};
use crate::testing::collected::Series;
use crate::testing::family::{Family, Kind};

const MAX_HELP_BYTES: usize = 2048;
const MAX_BUCKETS: usize = 256;

fn declare(name: &str, help: &str, kind: Kind) -> Result<u32, String> {
    check_metric_name(name).map_err(|error| error.to_string())?;
    if help.len() > MAX_HELP_BYTES {
        return Err(format!("the help of `{name}` is over {MAX_HELP_BYTES} bytes"));
    }
    let family = Family { name: name.to_owned(), kind };
    with(|Inner { manifest, instance: Instance { families, .. }, .. }| {
        for name in family.names() {
            let granted = manifest.asks.check_metric(&manifest.name, &name);
            granted.map_err(|error| error.to_string())?;
            if families.iter().flat_map(Family::names).any(|taken| taken == name) {
                return Err(format!("`{name}` is declared twice"));
            }
        }
        families.push(family);
        Ok(families.len() as u32 - 1)
    })
}

pub fn declare_counter(name: &str, help: &str) -> Result<u32, String> {
    declare(name, help, Kind::Counter)
}

pub fn declare_gauge(name: &str, help: &str) -> Result<u32, String> {
    declare(name, help, Kind::Gauge)
}

pub fn declare_histogram(name: &str, help: &str, bounds: &[f64]) -> Result<u32, String> {
    let is_valid = bounds.len() <= MAX_BUCKETS
        && bounds.iter().all(|bound| bound.is_finite())
        && bounds.is_sorted_by(|lower, upper| lower < upper);
    if !is_valid {
        return Err(format!("`{name}` needs at most {MAX_BUCKETS} bounds, finite and rising"));
    }
    declare(name, help, Kind::Histogram { bounds: bounds.len() })
}

pub fn define_labels(slot: u32, labels: &[(String, String)]) {
    let mut labels: Pairs = labels.iter().filter(|(_, value)| !value.is_empty()).cloned().collect();
    labels.sort();
    with(|host| host.instance.slots.insert(slot, labels));
}

pub fn emit(family: u32, slots: &[u32], values: &[f64]) {
    with(|Inner { instance, .. }| {
        let family = &instance.families[family as usize];
        let width = family.values_per_series();
        let family = &family.name;
        assert_eq!(
            values.len(),
            slots.len() * width,
            "`{family}` takes a count for each bucket, and one for what lies above them"
        );
        for (slot, values) in slots.iter().zip(values.chunks(width)) {
            instance.collected.series.push(Series {
                family: family.clone(),
                labels: instance.slots[slot].clone(),
                values: values.to_vec(),
            });
        }
    });
}

pub fn emit_line(stream: &str, line: &str) {
    with(|Inner { instance: Instance { collected, .. }, .. }| {
        if stream == "data" { &mut collected.lines } else { &mut collected.notices }
            .push(line.to_owned());
    });
}
