//! The tables that are files outside the cgroups, and who may read them.

use std::fmt;

use crate::glob;
use crate::open_files::OPEN_FILES;
use crate::text::excerpt;

/// As a grant, and after `file:` in a manifest, this stands for every file that can be read at all.
pub const ANY_FILE: &str = "*";

/// The files that `pid:` has of each process. No other is ever read this way.
pub const PROCESS_FILES: [&str; 8] =
    ["fdinfo", "io", "kfd", "limits", "mountstats", "schedstat", "stat", "status"];
const MAX_EXPANSIONS: usize = 256;

/// Each of these, with all beneath it, is refused whatever is granted.
const FORBIDDEN: [(&str, &str); 10] = [
    ("/dev", "it is a device"),
    ("/proc/kcore", KERNEL_MEMORY),
    ("/proc/vmcore", KERNEL_MEMORY),
    ("/proc/kpage*", KERNEL_MEMORY),
    ("/proc/kmsg", "reading it takes messages out of the kernel's log"),
    ("/proc/self", OF_A_PROCESS),
    ("/proc/thread-self", OF_A_PROCESS),
    ("/sys/kernel/debug", "it is in debugfs"),
    ("/sys/kernel/tracing", "it is in tracefs"),
    ("/sys/fs/cgroup", "a cgroup's files are tables such as `cgroup2:cpu.stat`"),
];
const KERNEL_MEMORY: &str = "it shows the kernel's memory";
const OF_A_PROCESS: &str = "a process's files are tables such as `pid:status`";

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum FileTable {
    /// `file:PATTERN`: the machine's files that match.
    Machine(String),
    /// `net:FILE`: this file of each network namespace.
    Network(String),
    /// `pid:FILE`: this file of each process.
    Process(String),
    /// `pid:fdinfo:PATTERN`: the `fdinfo` of each descriptor whose target matches.
    Descriptors(String),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum FileError {
    #[error("`{0}` is not a full path; it must begin with `/`")]
    Relative(String),
    #[error(
        "`{0}` has an empty part, a `.` or a `..`; for the files in a directory, end it with `/*`"
    )]
    NotPlain(String),
    #[error("`{0}` has `**`; each `*` matches within one name, so write one for each level")]
    DoubleStar(String),
    #[error("`{0}` has braces that are not one pair in one name, as in `{{rx,tx}}_bytes`")]
    Braces(String),
    #[error("the braces of `{0}` make over {MAX_EXPANSIONS} patterns")]
    TooMany(String),
    #[error("no plugin can read `{path}`: {reason}")]
    Forbidden { path: String, reason: &'static str },
    #[error("`net:{0}` does not name one file, as `net:snmp` does")]
    NotANetworkFile(String),
    #[error("no plugin can read `{0}` of a process; `pid:` has {files}", files = PROCESS_FILES.join(", "))]
    NotAProcessFile(String),
}

impl FileTable {
    /// `None` if the name is that of another kind of table.
    pub fn parse(table: &str) -> Option<Result<FileTable, FileError>> {
        let (source, name) = table.split_once(':')?;
        let owned = name.to_owned();
        Some(match source {
            "file" => check_machine_files(name).map(|()| FileTable::Machine(owned)),
            "net" if glob::is_wild(name) || check_pattern(&format!("/{name}")).is_err() => {
                Err(FileError::NotANetworkFile(excerpt(name).into()))
            }
            "net" => Ok(FileTable::Network(owned)),
            "pid" => match name.strip_prefix("fdinfo:") {
                Some(target) => {
                    check_pattern(target).map(|()| FileTable::Descriptors(target.into()))
                }
                None if PROCESS_FILES.contains(&name) => Ok(FileTable::Process(owned)),
                None => Err(FileError::NotAProcessFile(excerpt(name).into())),
            },
            _ => return None,
        })
    }

    /// The entry of a `files` grant that gives exactly this table.
    pub fn as_grant(&self) -> String {
        match self {
            FileTable::Machine(pattern) => pattern.clone(),
            other => other.to_string(),
        }
    }

    /// Whether this table is open to every plugin, or is given by the `files` grant.
    pub fn is_given_by(&self, granted: &[String]) -> bool {
        is_given(&self.as_grant(), granted)
    }
}

impl fmt::Display for FileTable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            FileTable::Machine(pattern) => write!(formatter, "file:{pattern}"),
            FileTable::Network(file) => write!(formatter, "net:{file}"),
            FileTable::Process(file) => write!(formatter, "pid:{file}"),
            FileTable::Descriptors(target) => write!(formatter, "pid:fdinfo:{target}"),
        }
    }
}

/// An entry of a manifest's `tables` as a grant spells it. `None` if it is not for files.
pub fn grant_for(entry: &str) -> Option<&str> {
    let is_of_workloads = entry.starts_with("net:") || entry.starts_with("pid:");
    entry.strip_prefix("file:").or(is_of_workloads.then_some(entry))
}

/// Refuses an entry of a grant that could never match a table.
pub fn check_grant(entry: &str) -> Result<(), FileError> {
    match entry.split_once(':') {
        _ if entry == ANY_FILE => Ok(()),
        Some(("net" | "pid", name)) if glob::is_wild(name) => {
            check_pattern(&format!("/{}", name.trim_start_matches("fdinfo:/")))
        }
        Some(("net" | "pid", _)) => FileTable::parse(entry).transpose().map(drop),
        _ => check_machine_files(entry),
    }
}

/// Whether all that `wanted` can match is open to every plugin, or is matched by `granted`.
pub fn is_given(wanted: &str, granted: &[String]) -> bool {
    is_covered(wanted, OPEN_FILES.iter().copied().chain(granted.iter().map(String::as_str)))
}

/// Whether all that `wanted` can match is matched by one of `patterns` too.
pub fn is_covered<'a>(wanted: &str, patterns: impl Iterator<Item = &'a str> + Clone) -> bool {
    let covers = |pattern: &str, one: &str| {
        let is_some_fdinfo = one.starts_with("pid:fdinfo:");
        pattern == ANY_FILE
            || glob::matches(pattern, one)
            || (is_some_fdinfo && glob::matches(pattern, "pid:fdinfo"))
    };
    glob::expand(wanted).iter().all(|one| patterns.clone().any(|pattern| covers(pattern, one)))
}

/// Why no plugin may read this path, if that is so.
pub fn why_forbidden(path: &str) -> Option<&'static str> {
    let names: Vec<_> = path.split('/').collect();
    // AMD's driver has a `proc/PID` of its own under /sys.
    let is_in_kernel = matches!(names.get(1), Some(&("proc" | "sys")));
    let is_process = |pair: &[&str]| pair[0] == "proc" && pair[1].parse::<u32>().is_ok();
    if is_in_kernel && names.windows(2).any(is_process) {
        return Some(OF_A_PROCESS);
    }
    let is_within = |top: &str| {
        let mut names = names.iter();
        top.split('/').all(|part| names.next().is_some_and(|name| glob::matches_name(part, name)))
    };
    FORBIDDEN.iter().find(|(top, _)| is_within(top)).map(|(_, reason)| *reason)
}

fn check_machine_files(pattern: &str) -> Result<(), FileError> {
    check_pattern(pattern)?;
    for path in glob::expand(pattern) {
        // Which rules hold for links depends on the first name.
        if pattern.split('/').nth(1).is_some_and(glob::is_wild) {
            let reason = "its first name must be written out";
            return Err(FileError::Forbidden { path: excerpt(pattern).into(), reason });
        }
        if let Some(reason) = why_forbidden(&path) {
            return Err(FileError::Forbidden { path: excerpt(&path).into(), reason });
        }
    }
    Ok(())
}

fn check_pattern(pattern: &str) -> Result<(), FileError> {
    let quoted = || excerpt(pattern).into_owned();
    let Some(rest) = pattern.strip_prefix('/') else { return Err(FileError::Relative(quoted())) };
    if pattern.contains("**") {
        return Err(FileError::DoubleStar(quoted()));
    }
    for name in rest.split('/').flat_map(glob::alternatives) {
        if name.contains(['{', '}']) {
            return Err(FileError::Braces(quoted()));
        }
        if matches!(name.as_str(), "" | "." | "..") || name.contains('\0') {
            return Err(FileError::NotPlain(quoted()));
        }
    }
    if glob::expansion_count(pattern) > MAX_EXPANSIONS {
        return Err(FileError::TooMany(quoted()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_needs_a_grant_unless_all_that_it_can_match_is_open() {
        for (table, granted, expected) in [
            ("file:/proc/*", "", false),
            ("file:/proc/{loadavg,cmdline}", "", false),
            ("file:/sys/class/hwmon/*/*", "", false),
            ("file:/sys/class/hwmon/*/energy1_input", "", false),
            ("file:/srv/site/keys/a", "/srv/site/*", false),
            ("file:/srv/site/*", "/srv/site/*.csv", false),
            ("net:tcp", "pid:*", false),
            ("pid:fdinfo", "pid:fdinfo:/dev/dri/*", false),
            ("pid:fdinfo:/etc/*", "pid:fdinfo:/dev/dri/*", false),
            ("file:/proc/{loadavg,cmdline}", "/proc/cmdline", true),
            ("file:/sys/class/hwmon/hwmon0/temp*_input", "", true),
            ("file:/srv/site/*.csv", "/srv/site/*", true),
            ("pid:fdinfo:/dev/dri/*", "pid:fdinfo", true),
            ("net:snmp", "", true),
            ("net:tcp", "*", true),
        ] {
            let parsed = FileTable::parse(table).unwrap().unwrap();
            assert_eq!(parsed.is_given_by(&[granted.to_owned()]), expected, "{table} {granted}");
            assert_eq!(parsed.to_string(), table);
        }
    }

    #[test]
    fn each_open_file_is_one_that_could_be_granted() {
        for pattern in OPEN_FILES {
            assert_eq!(check_grant(pattern), Ok(()));
        }
    }
}
