//! Containers that should have ended: a job whose command has, and a job whose YARN container has.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gaugelet_sdk::{Family, Labels, Output, PerWorkload, Reading, Result, Setup, Snapshot};

use crate::Dialect;
use crate::roles::{Container, is_running};

/// What PAI's launch script prints when the user's command returns.
const END_MARK: &str = "USER COMMAND END";
const BETWEEN_LOG_FETCHES: Duration = Duration::from_secs(30);

pub struct Zombies {
    dialect: Dialect,
    family: Family,
    tail: Reading<str>,
    engine_up: Reading<u64>,
    logs: PerWorkload<Log>,
    hanging: Suspects,
    residual: Suspects,
}

#[derive(Default)]
struct Log {
    asked_at: Option<Duration>,
    has_end_mark: bool,
}

/// Workloads, each with the time since which it has looked like a zombie without a break.
struct Suspects {
    after: Duration,
    since: BTreeMap<u64, Duration>,
    confirmed: BTreeSet<u64>,
}

impl Suspects {
    fn new(after: Duration) -> Suspects {
        Suspects { after, since: BTreeMap::new(), confirmed: BTreeSet::new() }
    }

    fn update(&mut self, now: Duration, suspects: impl IntoIterator<Item = u64>) {
        self.since = suspects
            .into_iter()
            .map(|id| (id, self.since.get(&id).copied().unwrap_or(now)))
            .collect();
        self.confirmed = self
            .since
            .iter()
            .filter(|(_, since)| now - **since > self.after)
            .map(|(id, _)| *id)
            .collect();
    }
}

impl Zombies {
    pub fn new(setup: &mut Setup, dialect: Dialect, after: Duration) -> Result<Zombies> {
        Ok(Zombies {
            dialect,
            family: setup.gauge("zombie_container_count", "Containers that should have ended.")?,
            tail: setup.reading("docker:logs", "tail")?,
            engine_up: setup.reading("docker:engines", "up")?,
            logs: PerWorkload::default(),
            hanging: Suspects::new(after),
            residual: Suspects::new(after),
        })
    }

    /// Returns the zombies' workloads.
    pub fn report(
        &mut self,
        snapshot: &Snapshot,
        containers: &[Container<'_>],
        no_labels: &Labels,
        output: &mut Output,
    ) -> BTreeSet<u64> {
        let engines: Vec<_> = snapshot
            .machine()
            .rows(&self.engine_up)
            .map(|engine| engine.get(&self.engine_up))
            .collect();
        // Without Docker a new container has no name, and would leave its job looking residual.
        if engines.iter().all(|up| *up == Some(1)) {
            self.look(snapshot, containers);
        }
        let counts = [("job_exit_hangs", &self.hanging), ("residual_job", &self.residual)]
            .map(|(kind, suspects)| (kind, suspects.confirmed.len() as f64));
        match self.dialect {
            _ if engines.is_empty() => {}
            Dialect::Classic => output.set(self.family, no_labels, counts[0].1 + counts[1].1),
            _ => counts.into_iter().for_each(|(kind, count)| {
                output.set(self.family, &no_labels.with(&[("type", kind)]), count)
            }),
        }
        &self.hanging.confirmed | &self.residual.confirmed
    }

    fn look(&mut self, snapshot: &Snapshot, containers: &[Container<'_>]) {
        let now = snapshot.monotonic_time();
        let mut hanging = Vec::new();
        for Container { workload, .. } in
            containers.iter().filter(|container| container.role.is_job)
        {
            let log = self.logs.entry(*workload, Log::default);
            if log.asked_at.is_none_or(|asked_at| now - asked_at >= BETWEEN_LOG_FETCHES) {
                log.asked_at = Some(now);
                workload.request(&self.tail);
            }
            log.has_end_mark =
                workload.get(&self.tail).map_or(log.has_end_mark, |tail| tail.contains(END_MARK));
            hanging.extend(log.has_end_mark.then_some(workload.id()));
        }
        self.hanging.update(now, hanging);

        let running = snapshot.workloads().filter(|workload| is_running(*workload));
        let names: BTreeMap<&str, u64> =
            running.filter_map(|workload| Some((workload.name()?, workload.id()))).collect();
        let residual = names.iter().filter(|(name, _)| {
            yarn_container_of(name).is_some_and(|parent| !names.contains_key(parent))
        });
        self.residual.update(now, residual.map(|(_, id)| *id));
    }
}

/// A job's name ends with that of the YARN container that started it, such as
/// `container_e03_1539312078880_0780_01_000002`. YARN pads each number, and lets it grow.
fn yarn_container_of(name: &str) -> Option<&str> {
    let parent = &name[name.rfind("container_").filter(|start| *start > 0)?..];
    let parts: Vec<&str> = parent.split('_').collect();
    let ["container", epoch, ref numbers @ ..] = parts[..] else { return None };
    let is_number = |(part, width): (&&str, usize)| {
        part.len() >= width && part.bytes().all(|byte| byte.is_ascii_digit())
    };
    let is_epoch = epoch.len() >= 3 && epoch.bytes().all(|byte| byte.is_ascii_alphanumeric());
    (is_epoch && numbers.len() == 4 && numbers.iter().zip([13, 4, 2, 6]).all(is_number))
        .then_some(parent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suspect_counts_after_more_than_300_unbroken_seconds() {
        let mut suspects = Suspects::new(Duration::from_secs(300));
        for (seconds, seen, confirmed) in [
            (1000, &[1, 2][..], &[][..]),
            (1299, &[1], &[]),
            (1300, &[1, 2], &[]),
            (1301, &[1, 2], &[1]),
            (1600, &[2], &[]),
            (1601, &[1, 2], &[2]),
        ] {
            suspects.update(Duration::from_secs(seconds), seen.iter().copied());
            assert_eq!(suspects.confirmed, confirmed.iter().copied().collect(), "at {seconds}");
        }
    }

    #[test]
    fn a_jobs_name_ends_with_its_yarn_containers() {
        for parent in [
            "container_e03_1539312078880_0780_01_000002",
            "container_e103_1539312078880_10780_01_000002",
        ] {
            assert_eq!(yarn_container_of(&format!("x-{parent}")), Some(parent));
            assert_eq!(yarn_container_of(parent), None);
            assert_eq!(yarn_container_of(&format!("x-{parent}-y")), None);
        }
        assert_eq!(yarn_container_of("x-container_e03_15393_0780_01_000002"), None);
    }
}
