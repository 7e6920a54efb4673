//! Granted environment keys of the processes in cgroups that no runtime describes.

use std::collections::BTreeSet;
use std::path::Path;

use super::bound_attributes;
use crate::sources::files::read_text;
use crate::text::matches;

/// Nothing comes from a process that is gone, or belongs to a user that we may not inspect.
pub fn granted_keys(
    proc: &Path,
    pids: &[u32],
    patterns: &BTreeSet<String>,
) -> Vec<(String, String)> {
    let mut attributes = Vec::new();
    for pid in pids {
        let environ = read_text(proc.join(format!("{pid}/environ"))).unwrap_or_default();
        let entries = environ.split('\0').filter_map(|entry| entry.split_once('='));
        let entries = entries.map(|(key, value)| (format!("env.{key}"), value));
        let granted =
            entries.filter(|(name, _)| patterns.iter().any(|pattern| matches(pattern, name)));
        attributes.extend(granted.map(|(name, value)| (name, value.to_owned())));
    }
    bound_attributes(&mut attributes);
    attributes
}
