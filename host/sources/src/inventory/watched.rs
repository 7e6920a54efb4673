//! An inventory of one watched workload.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::discovery::Found;
use super::tracked::{NetworkRole, Tracked};
use crate::network::Namespace;
use crate::watch::RunTarget;
use gaugelet_cgroupfs::mounts::Hierarchy;
use gaugelet_cgroupfs::walk::Directory;

/// In place of a walk of the hierarchies.
pub fn discover(subject: &RunTarget, hierarchies: &[Hierarchy]) -> BTreeMap<String, Found> {
    let directories = hierarchies.iter().map(|hierarchy| {
        let (location, _) =
            subject.directories_in(&hierarchy.names[0]).first().filter(|(_, shared)| !shared)?;
        Some(Directory { inode: fs::metadata(location).ok()?.ino(), location: location.clone() })
    });
    let found = Found {
        directories: directories.collect(),
        container_id: subject.container_id().map(str::to_owned),
    };
    BTreeMap::from([(subject.path.clone(), found)])
}

/// `earlier` is the namespace that it was last seen in.
pub fn describe(tracked: &mut Tracked, subject: &RunTarget, earlier: Option<u64>, proc: &Path) {
    let of_subject = subject.pid.and_then(|pid| Namespace::of(proc, &pid.to_string()));
    // A namespace that it shared with us can still be read after its last process has ended.
    let shared = || {
        ["self", "1"]
            .into_iter()
            .filter_map(|process| Namespace::of(proc, process))
            .find(|ours| Some(ours.id) == earlier)
    };
    tracked.members.namespace = of_subject.or_else(shared);
    tracked.members.pids = subject.pid.into_iter().collect();
    let network = match &tracked.members.namespace {
        Some(own) => NetworkRole {
            owner: subject.owns_network(own.id, proc).then_some(tracked.id),
            is_hosts: Namespace::of_host(proc).is_some_and(|hosts| hosts.id == own.id),
        },
        None => tracked.network,
    };
    let attributes = subject.attributes();
    if (network, &attributes) != (tracked.network, &tracked.watch_attributes) {
        (tracked.network, tracked.watch_attributes, tracked.published) =
            (network, attributes, None);
    }
}
