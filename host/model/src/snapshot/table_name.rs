//! The names that plugins subscribe to, written `SOURCE:NAME`.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum TableName {
    Cgroup {
        hierarchy: HierarchyName,
        file: String,
    },
    Subtrees,
    NetworkInterfaces,
    Machine(MachineTable),
    DockerEngines,
    DockerLogs,
    NetworkTraffic,
    Infiniband,
    Processes,
    ProcessTree,
    TempSpace,
    DiskUsage,
    Gpu(GpuTable),
    /// Last, so that it is read after the sources that it describes.
    Sources,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum GpuTable {
    Driver,
    Devices,
    Instances,
    Xids,
    Processes,
    Allocations,
    Usage,
}

const FIXED: [(&str, TableName); 24] = [
    ("cgroup:subtree", TableName::Subtrees),
    ("network:interfaces", TableName::NetworkInterfaces),
    ("network:traffic", TableName::NetworkTraffic),
    ("network:infiniband", TableName::Infiniband),
    ("docker:engines", TableName::DockerEngines),
    ("docker:logs", TableName::DockerLogs),
    ("machine:info", TableName::Machine(MachineTable::Info)),
    ("machine:meminfo", TableName::Machine(MachineTable::Meminfo)),
    ("machine:vmstat", TableName::Machine(MachineTable::Vmstat)),
    ("machine:cpus", TableName::Machine(MachineTable::Cpus)),
    ("machine:disks", TableName::Machine(MachineTable::Disks)),
    ("machine:dimms", TableName::Machine(MachineTable::Dimms)),
    ("process:list", TableName::Processes),
    ("process:tree", TableName::ProcessTree),
    ("disk:temp", TableName::TempSpace),
    ("disk:usage", TableName::DiskUsage),
    ("gpu:driver", TableName::Gpu(GpuTable::Driver)),
    ("gpu:devices", TableName::Gpu(GpuTable::Devices)),
    ("gpu:instances", TableName::Gpu(GpuTable::Instances)),
    ("gpu:xids", TableName::Gpu(GpuTable::Xids)),
    ("gpu:processes", TableName::Gpu(GpuTable::Processes)),
    ("gpu:allocations", TableName::Gpu(GpuTable::Allocations)),
    ("gpu:usage", TableName::Gpu(GpuTable::Usage)),
    ("gaugelet:sources", TableName::Sources),
];

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum HierarchyName {
    /// The v1 hierarchy that holds this controller.
    V1(String),
    V2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum MachineTable {
    Info,
    Meminfo,
    Vmstat,
    Cpus,
    Disks,
    Dimms,
}

impl FromStr for TableName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some((_, fixed)) = FIXED.into_iter().find(|(name, _)| *name == text) {
            return Ok(fixed);
        }
        let unknown = || {
            let known = super::catalogue::TABLES.keys().map(String::as_str);
            let nearest =
                Some(gaugelet_util::text::suggest(text, known)).filter(|hint| hint.ends_with('?'));
            format!(
                "this host has no table `{text}`; {}",
                nearest.as_deref().unwrap_or("see `gaugelet plugin readings`")
            )
        };
        let (source, name) = text.split_once(':').ok_or_else(unknown)?;
        let hierarchy = match source {
            "cgroup2" => HierarchyName::V2,
            _ => match source.strip_prefix("cgroup1.") {
                Some(controller) if is_bare_name(controller) => {
                    HierarchyName::V1(controller.to_owned())
                }
                _ => return Err(unknown()),
            },
        };
        if !is_bare_name(name) {
            return Err(format!("`{name}` in table `{text}` is not a bare file name"));
        }
        Ok(Self::Cgroup { hierarchy, file: name.to_owned() })
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            TableName::Cgroup { hierarchy: HierarchyName::V2, file } => {
                write!(formatter, "cgroup2:{file}")
            }
            TableName::Cgroup { hierarchy: HierarchyName::V1(controller), file } => {
                write!(formatter, "cgroup1.{controller}:{file}")
            }
            _ => formatter
                .write_str(FIXED.iter().find(|(_, fixed)| fixed == self).ok_or(fmt::Error)?.0),
        }
    }
}

pub fn is_bare_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reading_is_never_a_path() {
        for name in [
            "cgroup2:../../etc/shadow",
            "cgroup2:/etc/shadow",
            "cgroup2:child/cpu.stat",
            "cgroup2:..",
            "cgroup2:",
            "cgroup1.../x:cpu.stat",
            "cgroup1.:cpu.stat",
            "machine:secrets",
            "cpu.stat",
        ] {
            assert!(name.parse::<TableName>().is_err(), "{name}");
        }
        assert!("cgroup2:hugetlb.2MB.current".parse::<TableName>().is_ok());
    }
}
