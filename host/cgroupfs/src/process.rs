//! Parsing `/proc/PID/stat`.
//!
//! ```text
//! 4153 (tmux: server) S 1 4153 4153 0 -1 4194624 ... 52013 9142272 1021 ...
//! ```
//! <https://man7.org/linux/man-pages/man5/proc_pid_stat.5.html>

use std::path::Path;

use procfs_core::FromRead;
use procfs_core::process::Stat;

use crate::files::read_text;

/// In clock ticks since the boot. A process that has gone counts as the youngest.
pub fn start_time(proc: &Path, pid: u32) -> u64 {
    let text = read_text(proc.join(format!("{pid}/stat"))).unwrap_or_default();
    parse_stat(&text).map_or(u64::MAX, |stat| stat.starttime)
}

pub fn parse_stat(text: &str) -> Option<Stat> {
    // procfs slices around the outermost parentheses unchecked, and would panic on another shape.
    let text = text.trim();
    let open = text.find('(')?;
    let close = text.rfind(')')?;
    if open > close || !text[..open].ends_with(' ') || !text[close..].starts_with(") ") {
        return None;
    }
    Stat::from_read(text.as_bytes()).ok()
}
