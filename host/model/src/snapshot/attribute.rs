//! The names of the attributes that several stages of the host rely on.

/// Tells a cgroup from every other, on any boot. Unlike a workload's number, it outlasts the host.
pub const UID: &str = "uid";
/// When the workload began, in Unix seconds with a fraction. Missing if that was not seen.
pub const STARTED_AT: &str = "started_at";
/// When an ended workload's last process went, or else when it was found gone. In the same form.
pub const ENDED_AT: &str = "ended_at";
/// `true` on an ended workload whose cgroup's files were all read after it emptied, else `false`.
pub const FINAL: &str = "final";
pub const EXIT_CODE: &str = "exit.code";
pub const EXIT_SIGNAL: &str = "exit.signal";
/// `completed`, `error`, `signal` or `oom`.
pub const EXIT_REASON: &str = "exit.reason";
/// On an OOM event, the `uid` of the workload that was killed.
pub const OOM_VICTIM: &str = "oom.victim";

/// The form of `started_at` and `ended_at`.
pub fn format_time(unix_nanos: u64) -> String {
    format!("{}.{:06}", unix_nanos / 1_000_000_000, unix_nanos % 1_000_000_000 / 1000)
}
