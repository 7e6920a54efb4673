//! The names that plugins subscribe to, written `SOURCE:NAME`.

use std::fmt;

use gaugelet_manifest::files::FileTable;

/// The containers that are between two runs. It is the one table whose rows under the machine are about containers.
pub const RESTARTING_TABLE: &str = "docker:restarting";

/// [`Catalogue::parse`](super::Catalogue::parse) makes one from a plugin's text.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum TableName {
    /// Any file of a cgroup hierarchy, listed in the catalogue or not.
    Cgroup { hierarchy: HierarchyName, file: String },
    /// Files of the machine, of network namespaces or of processes.
    File(FileTable),
    /// A table that a source declares, such as `machine:cpus`.
    Named(&'static str),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum HierarchyName {
    /// The v1 hierarchy that holds this controller.
    V1(String),
    V2,
}

impl HierarchyName {
    /// Parses the part of a table's name before the colon: `cgroup2` or `cgroup1.CONTROLLER`.
    pub(super) fn parse(source: &str) -> Option<HierarchyName> {
        match source.strip_prefix("cgroup1.") {
            Some(controller) if is_bare_name(controller) => {
                Some(HierarchyName::V1(controller.to_owned()))
            }
            None if source == "cgroup2" => Some(HierarchyName::V2),
            _ => None,
        }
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
            TableName::File(file) => file.fmt(formatter),
            TableName::Named(name) => formatter.write_str(name),
        }
    }
}

/// Whether `name` can be joined to a directory without leading out of it.
pub fn is_bare_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}
