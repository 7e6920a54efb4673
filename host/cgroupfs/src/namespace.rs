//! Seeing out of a cgroup namespace. In one, `/proc/PID/cgroup` gives paths from the namespace's own top, such as `/../other`.
//! <https://man7.org/linux/man-pages/man7/cgroup_namespaces.7.html>

use std::fs;
use std::path::Path;

use super::mounts::Hierarchy;
use crate::files::read_text;

/// The namespace's top, which lies `depth` below the mount's. It is the cgroup beneath which `own` holds this process.
pub fn find_top(hierarchy: &Hierarchy, depth: usize, own: &str, pid: &str) -> Option<String> {
    let mut candidates = vec![String::new()];
    for _ in 0..depth {
        let children = candidates.iter().flat_map(|path| {
            let entries =
                fs::read_dir(directory_of(hierarchy, path)).into_iter().flatten().flatten();
            let directories =
                entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            directories.map(move |entry| format!("{path}/{}", entry.file_name().display()))
        });
        candidates = children.collect();
    }
    candidates.into_iter().find(|top| {
        let members = read_text(directory_of(hierarchy, &resolve(top, own)).join("cgroup.procs"));
        members.is_ok_and(|members| members.lines().any(|member| member == pid))
    })
}

fn directory_of(hierarchy: &Hierarchy, path: &str) -> std::path::PathBuf {
    hierarchy.directory.join(Path::new(path.trim_start_matches('/')))
}

pub fn resolve(top: &str, path: &str) -> String {
    let mut parts = Vec::new();
    for part in top.split('/').chain(path.split('/')).filter(|part| !part.is_empty()) {
        match part {
            ".." => _ = parts.pop(),
            name => parts.push(name),
        }
    }
    format!("/{}", parts.join("/"))
}
