//! Translating the paths of a cgroup namespace. Inside one, `/proc/PID/cgroup` gives paths relative
//! to the namespace's own top, such as `/../other`.
//! <https://man7.org/linux/man-pages/man7/cgroup_namespaces.7.html>

use crate::directory::{children_of, listed_pids};
use crate::hierarchy::Hierarchy;

/// Finds the namespace's top, which lies `depth` levels below the mount's top. It is the cgroup
/// beneath which the relative path `own_path` holds the process `pid`.
pub fn find_top(hierarchy: &Hierarchy, depth: usize, own_path: &str, pid: u32) -> Option<String> {
    let mut level = vec![hierarchy.directory.clone()];
    for _ in 0..depth {
        level = level.iter().flat_map(|directory| children_of(directory)).collect();
    }
    level.iter().find_map(|directory| {
        let top = format!("/{}", directory.strip_prefix(&hierarchy.directory).ok()?.display());
        let own_directory = hierarchy.locate(&resolve(&top, own_path))?;
        listed_pids(&own_directory).contains(&pid).then_some(top)
    })
}

/// The absolute form of a `path` that is relative to `top`.
pub fn resolve(top: &str, path: &str) -> String {
    let mut parts = Vec::new();
    for part in top.split('/').chain(path.split('/')) {
        match part {
            "" => {}
            ".." => _ = parts.pop(),
            name => parts.push(name),
        }
    }
    format!("/{}", parts.join("/"))
}
