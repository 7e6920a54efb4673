//! Bounds on a workload's attributes. The workload's owner chooses their text, and series repeat it.

use std::cmp::Reverse;

/// The limit on an attribute's name, and on a value outside the groups, such as a container's name or image.
const MAX_NAME_BYTES: usize = 1024;
/// The limit on a value in one of the groups.
const MAX_VALUE_BYTES: usize = 4096;
/// The prefixes under which a workload can have any number of attributes, and the limit on each group's size.
const GROUPS: [(&str, usize); 4] =
    [("label.", 64 << 10), ("env.", 64 << 10), ("mount.", 32 << 10), ("command.", 32 << 10)];
/// Added to each attribute's size, so that a great many empty attributes are not free.
pub const ATTRIBUTE_OVERHEAD_BYTES: usize = 32;

/// A name and a value.
pub type Attribute = (String, String);

pub fn attribute_bytes((name, value): &Attribute) -> usize {
    name.len() + value.len() + ATTRIBUTE_OVERHEAD_BYTES
}

/// Shortens long values, and drops the largest attributes of a group that is too big. The rest keep their order.
/// Returns how many attributes were shortened or dropped.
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

/// Drops the largest attributes of each group that is over `max_bytes`. Returns how many were dropped.
pub fn trim_groups(attributes: &mut Vec<Attribute>, max_bytes: usize) -> usize {
    let count = attributes.len();
    for (prefix, _) in GROUPS {
        trim_group(attributes, prefix, max_bytes);
    }
    attributes.shrink_to_fit();
    count - attributes.len()
}

/// The result ends in a checksum, so that values which differ only in the removed part stay distinct.
fn shorten(value: &str, max_bytes: usize) -> String {
    let ending = format!("...{:08x}", crc32fast::hash(value.as_bytes()));
    let end = value.floor_char_boundary(max_bytes - ending.len());
    [&value[..end], &ending].concat()
}

/// Drops the largest attributes first, because those that identify a workload are short.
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
