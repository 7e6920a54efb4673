//! The `uid` of a workload: the boot's id, a hierarchy, and the inode of the cgroup in that hierarchy.
//! The kernel does not use an inode twice, so the daemon needs no state to give the same one after a restart.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use gaugelet_cgroupfs::directory::Directory;
use gaugelet_cgroupfs::files::read_text;
use gaugelet_cgroupfs::mounts::Hierarchy;
use gaugelet_model::snapshot::{HierarchyName, unix_nanos};

const BOOT_ID: &str = "proc/sys/kernel/random/boot_id";
const BOOT_DIGITS: usize = 16;
/// After v2. These are listed whatever the plugins read.
const PREFERRED: [&str; 5] = ["memory", "cpu", "cpuacct", "pids", "blkio"];
const MAX_REMADE: usize = 65_536;

#[derive(Clone, Default)]
pub struct Uid {
    pub text: String,
    /// The lower, the more its hierarchy is preferred.
    rank: usize,
}

#[derive(Clone)]
pub struct Uids {
    boot: String,
    /// In a captured tree, how many cgroups have ended at each path.
    remade: HashMap<String, u32>,
}

impl Uids {
    pub fn new(root: &Path) -> Uids {
        let id = read_text(root.join(BOOT_ID)).unwrap_or_default();
        Uids { boot: digits_of(&id), remade: HashMap::new() }
    }

    pub fn of(
        &mut self,
        path: &str,
        directories: &[Option<Directory>],
        hierarchies: &[Hierarchy],
    ) -> Uid {
        if !hierarchies.iter().any(|hierarchy| hierarchy.live) {
            // A copy of the tree has other inodes, and must give the same output.
            let generation = self.remade.get(path).unwrap_or(&0);
            return Uid {
                text: format!("{:0>BOOT_DIGITS$}-p{:016x}-{generation}", self.boot, fnv1a(path)),
                rank: 0,
            };
        }
        if self.boot.is_empty() {
            // The root has the kernel's cgroups and not its `proc/sys`.
            self.boot = digits_of(&read_text(Path::new("/").join(BOOT_ID)).unwrap_or_default());
        }
        let Some((rank, hierarchy, directory)) = preferred(directories, hierarchies) else {
            // It has no cgroup, or that had gone before its inode was known.
            static COUNT: AtomicU64 = AtomicU64::new(0);
            let count = COUNT.fetch_add(1, Ordering::Relaxed);
            return Uid { text: format!("{}-t{:x}-{count}", self.boot, unix_nanos()), rank: 0 };
        };
        let name = match &hierarchy.names[0] {
            HierarchyName::V1(controller) => controller,
            HierarchyName::V2 => "v2",
        };
        Uid { text: format!("{}-{name}-{}", self.boot, directory.inode), rank }
    }

    /// The next cgroup at `path` is another workload.
    pub fn retire(&mut self, path: &str, hierarchies: &[Hierarchy]) {
        if !hierarchies.iter().any(|hierarchy| hierarchy.live) && self.remade.len() < MAX_REMADE {
            *self.remade.entry(path.to_owned()).or_default() += 1;
        }
    }
}

impl Uid {
    /// A cgroup's directories appear one by one. Its uid must come to be the one that a later daemon would give it.
    pub fn is_outranked(
        &self,
        directories: &[Option<Directory>],
        hierarchies: &[Hierarchy],
    ) -> bool {
        self.rank > 0
            && preferred(directories, hierarchies).is_some_and(|(rank, ..)| rank < self.rank)
    }
}

fn preferred<'a>(
    directories: &'a [Option<Directory>],
    hierarchies: &'a [Hierarchy],
) -> Option<(usize, &'a Hierarchy, &'a Directory)> {
    let present = hierarchies.iter().zip(directories).filter_map(|(hierarchy, directory)| {
        Some((rank_of(hierarchy), hierarchy, directory.as_ref()?))
    });
    present.min_by_key(|(rank, ..)| *rank)
}

/// A cgroup's directory in the hierarchy of the lowest rank says which cgroup it is. The others
/// cannot: systemd removes and makes a live unit's v1 directory as it turns a controller off and on.
pub fn rank_of(hierarchy: &Hierarchy) -> usize {
    let of_v1 = || PREFERRED.iter().take_while(|controller| !hierarchy.holds(controller)).count();
    if hierarchy.is_v2() { 0 } else { 1 + of_v1() }
}

fn digits_of(boot_id: &str) -> String {
    boot_id.chars().filter(char::is_ascii_hexdigit).take(BOOT_DIGITS).collect()
}

/// The standard library's hash may change between releases.
fn fnv1a(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}
