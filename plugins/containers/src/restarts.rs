//! Restart counts. In a pod each restart is a new container, so there the count goes under the labels that they share.

use std::collections::BTreeMap;
use std::rc::Rc;

use gaugelet_sdk::{Family, Labels, Output, Result, Setup};

use crate::identity::Identity;

pub struct Restarts {
    family: Family,
    /// This collection's, by their lasting labels. An earlier container's cgroup can linger beside the latest one's.
    in_pods: BTreeMap<Rc<str>, Count>,
}

struct Count {
    labels: Labels,
    restarts: f64,
}

impl Restarts {
    pub fn new(setup: &mut Setup) -> Result<Restarts> {
        let family =
            setup.counter("container_restarts_total", "Times that its runtime restarted it.")?;
        Ok(Restarts { family, in_pods: BTreeMap::new() })
    }

    pub fn report_live(&mut self, identity: &Identity, output: &mut Output) {
        let Some(restarts) = identity.restarts else { return };
        let Some(lasting) = &identity.lasting_labels else {
            return output.set(self.family, &identity.labels, restarts);
        };
        if self.in_pods.get(&lasting.key).is_none_or(|known| known.restarts < restarts) {
            let count = Count { labels: lasting.labels.clone(), restarts };
            self.in_pods.insert(lasting.key.clone(), count);
        }
    }

    /// Call it after every live workload.
    pub fn report_pods(&mut self, output: &mut Output) {
        for count in std::mem::take(&mut self.in_pods).into_values() {
            output.set(self.family, &count.labels, count.restarts);
        }
    }
}
