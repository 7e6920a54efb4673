//! Finding the cgroup hierarchies.
//!
//! ```text
//! 37 36 0:33 / /sys/fs/cgroup/cpu,cpuacct rw,relatime - cgroup cgroup rw,cpu,cpuacct
//! 46 36 0:42 / /sys/fs/cgroup/unified rw,relatime - cgroup2 cgroup2 rw
//! ```
//! <https://docs.kernel.org/filesystems/proc.html#proc-pid-mountinfo-information-about-mounts>

use std::fs;
use std::path::{Path, PathBuf};

use procfs_core::process::MountInfo;

use super::namespace;
use crate::files::read_text;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::HierarchyName;
use procfs_core::{FromBufRead, ProcessCGroups};

/// cgroup v1 is frozen, so this list is complete.
const V1_CONTROLLERS: [&str; 14] = [
    "blkio",
    "cpu",
    "cpuacct",
    "cpuset",
    "devices",
    "freezer",
    "hugetlb",
    "memory",
    "misc",
    "net_cls",
    "net_prio",
    "perf_event",
    "pids",
    "rdma",
];
const CGROUP_MAGICS: [u64; 2] = [0x0027_e0eb, 0x6367_7270];

#[derive(Clone, Debug)]
pub struct Hierarchy {
    /// Every name that it answers to. Co-mounted controllers share a hierarchy.
    pub names: Vec<HierarchyName>,
    pub directory: PathBuf,
    /// The cgroup at `directory`: `/`, unless only a subtree is mounted.
    pub top: String,
    /// False for a captured tree.
    pub live: bool,
    /// The top of our cgroup namespace, where the mount shows more than that.
    pub namespace_top: Option<String>,
}

impl Hierarchy {
    pub fn is_v2(&self) -> bool {
        self.names.contains(&HierarchyName::V2)
    }

    /// Whether the mount leaves out the rest of the machine. Each of these files is in the real root alone, or never there.
    pub fn is_partial(&self) -> bool {
        self.live
            && if self.is_v2() {
                self.directory.join("cgroup.events").exists()
            } else {
                !self.directory.join("release_agent").exists()
            }
    }

    /// Whether it is the v1 hierarchy of this controller.
    pub fn holds(&self, controller: &str) -> bool {
        self.names.contains(&HierarchyName::V1(controller.to_owned()))
    }
}

#[derive(Debug, PartialEq)]
struct Mount {
    names: Vec<HierarchyName>,
    point: PathBuf,
    top: String,
    /// How far above our cgroup namespace's top it begins.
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
        mounts = from_layout(&root.join("sys/fs/cgroup"));
    }
    mounts
        .sort_by_key(|mount| (mount.top.len(), mount.point.as_os_str().len(), mount.point.clone()));

    let mut hierarchies: Vec<Hierarchy> = Vec::new();
    for Mount { names, point, top, height } in mounts {
        if !hierarchies.iter().any(|known| known.names.contains(&names[0])) {
            let live = rustix::fs::statfs(&point)
                .is_ok_and(|stat| CGROUP_MAGICS.contains(&(stat.f_type as u64)));
            let mut hierarchy =
                Hierarchy { names, directory: point, top, live, namespace_top: None };
            hierarchy.namespace_top =
                (height > 0).then(|| own_namespace_top(root, &hierarchy, height)).flatten();
            hierarchies.push(hierarchy);
        }
    }
    hierarchies
}

fn own_namespace_top(root: &Path, hierarchy: &Hierarchy, height: usize) -> Option<String> {
    let memberships = read_text(root.join("proc/self/cgroup")).ok()?;
    let (_, own) = cgroups_in(&memberships, std::slice::from_ref(hierarchy), |_| {}).pop()?;
    let captured =
        || Some(read_text(root.join("proc/self/stat")).ok()?.split(' ').next()?.to_owned());
    namespace::find_top(
        hierarchy,
        height,
        &own,
        &if hierarchy.live { std::process::id().to_string() } else { captured()? },
    )
}

fn from_mount_table(root: &Path, health: &Health) -> Vec<Mount> {
    type Parser = fn(&str) -> Result<Option<Mount>, ()>;
    let tables: [(_, Parser); 2] =
        [("proc/self/mountinfo", parse_mountinfo_line), ("proc/mounts", parse_mounts_line)];
    for (file, parse) in tables {
        let path = root.join(file);
        let Ok(text) = read_text(&path) else { continue };
        let lines = text.lines().filter(|line| !line.trim().is_empty());
        let mounts = lines.filter_map(|line| {
            parse(line).unwrap_or_else(|()| {
                health.error(format_args!("{}: malformed line `{line}`", path.display()));
                None
            })
        });
        return mounts.collect();
    }
    Vec::new()
}

fn parse_mountinfo_line(line: &str) -> Result<Option<Mount>, ()> {
    let info = MountInfo::from_line(line).map_err(drop)?;
    let options = info.super_options.iter().map(|(name, value)| match value {
        Some(value) => format!("{name}={value}"),
        None => name.clone(),
    });
    let options = options.collect::<Vec<_>>().join(",");
    Ok(mount(&info.fs_type, &options, &info.mount_point.to_string_lossy(), &info.root))
}

fn parse_mounts_line(line: &str) -> Result<Option<Mount>, ()> {
    match line.split(' ').collect::<Vec<_>>()[..] {
        [_, point, filesystem, options, ..] => Ok(mount(filesystem, options, point, "/")),
        _ => Err(()),
    }
}

fn mount(filesystem: &str, options: &str, point: &str, top: &str) -> Option<Mount> {
    let names = match filesystem {
        "cgroup2" => vec![HierarchyName::V2],
        "cgroup" => v1_names(options),
        _ => return None,
    };
    // From inside a cgroup namespace, the host's own mount shows its top as `/../..`.
    let height = top.split('/').filter(|part| *part == "..").count();
    let top = if height > 0 { "/".to_owned() } else { unescape(top) };
    (!names.is_empty()).then(|| Mount { names, point: unescape(point).into(), top, height })
}

/// The hierarchy names in a list such as `rw,cpu,cpuacct` or `name=systemd`.
pub fn v1_names(list: &str) -> Vec<HierarchyName> {
    let names = list.split(',').filter_map(|option| {
        option.strip_prefix("name=").or(V1_CONTROLLERS.contains(&option).then_some(option))
    });
    names.map(|name| HierarchyName::V1(name.to_owned())).collect()
}

/// The kernel writes these four characters in octal.
pub fn unescape(field: &str) -> String {
    field.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\")
}

/// Tells the layout from directory names, for a captured tree with no mount table.
fn from_layout(base: &Path) -> Vec<Mount> {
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

/// Parses `/proc/PID/cgroup` into the index of each hierarchy and the path in it.
pub fn cgroups_in(
    text: &str,
    hierarchies: &[Hierarchy],
    malformed: impl Fn(&str),
) -> Vec<(usize, String)> {
    let entries =
        text.lines().flat_map(|line| match ProcessCGroups::from_buf_read(line.as_bytes()) {
            Ok(entries) => entries.0,
            Err(_) => {
                malformed(line);
                Vec::new()
            }
        });
    let paths = entries.filter_map(|entry| {
        let name = match entry.hierarchy {
            0 => HierarchyName::V2,
            _ => v1_names(&entry.controllers.join(",")).pop()?,
        };
        let index = hierarchies.iter().position(|hierarchy| hierarchy.names.contains(&name))?;
        let whole = hierarchies[index]
            .namespace_top
            .as_ref()
            .map(|top| namespace::resolve(top, &entry.pathname));
        Some((index, whole.unwrap_or(entry.pathname)))
    });
    paths.collect()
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
    fn fuzz_mount_tables() {
        let seeds = [
            "37 36 0:33 /../.. /sys/fs/cgroup/cpu\\040a rw,relatime shared:9 - cgroup cgroup rw,cpu,name=systemd",
            "cgroup2 /sys/fs/cgroup cgroup2 rw 0 0",
        ];
        gaugelet_util::fuzz::text(&seeds, |line| {
            drop((
                parse_mountinfo_line(line),
                parse_mounts_line(line),
                namespace::resolve("/a", line),
            ))
        });
    }
}
