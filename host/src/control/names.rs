//! The names of our cgroups: `gaugelet-run-PID-STAMP[-NAME]`, and `gaugelet-wrapper-PID-STAMP`.

use gaugelet_model::snapshot::monotonic_nanos;

const JOB: &str = "gaugelet-run-";
const WRAPPER: &str = "gaugelet-wrapper-";
/// Leaves room for the rest in a directory's name.
const MAX_LABEL_BYTES: usize = 200;

pub fn for_job(name: Option<&str>) -> String {
    format!("{}{}", unique(JOB), name.map(|name| format!("-{}", label(name))).unwrap_or_default())
}

pub fn for_wrapper() -> String {
    unique(WRAPPER)
}

/// The stamp keeps apart runs that have one pid in different namespaces.
fn unique(prefix: &str) -> String {
    format!("{prefix}{}-{:08x}", std::process::id(), monotonic_nanos() as u32)
}

fn label(name: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let mut label: String = name
        .bytes()
        .map(|byte| if is_plain(byte) { char::from(byte).into() } else { format!("%{byte:02X}") })
        .collect();
    label.truncate(MAX_LABEL_BYTES);
    label
}

/// The pid and the label.
fn parse<'a>(cgroup: &'a str, prefix: &str) -> Option<(&'a str, Option<&'a str>)> {
    let mut parts = cgroup.strip_prefix(prefix)?.splitn(3, '-');
    let (pid, stamp) = (parts.next()?, parts.next()?);
    let is_ours =
        pid.parse::<u32>().is_ok() && stamp.len() == 8 && u32::from_str_radix(stamp, 16).is_ok();
    is_ours.then_some((pid, parts.next()))
}

pub fn is_job(cgroup: &str) -> bool {
    parse(cgroup, JOB).is_some()
}

pub fn is_ours(cgroup: &str) -> bool {
    is_job(cgroup) || parse(cgroup, WRAPPER).is_some()
}

/// Whether `word` is the job's name, or the pid of its `gaugelet run`.
pub fn is_job_called(cgroup: &str, word: &str) -> bool {
    parse(cgroup, JOB).is_some_and(|(pid, own)| pid == word || own == Some(&label(word)))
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
