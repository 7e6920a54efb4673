//! Each metric name, prefix, route and label of workloads has one owner: the first plugin to claim it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;

/// Maps a name to its plugin. Routes begin with `/`, prefixes end with `_*` and labels with `=`.
/// Metric names can do none of that, so one map serves all four. Clones share the map.
#[derive(Clone, Default)]
pub struct Owners(Arc<Mutex<BTreeMap<String, String>>>);

pub struct Clash {
    /// Describes the first name that is already taken.
    pub message: String,
    /// Every plugin that owns one of the names.
    pub owners: Vec<String>,
}

impl Owners {
    /// Replaces the names that `plugin` owns. After a clash nothing has changed.
    pub fn claim(&self, plugin: &str, names: Vec<String>) -> Result<(), Clash> {
        let mut owners = self.0.lock();
        check_free(&owners, plugin, &names)?;
        owners.retain(|_, owner| owner != plugin);
        owners.extend(names.into_iter().map(|name| (name, plugin.to_owned())));
        Ok(())
    }

    /// As [`claim`](Owners::claim), but the plugin keeps the names that it has.
    pub fn claim_more(&self, plugin: &str, names: Vec<String>) -> Result<(), Clash> {
        let mut owners = self.0.lock();
        check_free(&owners, plugin, &names)?;
        owners.extend(names.into_iter().map(|name| (name, plugin.to_owned())));
        Ok(())
    }

    pub fn release(&self, plugin: &str) {
        self.0.lock().retain(|_, owner| owner != plugin);
    }
}

fn check_free(
    owners: &BTreeMap<String, String>,
    plugin: &str,
    names: &[String],
) -> Result<(), Clash> {
    let overlapping = names.iter().flat_map(|name| overlapping(owners, name));
    let taken: Vec<_> = overlapping.filter(|(_, owner)| *owner != plugin).collect();
    let Some((name, owner)) = taken.first() else { return Ok(()) };
    let what = match name.strip_suffix('*') {
        Some(prefix) => format!("prefix `{prefix}`"),
        None if name.starts_with('/') => format!("route `{name}`"),
        None if name.ends_with('=') => format!("label `{}`", name.trim_end_matches('=')),
        None => format!("metric `{name}`"),
    };
    let all: BTreeSet<_> = taken.iter().map(|(_, owner)| *owner).collect();
    Err(Clash {
        message: format!("the {what} belongs to plugin {owner}"),
        owners: all.into_iter().cloned().collect(),
    })
}

/// The name itself, each prefix that it is under and, for a prefix, all that is under it.
fn overlapping<'a>(
    owners: &'a BTreeMap<String, String>,
    name: &'a str,
) -> impl Iterator<Item = (&'a String, &'a String)> {
    let is_label = |name: &str| name.ends_with('=');
    let ends = name.match_indices('_').filter(move |_| !is_label(name));
    let prefixes = ends.map(|(end, _)| format!("{}*", &name[..=end]));
    let around = prefixes.chain([name.to_owned()]).filter_map(|key| owners.get_key_value(&key));
    let beneath = name.strip_suffix('*').into_iter().flat_map(|prefix| {
        owners.range(prefix.to_owned()..).take_while(move |(key, _)| key.starts_with(prefix))
    });
    around.chain(beneath.filter(move |(key, _)| !is_label(key)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_clashes_with_what_is_under_it_in_either_order() {
        for (one, other, is_clash) in [
            ("site_*", "site_a_total", true),
            ("site_*", "site_a_*", true),
            ("site_*", "site_*", true),
            ("site_*", "site", false),
            ("site_*", "sites_*", false),
            ("site_*", "site_rack=", false),
            ("team=", "team=", true),
        ] {
            for (first, second) in [(one, other), (other, one)] {
                let owners = Owners::default();
                assert!(owners.claim("first", vec![first.to_owned()]).is_ok());
                let outcome = owners.claim_more("second", vec![second.to_owned()]);
                assert_eq!(outcome.is_err(), is_clash, "{first}, then {second}");
            }
        }
    }
}
