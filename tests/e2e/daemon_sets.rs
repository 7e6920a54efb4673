//! Where the DaemonSets in `docs/deploy` run, and what their config keeps. `image.rs` runs them.

use serde_json::{Value, json};

use crate::support::binary::once;
use crate::support::deployed;
use crate::support::scrape::Scrape;
use crate::support::tree::Tree;

pub fn daemon_sets() -> [Value; 3] {
    ["daemonset.yaml", "daemonset-gpu.yaml", "daemonset-gke.yaml"].map(|file| {
        deployed(file).into_iter().find(|document| document["kind"] == "DaemonSet").unwrap()
    })
}

pub fn config() -> String {
    deployed("daemonset.yaml")[2]["data"]["config.toml"].as_str().unwrap().to_owned()
}

fn selects(selector: &Value, labels: &Value) -> bool {
    selector.as_object().unwrap().iter().all(|(key, value)| labels[key] == *value)
}

/// <https://kubernetes.io/docs/concepts/scheduling-eviction/assign-pod-node/>
fn runs_on(pod: &Value, node: &Value) -> bool {
    let holds = |rule: &Value| {
        let value = &node[rule["key"].as_str().unwrap()];
        match rule["operator"].as_str().unwrap() {
            "Exists" => !value.is_null(),
            "DoesNotExist" => value.is_null(),
            "NotIn" => !rule["values"].as_array().unwrap().contains(value),
            other => panic!("the operator {other}"),
        }
    };
    let required =
        &pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    selects(&pod["nodeSelector"], node)
        && required["nodeSelectorTerms"].as_array().is_none_or(|terms| {
            terms.iter().any(|term| term["matchExpressions"].as_array().unwrap().iter().all(holds))
        })
}

#[test]
fn each_node_gets_one_pod_and_none_holds_a_driver_that_is_being_upgraded() {
    let sets = daemon_sets();
    for (client, accelerator, expected) in [
        (None, None, "gaugelet"),
        (Some("true"), None, "gaugelet-gpu"),
        (Some("paused-for-driver-upgrade"), None, "gaugelet"),
        (None, Some("nvidia-l4"), "gaugelet-gke"),
        (Some("true"), Some("nvidia-l4"), "gaugelet-gpu"),
        (Some("paused-for-mig-change"), Some("nvidia-l4"), "gaugelet"),
    ] {
        let node = json!({
            "kubernetes.io/os": "linux",
            "nvidia.com/gpu.deploy.client": client,
            "cloud.google.com/gke-accelerator": accelerator,
        });
        let running = sets.iter().filter(|set| runs_on(&set["spec"]["template"]["spec"], &node));
        let names: Vec<_> = running.map(|set| &set["metadata"]["name"]).collect();
        assert_eq!(names, [expected], "{node}");
    }
    let arguments = &sets[0]["spec"]["template"]["spec"]["containers"][0]["args"];
    assert!(arguments.as_array().unwrap().contains(&json!("--nvml=none")));
}

#[test]
fn each_set_selects_only_its_own_pods_and_the_service_selects_all() {
    let sets = daemon_sets();
    let service = &deployed("service-monitor.yaml")[0];
    for set in &sets {
        let labels = &set["spec"]["template"]["metadata"]["labels"];
        let owners =
            sets.iter().filter(|one| selects(&one["spec"]["selector"]["matchLabels"], labels));
        assert_eq!(owners.collect::<Vec<_>>(), [set]);
        assert!(selects(&service["spec"]["selector"], labels));
    }
}

#[test]
fn the_config_keeps_what_the_kubelet_reports() {
    let pod = "/kubepods.slice/kubepods-podb3922967_14e1_4867_9388_461bac94b37e.slice";
    let container = format!("{pod}/cri-containerd-{}.scope", "a".repeat(64));
    let kept = ["/", "/kubepods.slice", pod, &container, "/system.slice/kubelet.service"];
    let tree = Tree::v2(&[]);
    for path in kept.iter().chain(&["/system.slice", "/system.slice/cron.service", "/user.slice"]) {
        tree.write(&format!("sys/fs/cgroup{path}/cpu.stat"), "usage_usec 1\n");
    }
    let config = tree.write("config.toml", config());
    let scrape = Scrape::parse(&once(&[
        "--root",
        tree.root(),
        "--plugin",
        "containers",
        "--config",
        &config,
    ]));
    assert_eq!(scrape.select("container_cpu_usage_seconds_total").len(), kept.len());
    for path in kept {
        scrape.value(&format!("container_cpu_usage_seconds_total{{id=\"{path}\"}}"));
    }
}
