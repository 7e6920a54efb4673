//! The names of our cgroups: `gaugelet-run-PID-STAMP[-NAME]`, and `gaugelet-wrapper-PID-STAMP`.

use gaugelet_model::snapshot::monotonic_nanos;

const JOB_PREFIX: &str = "gaugelet-run-";
const WRAPPER_PREFIX: &str = "gaugelet-wrapper-";
/// This leaves room for the other parts within the 255 bytes of a directory's name.
const MAX_LABEL_BYTES: usize = 200;

struct ParsedName<'a> {
    pid: &'a str,
    /// The job's `--name`, escaped.
    label: Option<&'a str>,
}

pub fn for_job(name: Option<&str>) -> String {
    match name {
        Some(name) => format!("{}-{}", unique(JOB_PREFIX), escape(name)),
        None => unique(JOB_PREFIX),
    }
}

pub fn for_wrapper() -> String {
    unique(WRAPPER_PREFIX)
}

/// The stamp separates runs that have the same pid in different namespaces.
fn unique(prefix: &str) -> String {
    format!("{prefix}{}-{:08x}", std::process::id(), monotonic_nanos() as u32)
}

fn escape(name: &str) -> String {
    let mut label = String::new();
    for byte in name.bytes() {
        if byte.is_ascii_alphanumeric() || b"._-".contains(&byte) {
            label.push(char::from(byte));
        } else {
            label += &format!("%{byte:02X}");
        }
    }
    label.truncate(MAX_LABEL_BYTES);
    label
}

fn parse<'a>(cgroup: &'a str, prefix: &str) -> Option<ParsedName<'a>> {
    let mut parts = cgroup.strip_prefix(prefix)?.splitn(3, '-');
    let pid = parts.next()?;
    let stamp = parts.next()?;
    if pid.parse::<u32>().is_err() || stamp.len() != 8 || u32::from_str_radix(stamp, 16).is_err() {
        return None;
    }
    Some(ParsedName { pid, label: parts.next() })
}

pub fn is_job(cgroup: &str) -> bool {
    parse(cgroup, JOB_PREFIX).is_some()
}

pub fn is_ours(cgroup: &str) -> bool {
    is_job(cgroup) || parse(cgroup, WRAPPER_PREFIX).is_some()
}

/// Whether `name` is the job's `--name`, or the pid of its `gaugelet run`.
pub fn is_job_called(cgroup: &str, name: &str) -> bool {
    parse(cgroup, JOB_PREFIX).is_some_and(|job| job.pid == name || job.label == Some(&escape(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_makes_one_directory_and_look_alikes_are_not_ours() {
        for name in ["build", "../a b/\n", "a-b", &"é".repeat(300)] {
            let cgroup = for_job(Some(name));
            assert!(cgroup.len() < 256 && !cgroup.contains(['/', '\n', ' ']), "{cgroup}");
            assert!(
                is_job_called(&cgroup, name)
                    && is_job_called(&cgroup, &std::process::id().to_string())
            );
            assert!(!is_job_called(&cgroup, "a"));
        }
        assert!(is_ours(&for_wrapper()) && !is_job(&for_wrapper()));
        for other in [
            "gaugelet-run-",
            "gaugelet-run-tests",
            "gaugelet-run-1-2",
            "gaugelet-run-1-0000000a.scope",
        ] {
            assert!(!is_ours(other), "{other}");
        }
    }
}
