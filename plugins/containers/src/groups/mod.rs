//! The groups of metrics that are off unless the setting `groups` names them.

mod memory;
mod processes;
mod sockets;

use gaugelet_sdk::{Labels, Output, Result, Setup, Snapshot, Workload};

/// Reports one group's series of a workload.
pub type Group = Box<dyn FnMut(&Snapshot, Workload<'_>, &Labels, &mut Output)>;

type Start = fn(&mut Setup) -> Result<Group>;

const GROUPS: [(&str, Start); 8] = [
    ("process", processes::descriptors),
    ("sched", processes::scheduling),
    ("tcp", sockets::tcp),
    ("udp", sockets::udp),
    ("hugetlb", memory::huge_pages),
    ("memory_numa", memory::numa),
    ("cpuset", memory::cpuset),
    ("volumes", volumes),
];

pub fn chosen(names: &[String], setup: &mut Setup) -> Result<Vec<Group>> {
    let chosen = GROUPS.iter().filter(|(name, _)| names.iter().any(|one| one == name));
    chosen.map(|(_, start)| setup.group(start)).collect()
}

fn volumes(setup: &mut Setup) -> Result<Group> {
    let used = setup.reading::<f64>("disk:volumes", "used_bytes")?;
    let available = setup.reading::<f64>("disk:volumes", "available_bytes")?;
    let families = [
        (setup.gauge("container_volume_usage_bytes", "Space that the volume takes up.")?, used),
        (
            setup.gauge(
                "container_volume_available_bytes",
                "Space left on the volume's filesystem.",
            )?,
            available,
        ),
    ];
    Ok(Box::new(move |_, workload, labels, output| {
        for volume in workload.rows(&used) {
            let labels = labels.with(&[("volume", volume.key())]);
            families
                .iter()
                .for_each(|(family, bytes)| output.set(*family, &labels, volume.get(bytes)));
        }
    }))
}
