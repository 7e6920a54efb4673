//! Page faults, of a cgroup itself and with those beneath it.

use gaugelet_sdk::{Family, Measure, Output, Quantity, Result, Setup, Workload};

use crate::identity::Identity;

pub struct PageFaults {
    family: Family,
    kinds: Vec<Kind>,
}

struct Kind {
    name: &'static str,
    v1_own: Measure,
    v1_total: Measure,
    v2_total: Measure,
}

impl PageFaults {
    pub fn new(setup: &mut Setup) -> Result<PageFaults> {
        let family = setup.counter("container_memory_failures_total", "Page faults.")?;
        let keys = [("pgfault", "total_pgfault"), ("pgmajfault", "total_pgmajfault")];
        let kinds = keys.into_iter().map(|(name, total)| {
            Ok(Kind {
                name,
                v1_own: setup.measure(&Quantity::raw("cgroup1.memory:memory.stat", name))?,
                v1_total: setup.measure(&Quantity::raw("cgroup1.memory:memory.stat", total))?,
                v2_total: setup.measure(&Quantity::raw("cgroup2:memory.stat", name))?,
            })
        });
        Ok(PageFaults { family, kinds: kinds.collect::<Result<_>>()? })
    }

    pub fn report(&self, workload: Workload<'_>, identity: &Identity, output: &mut Output) {
        // v2 counts whole subtrees, with the children that are gone. So the total is a cgroup's own
        // only for a container that has none, or only the one that crun runs it in.
        let is_cruns = |child: Workload<'_>| {
            child.path().ends_with("/container") && child.children().next().is_none()
        };
        let is_own = identity.is_container && workload.children().all(is_cruns);
        for kind in &self.kinds {
            let v2_total = workload.get(&kind.v2_total);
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
