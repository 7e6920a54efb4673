//! The collectors, under node_exporter's names for them.

use gaugelet_sdk::{Result, Setup, Snapshot};

use crate::metrics::Metrics;
use crate::{
    Settings, cpu, disks, filesystems, hardware, hwmon, infiniband, kernel, memory, network, nfs,
    protocols, raid, textfile, time, xfs, zfs,
};

/// Reports one collector's series. Returns `None` if its input is missing or malformed.
pub type Collect = Box<dyn FnMut(&Snapshot, &mut Metrics<'_>) -> Option<()>>;

/// Subscribes to a collector's input.
type Start = fn(&mut Setup, &Settings) -> Result<Collect>;

const OFF_BY_DEFAULT: [&str; 3] = ["interrupts", "processes", "tcpstat"];

const COLLECTORS: &[(&str, Start)] = &[
    ("arp", network::arp),
    ("bonding", network::bonding),
    ("conntrack", protocols::conntrack),
    ("cpu", cpu::times),
    ("cpufreq", cpu::frequencies),
    ("diskstats", disks::diskstats),
    ("dmi", hardware::dmi),
    ("edac", hardware::edac),
    ("entropy", kernel::entropy),
    ("filefd", kernel::filefd),
    ("filesystem", filesystems::filesystem),
    ("hwmon", hwmon::hwmon),
    ("infiniband", infiniband::infiniband),
    ("interrupts", cpu::interrupts),
    ("kernel_hung", kernel::hung_tasks),
    ("loadavg", kernel::loadavg),
    ("mdadm", raid::mdadm),
    ("meminfo", memory::meminfo),
    ("netclass", network::netclass),
    ("netdev", network::netdev),
    ("netstat", protocols::netstat),
    ("nfs", nfs::client),
    ("nfsd", nfs::server),
    ("nvme", disks::nvme),
    ("os", kernel::os),
    ("powersupplyclass", hardware::power_supplies),
    ("pressure", kernel::pressure),
    ("processes", kernel::processes),
    ("rapl", hardware::rapl),
    ("schedstat", cpu::schedstat),
    ("sockstat", protocols::sockstat),
    ("softnet", network::softnet),
    ("stat", kernel::stat),
    ("tcpstat", protocols::tcpstat),
    ("thermal_zone", hardware::thermal_zones),
    ("time", time::time),
    ("timex", time::timex),
    ("udp_queues", protocols::udp_queues),
    ("uname", kernel::uname),
    ("vmstat", memory::vmstat),
    ("xfs", xfs::xfs),
    ("zfs", zfs::zfs),
    // It is last, so that it can tell the others' families from its own.
    ("textfile", textfile::textfile),
];

pub fn chosen(settings: &Settings, setup: &mut Setup) -> Result<Vec<(&'static str, Collect)>> {
    let names: Vec<_> = COLLECTORS.iter().map(|(name, _)| *name).collect();
    let disabled = settings.disable.iter().filter(|name| *name != "*");
    let mut named = settings.enable.iter().chain(disabled);
    if let Some(unknown) = named.find(|name| !names.contains(&name.as_str())) {
        return Err(
            format!("there is no collector `{unknown}`; there are {}", names.join(", ")).into()
        );
    }
    let has = |list: &[String], name: &str| list.iter().any(|one| one == name);
    let mut chosen = Vec::new();
    for (name, start) in COLLECTORS {
        let is_default = !OFF_BY_DEFAULT.contains(name) && !has(&settings.disable, "*");
        if (is_default || has(&settings.enable, name)) && !has(&settings.disable, name) {
            chosen.push((*name, start(setup, settings)?));
        }
    }
    Ok(chosen)
}
