//! Cutting one push into requests.

use std::collections::HashSet;
use std::f64::consts::GOLDEN_RATIO;
use std::sync::Arc;

use super::labels::ExtraLabels;
use super::round::{Point, Round};

/// Upper bounds of what either protocol adds to the text of a label, and of a series.
const LABEL_OVERHEAD: usize = 16;
const SERIES_OVERHEAD: usize = 96;
/// For OTLP's resource and scope.
const REQUEST_OVERHEAD: usize = 256;

#[derive(Clone, Copy)]
pub struct BatchLimits {
    /// Series or lines.
    pub items: usize,
    /// Before compression.
    pub bytes: usize,
}

/// Each push starts at a different batch. A full queue drops its oldest batches, so a fixed order would
/// always lose the same workloads. Steps of the golden ratio spread the starts evenly over any run of pushes.
pub fn split<'a>(round: &'a Round, limits: BatchLimits, extra: &ExtraLabels) -> Vec<&'a [Point]> {
    let extra_bytes = extra.text_bytes() + extra.count() * 2 * LABEL_OVERHEAD;
    let mut batches = Vec::new();
    let mut rest = round.points.as_slice();
    while !rest.is_empty() {
        let (batch, later) = rest.split_at(count_that_fits(rest, limits, extra_bytes));
        batches.push(batch);
        rest = later;
    }
    let start = (round.number as f64 * GOLDEN_RATIO).fract() * batches.len() as f64;
    batches.rotate_left(start as usize);
    batches
}

/// Never 0. A series that is too large goes alone, so the receiver's refusal costs no other series.
fn count_that_fits(points: &[Point], limits: BatchLimits, extra_bytes: usize) -> usize {
    let mut bytes = REQUEST_OVERHEAD + extra_bytes;
    let mut families = HashSet::new();
    for (index, Point { family, labels, .. }) in points.iter().enumerate() {
        if families.insert(Arc::as_ptr(family)) {
            bytes += family.help.len() + LABEL_OVERHEAD;
        }
        let text = labels.text();
        let label_count = text.bytes().filter(|byte| *byte == b'=').count();
        let labels_bytes = text.len() + label_count * LABEL_OVERHEAD + extra_bytes;
        let series_bytes = family.name.len() + labels_bytes + SERIES_OVERHEAD;
        bytes += family.kind.series_per_sample() * series_bytes;
        if index == limits.items || bytes > limits.bytes {
            return index.max(1);
        }
    }
    points.len()
}
