//! Page faults, of a cgroup itself and with those beneath it.

use gaugelet_sdk::{Family, Output, Reading, Result, Setup, Workload};

use crate::identity::Identity;

pub struct PageFaults {
    family: Family,
    kinds: Vec<Kind>,
}

struct Kind {
    name: &'static str,
    v1_own: Reading<f64>,
    v1_total: Reading<f64>,
    v2_total: Reading<f64>,
}

impl PageFaults {
    pub fn new(setup: &mut Setup) -> Result<PageFaults> {
        let family = setup.counter("container_memory_failures_total", "Page faults.")?;
        let kinds = ["pgfault", "pgmajfault"].into_iter().map(|name| {
            Ok(Kind {
                name,
                v1_own: setup.reading("cgroup1.memory:memory.stat", name)?,
                v1_total: setup.reading("cgroup1.memory:memory.stat", &format!("total_{name}"))?,
                v2_total: setup.reading("cgroup2:memory.stat", name)?,
            })
        });
        Ok(PageFaults { family, kinds: kinds.collect::<Result<_>>()? })
    }

    pub fn report(&self, workload: Workload<'_>, identity: &Identity, output: &mut Output) {
        for kind in &self.kinds {
            let v2_total = workload.get(&kind.v2_total);
            // v2 counts whole subtrees, with the children that are gone. So the total is a cgroup's
            // own only for a container that has none.
            let is_own = identity.is_container && workload.children().next().is_none();
            let own = workload.get(&kind.v1_own).or(v2_total.filter(|_| is_own));
            for (scope, faults) in
                [("container", own), ("hierarchy", workload.get(&kind.v1_total).or(v2_total))]
            {
                if faults.is_some() {
                    output.set(
                        self.family,
                        &identity.labels.with(&[("failure_type", kind.name), ("scope", scope)]),
                        faults,
                    );
                }
            }
        }
    }
}
