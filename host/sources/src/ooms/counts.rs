//! A cgroup's counts of OOM kills.
//!
//! ```text
//! oom_kill 9
//! oom_group_kill 1
//! ```
//! <https://docs.kernel.org/admin-guide/cgroup-v2.html#memory-interface-files>

use std::path::Path;

use gaugelet_cgroupfs::files::read_text;

#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// Times that an allocation was about to fail. One kill can follow several, or none.
    alarms: u64,
    /// Processes killed.
    pub kills: u64,
    /// Times that a whole cgroup was killed. Linux has counted them since 5.17.
    pub groups: Option<u64>,
}

impl Counts {
    /// From v2's `memory.events`.
    pub fn parse(text: &str) -> Option<Counts> {
        Some(Counts {
            alarms: number_in(text, "oom").unwrap_or(0),
            kills: number_in(text, "oom_kill")?,
            groups: number_in(text, "oom_group_kill"),
        })
    }

    /// How many times the OOM killer has struck since `before`. The kill of a whole group counts once.
    pub fn events_since(self, before: Counts, is_group: bool) -> u64 {
        if is_group {
            return self.group_events().saturating_sub(before.group_events());
        }
        match self.groups.unwrap_or(0).saturating_sub(before.groups.unwrap_or(0)) {
            0 => self.kills.saturating_sub(before.kills),
            groups => groups,
        }
    }

    /// The first victim is counted before its group is, so any kill means at least one event.
    fn group_events(self) -> u64 {
        self.groups.unwrap_or(self.alarms).max(1).min(self.kills)
    }
}

/// Whether one kill in the cgroup takes all of its processes.
pub fn kills_as_a_group(cgroup: &Path) -> Option<bool> {
    Some(read_text(cgroup.join("memory.oom.group")).ok()?.trim() == "1")
}

/// From v1's `memory.oom_control`.
pub fn v1_kills(cgroup: &Path) -> u64 {
    let text = read_text(cgroup.join("memory.oom_control")).unwrap_or_default();
    number_in(&text, "oom_kill").unwrap_or(0)
}

/// How many times the cgroup was killed as a whole. The kills of groups beneath it do not count.
pub fn own_group_kills(cgroup: &Path) -> Option<u64> {
    number_in(&read_text(cgroup.join("memory.events.local")).ok()?, "oom_group_kill")
}

fn number_in(text: &str, key: &str) -> Option<u64> {
    let number = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '))?;
    // No count is this large, unless it has wrapped below zero.
    number.parse::<u32>().ok().map(u64::from)
}
