//! The OOM kills that runtimes report, kept until a collection takes them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::attributes::Attribute;
use super::container::ContainerInfo;

const MAX_CONTAINERS: usize = 10_000;
/// On cgroup v1, Docker sends an event each time a task finds no memory, which one victim may do several times.
const SAME_KILL_WINDOW: Duration = Duration::from_millis(250);

/// The kills in one container.
pub struct OomKill {
    pub container_id: String,
    pub count: u64,
    /// When the last kill happened. `None` if the runtime does not say.
    pub unix_nanos: Option<u64>,
    container: Option<Arc<ContainerInfo>>,
}

impl OomKill {
    /// Empty if the runtime never described the container.
    pub fn attributes(&self) -> &[Attribute] {
        self.container.as_ref().map_or(&[], |container| &container.attributes)
    }
}

#[derive(Clone, Default)]
pub struct OomKills(Arc<Mutex<State>>);

/// Both maps are keyed by container id.
#[derive(Default)]
struct State {
    kills: HashMap<String, OomKill>,
    recent_events: HashMap<String, Duration>,
}

impl OomKills {
    pub fn add(&self, id: &str, unix_nanos: Option<u64>, container: Option<Arc<ContainerInfo>>) {
        let kills = &mut self.0.lock().kills;
        if let Some(kill) = kills.get_mut(id) {
            kill.count += 1;
            kill.unix_nanos = unix_nanos;
        } else if kills.len() < MAX_CONTAINERS {
            kills.insert(
                id.to_owned(),
                OomKill { container_id: id.to_owned(), count: 1, unix_nanos, container },
            );
        }
    }

    /// Counts an engine's `oom` event as a kill, unless it closely follows the container's last such event.
    pub fn add_event(
        &self,
        id: &str,
        time: Option<Duration>,
        container: Option<Arc<ContainerInfo>>,
    ) {
        if let Some(time) = time {
            let recent = &mut self.0.lock().recent_events;
            recent.retain(|_, last| time.abs_diff(*last) <= SAME_KILL_WINDOW);
            if recent.len() < MAX_CONTAINERS && recent.insert(id.to_owned(), time).is_some() {
                return;
            }
        }
        self.add(id, time.map(|time| time.as_nanos() as u64), container);
    }

    pub fn take(&self) -> Vec<OomKill> {
        std::mem::take(&mut self.0.lock().kills).into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes the kills after each event, as a collection may at any time.
    fn kills_after(events: &[(&str, Option<u64>)]) -> u64 {
        let kills = OomKills::default();
        let mut total = 0;
        for (id, millis) in events {
            kills.add_event(id, millis.map(Duration::from_millis), None);
            total += kills.take().iter().map(|kill| kill.count).sum::<u64>();
        }
        total
    }

    #[test]
    fn a_burst_of_events_from_one_container_is_one_kill() {
        assert_eq!(kills_after(&[("a", Some(531)), ("a", Some(534)), ("a", Some(536))]), 1);
        assert_eq!(kills_after(&[("a", Some(531)), ("a", Some(534)), ("a", Some(2130))]), 2);
        assert_eq!(kills_after(&[("a", Some(531)), ("b", Some(534)), ("a", Some(536))]), 2);
        assert_eq!(kills_after(&[("a", None), ("a", None)]), 2);
    }
}
