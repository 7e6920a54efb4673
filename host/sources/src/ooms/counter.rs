//! Turning the successive texts of one cgroup's `memory.events` into kills. v1's only notification
//! needs a write to the cgroup, so it is not used.

use std::path::Path;
use std::time::{Duration, Instant};

use gaugelet_model::snapshot::unix_nanos;

use super::counts::{Counts, kills_as_a_group};

/// The processes of a group are killed and counted one by one. Kills within this time belong to the group's.
const GROUP_KILL_WINDOW: Duration = Duration::from_millis(250);

pub struct KillCounter {
    /// `None` until the first read of a cgroup that is not new. That read is a baseline.
    counts: Option<Counts>,
    is_group: bool,
    group_killed_at: Option<Instant>,
}

#[derive(Clone, Copy, Default)]
pub struct Kills {
    /// Those from before Gaugelet began, which raise no event.
    pub earlier: u64,
    pub new: u64,
    /// When the last new one was noticed, in Unix nanoseconds.
    pub at: Option<u64>,
}

impl Kills {
    pub fn add(&mut self, more: Kills) {
        self.earlier += more.earlier;
        self.new += more.new;
        self.at = more.at.or(self.at);
    }
}

impl KillCounter {
    /// The kills that the cgroup already has count as new only if it `is_new`.
    pub fn new(directory: &Path, is_new: bool) -> KillCounter {
        KillCounter {
            counts: is_new.then(Counts::default),
            is_group: kills_as_a_group(directory).unwrap_or(false),
            group_killed_at: None,
        }
    }

    /// How many processes have been killed in all.
    pub fn victims(&self) -> u64 {
        self.counts.map_or(0, |counts| counts.kills)
    }

    /// Returns the kills since the last text.
    pub fn update(&mut self, text: &str, directory: &Path) -> Kills {
        let Some(now) = Counts::parse(text) else { return Kills::default() };
        if now.kills > self.victims() {
            // The kill may have ended the cgroup by now, and then the setting last seen stands.
            self.is_group = kills_as_a_group(directory).unwrap_or(self.is_group);
        }
        let Some(before) = self.counts.replace(now) else {
            let earlier = now.events_since(Counts::default(), self.is_group);
            return Kills { earlier, ..Kills::default() };
        };
        if now.groups.unwrap_or(0) > before.groups.unwrap_or(0) {
            self.group_killed_at = Some(Instant::now());
        } else if self.group_killed_at.is_some_and(|at| at.elapsed() < GROUP_KILL_WINDOW) {
            return Kills::default();
        }
        let new = now.events_since(before, self.is_group);
        Kills { earlier: 0, new, at: (new > 0).then(unix_nanos) }
    }
}
