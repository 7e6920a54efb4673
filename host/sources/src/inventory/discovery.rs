//! Merging the hierarchies' cgroups into workloads.

use std::collections::BTreeMap;

use super::tracked::Tracked;
use gaugelet_cgroupfs::files::is_within;
use gaugelet_cgroupfs::mounts::Hierarchy;
use gaugelet_cgroupfs::trees::Trees;
use gaugelet_cgroupfs::walk::{Directory, is_within_bounds};
use gaugelet_model::health::Health;

pub struct Found {
    /// By hierarchy.
    pub directories: Vec<Option<Directory>>,
    pub container_id: Option<String>,
}

#[derive(Default)]
pub struct Discovery {
    /// By path, so a parent sorts before its children.
    pub found: BTreeMap<String, Found>,
    /// Cgroups whose path is too long or too deep. Nothing beneath them is counted.
    pub out_of_bounds: usize,
    /// Cgroups that the walk had no room for, likewise.
    pub unvisited: usize,
}

/// Every cgroup path of the `walked` hierarchies.
pub fn discover(
    hierarchies: &[Hierarchy],
    walked: &[bool],
    trees: &Trees,
    known: &[Tracked],
    health: &Health,
) -> Discovery {
    let mut discovery = Discovery::default();
    for (index, hierarchy) in hierarchies.iter().enumerate().filter(|(index, _)| walked[*index]) {
        let mut listing = trees.listing(index, hierarchy, health);
        discovery.unvisited = discovery.unvisited.max(listing.unvisited);
        // Being unable to look does not mean that they ended.
        for parent in &listing.unlisted {
            let hidden = known.iter().filter(|tracked| is_within(&tracked.path, parent));
            let hidden = hidden.filter_map(|tracked| {
                Some((tracked.path.clone(), tracked.directories[index].clone()?))
            });
            listing.cgroups.splice(..0, hidden);
        }
        for (path, directory) in listing.cgroups {
            let new = || Found { directories: vec![None; hierarchies.len()], container_id: None };
            discovery.found.entry(path).or_insert_with(new).directories[index] = Some(directory);
        }
    }
    let count = discovery.found.len();
    discovery.found.retain(|path, _| is_within_bounds(path));
    discovery.out_of_bounds = count - discovery.found.len();
    discovery
}
