//! Merging the hierarchies' cgroups into workloads.

use std::collections::{BTreeMap, HashMap};

use super::layouts::container_id;
use super::tracked::Tracked;
use crate::sources::cgroup::mounts::Hierarchy;
use crate::sources::cgroup::trees::Trees;
use crate::sources::cgroup::walk::Directory;
use crate::sources::files::is_within;
use crate::sources::health::Health;

pub struct Found {
    /// By hierarchy.
    pub directories: Vec<Option<Directory>>,
    pub container_id: Option<String>,
}

/// Every cgroup path of the `walked` hierarchies. A parent sorts before its children.
pub fn discover(
    hierarchies: &[Hierarchy],
    walked: &[bool],
    trees: &Trees,
    known: &[Tracked],
    health: &Health,
) -> BTreeMap<String, Found> {
    let mut found = BTreeMap::new();
    for (index, hierarchy) in hierarchies.iter().enumerate().filter(|(index, _)| walked[*index]) {
        let mut listing = trees.listing(index, hierarchy, health);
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
            found.entry(path).or_insert_with(new).directories[index] = Some(directory);
        }
    }
    name_containers(&mut found);
    found
}

/// Gives each container id to one path. Another path with that id is folded into it if it lies in
/// other hierarchies, and otherwise stays a plain cgroup.
fn name_containers(found: &mut BTreeMap<String, Found>) {
    let mut candidates: Vec<(String, String)> = found
        .keys()
        .filter_map(|path| Some((path.clone(), container_id(path)?.to_owned())))
        .collect();
    candidates.sort_by_key(|(path, _)| path.matches('/').count());

    let mut owners: HashMap<String, String> = HashMap::new();
    for (path, id) in candidates {
        let Some(owner) = owners.get(&id) else {
            found.entry(path.clone()).and_modify(|entry| entry.container_id = Some(id.clone()));
            owners.insert(id, path);
            continue;
        };
        let mut pairs = found[owner].directories.iter().zip(&found[&path].directories);
        if pairs.all(|(own, other)| own.is_none() || other.is_none())
            && let Some(other) = found.remove(&path)
            && let Some(owner) = found.get_mut(owner)
        {
            for (own, other) in owner.directories.iter_mut().zip(other.directories) {
                *own = own.take().or(other);
            }
        }
    }
}
