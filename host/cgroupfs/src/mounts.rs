//! Finding the cgroup hierarchies.
//!
//! ```text
//! 37 36 0:33 / /sys/fs/cgroup/cpu,cpuacct rw,relatime - cgroup cgroup rw,cpu,cpuacct
//! 46 36 0:42 / /sys/fs/cgroup/unified rw,relatime - cgroup2 cgroup2 rw
//! ```
//! <https://docs.kernel.org/filesystems/proc.html#proc-pid-mountinfo-information-about-mounts>

use std::fs;
use std::path::{Path, PathBuf};

use gaugelet_model::health::Health;
use gaugelet_model::snapshot::HierarchyName;
use procfs_core::process::MountInfo;
use procfs_core::{ProcError, ProcResult};

use crate::files::read_text;
pub use crate::hierarchy::{Hierarchy, v1_names};
pub use crate::membership::{Membership, cgroups_in};
use crate::namespace;

/// What `statfs` calls cgroup v1 and v2.
const CGROUP_MAGICS: [u64; 2] = [0x0027_e0eb, 0x6367_7270];

pub(crate) struct Mount {
    names: Vec<HierarchyName>,
    point: PathBuf,
    top: String,
    /// How many levels above the top of our cgroup namespace the mount begins.
    height: usize,
}

/// One readable mount of each hierarchy under `root`.
pub fn find(root: &Path, health: &Health) -> Vec<Hierarchy> {
    let mut mounts = from_mount_table(root, health);
    // Seen from a container, the table lists the host's mounts under the root, beside our own.
    if mounts.iter().any(|mount| mount.point.starts_with(root)) {
        mounts.retain(|mount| mount.point.starts_with(root));
    } else {
        for mount in &mut mounts {
            mount.point = root.join(mount.point.strip_prefix("/").unwrap_or(&mount.point));
        }
    }
    mounts.retain(|mount| fs::read_dir(&mount.point).is_ok());
    if mounts.is_empty() {
        mounts = from_directory_names(&root.join("sys/fs/cgroup"));
    }
    // Of several mounts of one hierarchy, the widest wins, and then the shortest mount point.
    mounts
        .sort_by_key(|mount| (mount.top.len(), mount.point.as_os_str().len(), mount.point.clone()));

    let mut hierarchies: Vec<Hierarchy> = Vec::new();
    for Mount { names, point, top, height } in mounts {
        if hierarchies.iter().any(|known| known.names.contains(&names[0])) {
            continue;
        }
        let live = rustix::fs::statfs(&point)
            .is_ok_and(|stat| CGROUP_MAGICS.contains(&(stat.f_type as u64)));
        let mut hierarchy = Hierarchy { names, directory: point, top, live, namespace_top: None };
        if height > 0 {
            hierarchy.namespace_top = own_namespace_top(root, &hierarchy, height);
        }
        hierarchies.push(hierarchy);
    }
    hierarchies
}

fn own_namespace_top(root: &Path, hierarchy: &Hierarchy, height: usize) -> Option<String> {
    let memberships = read_text(root.join("proc/self/cgroup")).ok()?;
    let own = cgroups_in(&memberships, std::slice::from_ref(hierarchy), |_| {}).pop()?;
    let pid = if hierarchy.live {
        std::process::id()
    } else {
        read_text(root.join("proc/self/stat")).ok()?.split(' ').next()?.parse().ok()?
    };
    namespace::find_top(hierarchy, height, &own.path, pid)
}

/// Every kernel has `mountinfo`, but a tree from release 1.0's `crunchstat -dump` has only `mounts`.
fn from_mount_table(root: &Path, health: &Health) -> Vec<Mount> {
    read_table(&root.join("proc/self/mountinfo"), parse_mountinfo_line, health)
        .or_else(|| read_table(&root.join("proc/mounts"), parse_mounts_line, health))
        .unwrap_or_default()
}

/// `None` if the file cannot be read.
fn read_table(
    path: &Path,
    parse: fn(&str) -> ProcResult<Option<Mount>>,
    health: &Health,
) -> Option<Vec<Mount>> {
    let text = read_text(path).ok()?;
    let mut mounts = Vec::new();
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        match parse(line) {
            Ok(mount) => mounts.extend(mount),
            Err(_) => health.malformed(path, line),
        }
    }
    Some(mounts)
}

/// Parses a line such as `cgroup /cgroup/cpu cgroup rw,cpu,cpuacct 0 0`.
fn parse_mounts_line(line: &str) -> ProcResult<Option<Mount>> {
    let fields: Vec<&str> = line.split(' ').collect();
    let (point, names) = match fields[..] {
        [_, point, "cgroup2", _, ..] => (point, vec![HierarchyName::V2]),
        [_, point, "cgroup", options, ..] => (point, v1_names(options)),
        [_, _, _, _, ..] => return Ok(None),
        _ => return Err(ProcError::Incomplete(None)),
    };
    if names.is_empty() {
        return Ok(None);
    }
    Ok(Some(Mount { names, point: unescape(point).into(), top: "/".to_owned(), height: 0 }))
}

/// `None` for a mount of anything but a cgroup hierarchy.
pub(crate) fn parse_mountinfo_line(line: &str) -> ProcResult<Option<Mount>> {
    let info = MountInfo::from_line(line)?;
    let names = match info.fs_type.as_str() {
        "cgroup2" => vec![HierarchyName::V2],
        "cgroup" => {
            let options = info.super_options.iter().map(|(name, value)| match value {
                Some(value) => format!("{name}={value}"),
                None => name.clone(),
            });
            options.flat_map(|option| v1_names(&option)).collect()
        }
        _ => Vec::new(),
    };
    if names.is_empty() {
        return Ok(None);
    }
    // From inside a cgroup namespace, the host's own mount shows its top as `/../..`.
    let height = info.root.split('/').filter(|part| *part == "..").count();
    let top = if height > 0 { "/".to_owned() } else { unescape(&info.root) };
    let point = unescape(&info.mount_point.to_string_lossy()).into();
    Ok(Some(Mount { names, point, top, height }))
}

/// Decodes a field of a mount table, where the kernel writes these four characters in octal.
pub fn unescape(field: &str) -> String {
    field.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\")
}

/// Tells the hierarchies from the directories in `base`, for a captured tree with no mount table.
fn from_directory_names(base: &Path) -> Vec<Mount> {
    let whole = |names, point| Mount { names, point, top: "/".to_owned(), height: 0 };
    let Ok(entries) = fs::read_dir(base) else { return Vec::new() };
    let entries: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    let mut mounts = Vec::new();
    // A link such as `cpu` names fewer controllers than the `cpu,cpuacct` that it points to.
    for point in entries.iter().filter(|path| path.is_dir() && !path.is_symlink()) {
        let names = match point.file_name().and_then(|name| name.to_str()) {
            Some("unified") => vec![HierarchyName::V2],
            Some("systemd") => v1_names("name=systemd"),
            name => v1_names(name.unwrap_or_default()),
        };
        if !names.is_empty() {
            mounts.push(whole(names, point.clone()));
        }
    }
    if base.join("cgroup.controllers").exists() || (mounts.is_empty() && !entries.is_empty()) {
        return vec![whole(vec![HierarchyName::V2], base.to_owned())];
    }
    mounts
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(mountinfo: &str, directories: &[&str]) -> (Vec<(String, String)>, u64) {
        let root = tempfile::tempdir().unwrap();
        for directory in directories.iter().chain(&["proc/self"]) {
            fs::create_dir_all(root.path().join(directory)).unwrap();
        }
        let mountinfo = mountinfo.replace("ROOT", root.path().to_str().unwrap());
        fs::write(root.path().join("proc/self/mountinfo"), mountinfo).unwrap();
        let health = Health::new("test");
        let hierarchies = find(root.path(), &health).into_iter().map(|hierarchy| {
            let directory = hierarchy.directory.strip_prefix(root.path()).unwrap();
            (directory.to_str().unwrap().to_owned(), hierarchy.top)
        });
        (hierarchies.collect(), health.report().errors)
    }

    #[test]
    fn a_hierarchy_counts_once_and_a_bad_line_loses_only_itself() {
        let (hierarchies, errors) = found(
            "1 0 0:1 / /run/lxcfs/controllers/cpu rw - cgroup cgroup rw,cpuacct,cpu\n\
             nonsense\n\
             2 0 0:1 / /gone rw - cgroup cgroup rw,cpuacct,cpu\n\
             3 0 0:1 /docker /c rw - cgroup cgroup rw,cpuacct,cpu\n\
             4 0 0:1 / /my\\040cpu rw - cgroup cgroup rw,cpu,cpuacct\n",
            &["run/lxcfs/controllers/cpu", "c", "my cpu"],
        );
        assert_eq!(hierarchies, [("my cpu".to_owned(), "/".to_owned())]);
        assert_eq!(errors, 1);
    }

    #[test]
    fn the_hosts_mounts_win_over_a_containers_own() {
        let (hierarchies, _) = found(
            "1 0 0:1 /docker/me /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n\
             2 0 0:1 /../.. ROOT/sys/fs/cgroup rw - cgroup2 cgroup2 rw\n",
            &["sys/fs/cgroup"],
        );
        assert_eq!(hierarchies, [("sys/fs/cgroup".to_owned(), "/".to_owned())]);
    }

    #[test]
    fn a_tree_with_only_proc_mounts_is_read_wherever_its_cgroups_are_mounted() {
        let root = tempfile::tempdir().unwrap();
        for directory in ["proc", "cgroup/cpu", "my v2"] {
            fs::create_dir_all(root.path().join(directory)).unwrap();
        }
        let table = "tmpfs /cgroup tmpfs rw 0 0\n\
                     cgroup /cgroup/cpu cgroup rw,cpu,cpuacct 0 0\n\
                     nonsense\n\
                     cgroup2 /my\\040v2 cgroup2 rw 0 0\n";
        fs::write(root.path().join("proc/mounts"), table).unwrap();
        let health = Health::new("test");
        let hierarchies = find(root.path(), &health);
        let [v2, cpu] = &hierarchies[..] else { panic!("{} hierarchies", hierarchies.len()) };
        assert!(v2.is_v2() && v2.directory == root.path().join("my v2"));
        assert!(cpu.holds("cpuacct") && cpu.directory == root.path().join("cgroup/cpu"));
        assert_eq!(health.report().errors, 1);
    }
}
