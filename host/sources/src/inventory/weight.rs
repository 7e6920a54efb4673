//! How much of the cap a workload takes. Its owner chooses its names, and every series repeats them.

use super::description::Description;
use crate::runtimes::ATTRIBUTE_OVERHEAD_BYTES;

/// A workload weighs one for this many bytes of its path and [`NAMES`],
const NAME_BYTES_PER_WEIGHT: usize = 128;
/// or one for this many bytes of all its attributes, if that is more.
const ATTRIBUTE_BYTES_PER_WEIGHT: usize = 2048;
/// The attributes, beside the path, that the usual labels are made from.
const NAMES: [&str; 6] =
    ["container.name", "container.image", "pod.namespace", "pod.name", "pod.container", "job.id"];

/// The environment counts as at least `min_environment_bytes`.
pub fn weight_of(description: &Description, min_environment_bytes: usize) -> usize {
    let mut name_bytes = escaped_bytes(&description.path);
    let mut attribute_bytes = description.environment.bytes().max(min_environment_bytes);
    let mut add = |name: &str, value: &str| {
        attribute_bytes += name.len() + value.len() + ATTRIBUTE_OVERHEAD_BYTES;
        if NAMES.contains(&name) {
            name_bytes += escaped_bytes(value);
        }
    };
    for (name, value) in description.container.iter().flat_map(|container| &container.attributes) {
        add(name, value);
    }
    for (name, value) in description.inherited() {
        // A container that a runtime describes has its pod's names already.
        if description.container.is_none() || !name.starts_with("pod.") {
            add(name, value);
        }
    }
    for (name, value) in &description.recognised.attributes {
        add(name, value);
    }
    let by_names = name_bytes.div_ceil(NAME_BYTES_PER_WEIGHT);
    by_names.max(attribute_bytes.div_ceil(ATTRIBUTE_BYTES_PER_WEIGHT)).max(1)
}

/// An upper bound on the length of `text` in a scrape.
fn escaped_bytes(text: &str) -> usize {
    text.len() + text.bytes().filter(|byte| matches!(byte, b'\\' | b'"' | 0..b' ')).count()
}
