//! Recognising the platform's own services by the names that Kubernetes gives their containers.

use crate::Dialect;

const CLASSIC_ONLY: &str = "rest-server pylon webportal";
const CLASSIC_AND_DLTS: &str = "grafana prometheus alertmanager watchdog end-to-end-test yarn-frameworklauncher \
    hadoop-jobhistory-service hadoop-name-node hadoop-node-manager hadoop-resource-manager hadoop-data-node \
    zookeeper node-exporter job-exporter yarn-exporter nvidia-drivers";
const DLTS_ONLY: &str = "docker-cleaner nginx restfulapi weave weave-npc nvidia-device-plugin-ctr mysql jobmanager \
    fluent-bit azure-blob-adapter nvidia-dcgm-exporter alert-manager reaper dashboard kubedns repairmanager redis \
    repairmanageragent";
const CURRENT: &str = "rest-server pylon webportal grafana prometheus-pushgateway prometheus alertmanager watchdog \
    frameworkcontroller hivedscheduler framework-watcher_database-controller write-merger_database-controller \
    poller_database-controller dshuttle-master dshuttle-job-master fluentd postgresql_postgresql node-exporter \
    job-exporter log-manager-nginx log-cleaner dshuttle-worker dshuttle-job-worker dshuttle-csi-daemon weave \
    weave-npc nvidia-device-plugin-ctr k8s-host-device amdgpu k8s-rdma";

pub fn defaults(dialect: Dialect) -> Vec<String> {
    let lists = match dialect {
        Dialect::Classic => [CLASSIC_ONLY, CLASSIC_AND_DLTS],
        Dialect::Current => [CURRENT, ""],
        Dialect::Dlts => [CLASSIC_AND_DLTS, DLTS_ONLY],
    };
    lists.iter().flat_map(|list| list.split_whitespace()).map(str::to_owned).collect()
}

/// The longest of `services` that follows `k8s_` in a container's name. A pod's pause container is none.
pub fn of<'a>(name: &str, services: &'a [String]) -> Option<&'a str> {
    let rest = name.strip_prefix("k8s_").filter(|rest| !rest.starts_with("POD_"))?;
    services
        .iter()
        .map(String::as_str)
        .filter(|service| rest.starts_with(service))
        .max_by_key(|service| service.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_prefix_wins() {
        for (dialect, name, expected) in [
            (
                Dialect::Current,
                "k8s_alertmanager_alertmanager-7884c59f78-66r86_default_1",
                Some("alertmanager"),
            ),
            (Dialect::Current, "k8s_POD_alertmanager-7884c59f78-66r86_default_1", None),
            (Dialect::Current, "k8s_kube-scheduler_kube-scheduler-1", None),
            (Dialect::Current, "k8s_weave-npc_weave-net-1", Some("weave-npc")),
            (Dialect::Current, "grafana", None),
            (Dialect::Dlts, "k8s_repairmanageragent_1", Some("repairmanageragent")),
            (Dialect::Dlts, "k8s_pylon_1", None),
            (Dialect::Classic, "k8s_pylon_1", Some("pylon")),
        ] {
            assert_eq!(of(name, &defaults(dialect)), expected, "{name}");
        }
    }
}
