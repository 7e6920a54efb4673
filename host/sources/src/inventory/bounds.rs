//! Bounds on a workload's attributes. Its owner chooses their text, and series repeat it.

use crate::runtimes::ATTRIBUTE_OVERHEAD_BYTES as OVERHEAD_BYTES;

/// A workload takes a place under the cap for this many bytes of the names that every series repeats,
const NAME_BYTES_PER_PLACE: usize = 128;
/// or for this many of all its attributes, if that is more.
pub const ATTRIBUTE_BYTES_PER_PLACE: usize = 2048;
/// The attributes, beside the path, that the usual labels are made from.
const NAMES: [&str; 6] =
    ["container.name", "container.image", "pod.namespace", "pod.name", "pod.container", "job.id"];

/// What a workload costs the host and the plugins.
pub struct Size {
    name_bytes: usize,
    pub attribute_bytes: usize,
}

impl Size {
    pub fn of_path(path: &str) -> Size {
        Size { name_bytes: escaped_bytes(path), attribute_bytes: 0 }
    }

    pub fn add(&mut self, name: &str, value: &str) {
        self.attribute_bytes += name.len() + value.len() + OVERHEAD_BYTES;
        if NAMES.contains(&name) {
            self.name_bytes += escaped_bytes(value);
        }
    }

    pub fn places(&self) -> usize {
        let for_names = self.name_bytes.div_ceil(NAME_BYTES_PER_PLACE);
        for_names.max(self.attribute_bytes.div_ceil(ATTRIBUTE_BYTES_PER_PLACE)).max(1)
    }
}

/// Its length in a scrape, or more.
fn escaped_bytes(text: &str) -> usize {
    text.len() + text.bytes().filter(|byte| matches!(byte, b'\\' | b'"' | 0..b' ')).count()
}
