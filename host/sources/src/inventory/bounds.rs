//! Bounds on a workload's attributes. Its owner chooses their text, and series repeat it.

use std::cmp::Reverse;

/// Of an attribute's name, and of a value in no group, such as a container's name or image.
const MAX_NAME_BYTES: usize = 1024;
/// Of a value in one of the groups.
const MAX_VALUE_BYTES: usize = 4096;
/// The attributes of which a workload can have any number, and the most that each group may hold.
const GROUPS: [(&str, usize); 4] =
    [("label.", 64 << 10), ("env.", 64 << 10), ("mount.", 32 << 10), ("command.", 32 << 10)];
/// Added to each attribute's size, so that a great many empty ones are not free.
const OVERHEAD_BYTES: usize = 32;

/// A workload takes a place under the cap for this many bytes of the names that every series repeats,
const NAME_BYTES_PER_PLACE: usize = 128;
/// or for this many of all its attributes, if that is more.
pub const ATTRIBUTE_BYTES_PER_PLACE: usize = 2048;
/// The attributes, beside the path, that the usual labels are made from.
const NAMES: [&str; 6] =
    ["container.name", "container.image", "pod.namespace", "pod.name", "pod.container", "job.id"];

pub type Attribute = (String, String);

/// Shortens long values, and drops the largest attributes of a group that is too big. The rest
/// keep their order. Returns how many cuts that took.
pub fn bound_attributes(attributes: &mut Vec<Attribute>) -> usize {
    let count = attributes.len();
    let mut shortened = 0;
    attributes.retain(|(name, _)| name.len() <= MAX_NAME_BYTES);
    for (name, value) in attributes.iter_mut() {
        let is_grouped = GROUPS.iter().any(|(prefix, _)| name.starts_with(prefix));
        let max_bytes = if is_grouped { MAX_VALUE_BYTES } else { MAX_NAME_BYTES };
        if value.len() > max_bytes {
            *value = shorten(value, max_bytes);
            shortened += 1;
        }
    }
    for (prefix, max_bytes) in GROUPS {
        trim_group(attributes, prefix, max_bytes);
    }
    attributes.shrink_to_fit();
    shortened + count - attributes.len()
}

/// Drops the largest attributes of each group that is over `max_bytes`. Returns how many.
pub fn trim_groups(attributes: &mut Vec<Attribute>, max_bytes: usize) -> usize {
    let count = attributes.len();
    for (prefix, _) in GROUPS {
        trim_group(attributes, prefix, max_bytes);
    }
    attributes.shrink_to_fit();
    count - attributes.len()
}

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

pub fn attribute_bytes((name, value): &Attribute) -> usize {
    name.len() + value.len() + OVERHEAD_BYTES
}

/// The checksum at the end keeps values apart that differ only in what is cut.
fn shorten(value: &str, max_bytes: usize) -> String {
    let ending = format!("...{:08x}", crc32fast::hash(value.as_bytes()));
    let end = value.floor_char_boundary(max_bytes - ending.len());
    [&value[..end], &ending].concat()
}

/// The largest go first, because the keys that identify a workload are short.
fn trim_group(attributes: &mut Vec<Attribute>, prefix: &str, max_bytes: usize) {
    let members = attributes.iter().enumerate().filter(|(_, (name, _))| name.starts_with(prefix));
    let sizes = members.map(|(index, attribute)| (attribute_bytes(attribute), index));
    let mut total: usize = sizes.clone().map(|(bytes, _)| bytes).sum();
    if total <= max_bytes {
        return;
    }
    let mut largest_first: Vec<_> = sizes.collect();
    largest_first.sort_unstable_by_key(|entry| Reverse(*entry));
    let mut is_kept = vec![true; attributes.len()];
    for (bytes, index) in largest_first {
        if total <= max_bytes {
            break;
        }
        total -= bytes;
        is_kept[index] = false;
    }
    let mut is_kept = is_kept.into_iter();
    attributes.retain(|_| is_kept.next() == Some(true));
}
