//! Taking containers' and pods' descriptions from the runtimes.

use std::collections::HashMap;
use std::sync::Arc;

use super::Inventory;
use super::layouts::Kind;
use crate::runtimes::ContainerInfo;
use crate::runtimes::Runtimes;

impl Inventory {
    pub(super) fn name_containers(&mut self, runtimes: &Runtimes) {
        let pods =
            self.workloads.iter().filter(|tracked| tracked.recognised.get("pod.uid").is_some());
        let outermost = pods.map(|tracked| tracked.recognised.enclosure).min();
        // A cluster inside a container or a unit has a runtime of its own, which nobody expects us to reach.
        runtimes.expect_pods(outermost.is_some_and(|least| !least.may_be_a_tenants()));
        let sandboxes = if outermost.is_some() {
            let pod_of = self.workloads.iter().filter_map(|tracked| {
                Some((tracked.container_id.as_deref()?, tracked.recognised.get("pod.uid")?))
            });
            runtimes.sandboxes(&pod_of.collect())
        } else {
            HashMap::new()
        };
        for tracked in &mut self.workloads {
            let described = tracked.container_id.as_ref().and_then(|id| runtimes.container(id));
            if tracked.container_id.is_some()
                && tracked.members.is_urgent()
                && !tracked.is_hidden
                && described.as_ref().is_none_or(|known| known.state.as_deref() != Some("running"))
            {
                runtimes.refresh();
            }
            if let Some(latest) = described.filter(|latest| is_news(&tracked.container, latest)) {
                tracked.container = Some(latest);
                tracked.members.refresh();
                tracked.published = None;
            }
            let is_of_pod = match tracked.kind() {
                Kind::Pod => true,
                Kind::Container => {
                    tracked.container.is_some() || !tracked.recognised.enclosure.is_in_unit
                }
                _ => false,
            };
            let pod = tracked.recognised.get("pod.uid").filter(|_| is_of_pod);
            if let Some(latest) = pod
                .and_then(|uid| sandboxes.get(uid))
                .filter(|latest| is_news(&tracked.sandbox, latest))
            {
                tracked.sandbox = Some(latest.clone());
                tracked.published = None;
            }
        }
    }
}

fn is_news(known: &Option<Arc<ContainerInfo>>, latest: &Arc<ContainerInfo>) -> bool {
    !known.as_ref().is_some_and(|known| Arc::ptr_eq(known, latest))
}
