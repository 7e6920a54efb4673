//! The `metrics` interface, which refuses what the real host refuses.

use gaugelet_manifest::names::{NameError, WORKLOAD_LABEL, check_metric_name};
use gaugelet_manifest::text::matches;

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
    with(
        |Inner {
             manifest, instance: Instance { families, prefixes, is_configured, .. }, ..
         }| {
            if *is_configured && !prefixes.iter().any(|prefix| name.starts_with(prefix)) {
                return Err(NameError::Unclaimed(name.to_owned()).into());
            }
            let family = Family { name: name.to_owned(), kind, is_late: *is_configured };
            let earlier = families.iter().position(|known| known.is_late && known.name == name);
            let index = earlier.unwrap_or(families.len());
            for name in family.names() {
                manifest.asks.check_metric(&manifest.name, &name)?;
                let others = families.iter().enumerate().filter(|(other, _)| *other != index);
                if others.flat_map(|(_, other)| other.names()).any(|taken| taken == name) {
                    return Err(format!("`{name}` is declared twice"));
                }
            }
            match families.get_mut(index) {
                Some(replaced) => *replaced = family,
                None => families.push(family),
            }
            Ok(index as u32)
        },
    )
}

pub fn claim_prefix(prefix: &str) -> Result<(), String> {
    with(|Inner { manifest, instance, .. }| {
        manifest.asks.check_prefix(&manifest.name, prefix)?;
        instance.prefixes.push(prefix.to_owned());
        Ok(())
    })
}

pub fn declare_untyped(name: &str, help: &str) -> Result<u32, String> {
    declare(name, help, Kind::Untyped)
}

pub fn declare_summary(name: &str, help: &str, quantiles: &[f64]) -> Result<u32, String> {
    let is_valid = quantiles.len() <= MAX_BUCKETS
        && quantiles.iter().all(|quantile| (0.0..=1.0).contains(quantile))
        && quantiles.is_sorted_by(|lower, upper| lower < upper);
    if !is_valid {
        return Err(format!("`{name}` needs at most {MAX_BUCKETS} quantiles, rising from 0 to 1"));
    }
    declare(name, help, Kind::Summary { quantiles: quantiles.len() })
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

pub fn is_exported(family: u32) -> bool {
    with(|Inner { instance, excluded, .. }| {
        !excluded.iter().any(|pattern| matches(pattern, &instance.families[family as usize].name))
    })
}

pub fn define_labels(slot: u32, labels: &[(String, String)]) {
    let mut labels: Pairs = labels.to_vec();
    labels.retain(|(name, value)| !value.is_empty() && name != WORKLOAD_LABEL);
    labels.sort();
    with(|host| host.instance.slots.insert(slot, labels));
}

pub fn emit(family: u32, slots: &[u32], values: &[f64]) {
    if !is_exported(family) {
        return;
    }
    with(|Inner { instance, .. }| {
        let family = &instance.families[family as usize];
        let width = family.values_per_series();
        let family = &family.name;
        assert_eq!(
            values.len(),
            slots.len() * width,
            "`{family}` takes a value for each quantile, or a count for each bucket, and one for what lies above them"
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
