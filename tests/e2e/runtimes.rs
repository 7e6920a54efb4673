//! Names from a real Podman and a real containerd, and GPUs from the kubelet's protocol.

use rustix::process::Signal;
use serde_json::json;

use crate::support::binary::Daemon;
use crate::support::machine::Machine;
use crate::support::nvml::{Driver, card};
use crate::support::runtimes::{Containerd, Podman, kubelet};
use crate::support::scrape::Scrape;
use crate::support::stdout_of;

const IDLE: &str = "exec sleep 600";
const HOG: &str = "sleep 1; exec dd if=/dev/zero of=/dev/null bs=200M";
const UID: &str = "b3922967-14e1-4867-9388-461bac94b37e";
const MIB: f64 = 1048576.0;

#[track_caller]
fn until(daemon: &Daemon, selector: &str, value: f64) -> Scrape {
    daemon.scrape_until(selector, |scrape| scrape.get(selector) == Some(value))
}

#[test]
fn podmans_containers_have_their_names_and_conmon_is_no_container() {
    let Some(podman) = Podman::start() else { return };
    let early = podman.run(&["--name", "early", "--label", "team=ml", "--memory", "32m"], IDLE);
    let daemon = Daemon::start(&["--docker", &podman.socket, "--set", "containers.labels=team"]);
    // Podman can take longer to describe a container than the daemon waits at its start.
    let scrape = until(&daemon, r#"container_restarts_total{name="early"}"#, 0.0);
    scrape.expect(
        &format!(r#"id="{early}",name="early",container_label_team="ml""#),
        &[
            ("container_spec_memory_limit_bytes", Some(32.0 * MIB)),
            ("container_threads", Some(1.0)),
            ("container_restarts_total", Some(0.0)),
        ],
    );
    let named: Vec<_> = scrape
        .select("container_last_seen")
        .into_iter()
        .filter_map(|series| series.labels.get("image"))
        .collect();
    assert!(matches!(named[..], [image] if image.contains(&podman.image)), "{named:?}");

    let late = podman.run(&["--name", "late"], IDLE);
    until(&daemon, &format!(r#"container_threads{{id="{late}",name="late"}}"#), 1.0);
    stdout_of(podman.command().args(["rename", "late", "renamed"]));
    until(&daemon, r#"container_threads{name="renamed"}"#, 1.0);
    assert_eq!(daemon.warnings(), [""; 0]);
}

#[test]
fn containerds_pods_have_the_kubelets_labels_through_an_oom_kill_and_a_restart() {
    let Some(containerd) = Containerd::start() else { return };
    let pod = containerd.run_pod("shop", "web-0", UID, json!({"app": "web"}));
    let id = containerd.run(&pod, "server", 0, IDLE);
    let daemon = Daemon::start(&[
        "--cri",
        &containerd.socket,
        "--plugin",
        "containers",
        "--set",
        "containers.labels=app",
    ]);
    let (scrape, of_pod) =
        (daemon.scrape(), r#"namespace="shop",pod="web-0",container_label_app="web""#);
    scrape.expect(
        &format!(
            r#"id="{}/{id}",name="{id}",image="{}",container="server",{of_pod}"#,
            pod.cgroup, containerd.image
        ),
        &[
            ("container_spec_memory_limit_bytes", Some(32.0 * MIB)),
            ("container_spec_cpu_shares", Some(512.0)),
            ("container_threads", Some(1.0)),
        ],
    );
    // Dashboards sum over `container!=""`, which must leave out the pod's own cgroup and its sandbox.
    let all = scrape.select(&format!("container_threads{{{of_pod}}}"));
    let mut found: Vec<_> = all
        .iter()
        .map(|series| (series.labels["id"].clone(), series.labels.get("container").cloned()))
        .collect();
    let mut expected = [
        (pod.cgroup.clone(), None),
        (format!("{}/{}", pod.cgroup, pod.sandbox), None),
        (format!("{}/{id}", pod.cgroup), Some("server".to_owned())),
    ];
    found.sort();
    expected.sort();
    assert_eq!(found, expected);
    let sandbox = format!(r#"id="{}/{}",image="{}""#, pod.cgroup, pod.sandbox, containerd.image);
    scrape.expect(&sandbox, &[("container_threads", Some(1.0))]);

    containerd.run(&pod, "hog", 0, HOG);
    until(&daemon, &format!(r#"container_oom_events_total{{container="hog",{of_pod}}}"#), 1.0);
    containerd.run(&pod, "hog", 1, IDLE);
    until(&daemon, &format!(r#"container_restarts_total{{container="hog",{of_pod}}}"#), 1.0);
}

#[test]
fn pods_keep_their_names_while_containerd_hangs_and_restarts() {
    let Some(mut containerd) = Containerd::start() else { return };
    let pod = containerd.run_pod("shop", "web-1", &UID.replace('b', "c"), json!({}));
    containerd.run(&pod, "first", 0, IDLE);
    let daemon = Daemon::start(&["--cri", &containerd.socket, "--plugin", "containers"]);
    containerd.process.as_ref().unwrap().signal(Signal::STOP);
    let scrape = until(&daemon, r#"gaugelet_source_up{source="cri"}"#, 0.0);
    assert_eq!(scrape.value(r#"container_threads{pod="web-1",container="first"}"#), 1.0);
    daemon.wait_for_log("(no answer in 10s); new containers have no names", 1);

    containerd.start_process();
    containerd.run(&pod, "second", 0, IDLE);
    until(&daemon, r#"container_threads{pod="web-1",container="second"}"#, 1.0);
    until(&daemon, r#"gaugelet_source_up{source="cri"}"#, 1.0);
}

#[test]
fn the_kubelet_says_which_pod_holds_which_gpu_and_may_come_late() {
    let container = |pod: &str| {
        let labels = json!({"io.kubernetes.pod.namespace": "ml", "io.kubernetes.pod.name": pod, "io.kubernetes.container.name": "main"});
        json!({"Name": pod, "Config": {"Labels": labels}})
    };
    let machine =
        Machine::with_containers(["train", "share-1", "share-2", "other"].map(container).into());
    let given = |pod: &str, resource: &str, ids: &[&str]| json!({"name": pod, "namespace": "ml", "containers": [{"name": "main", "cpuIds": [1], "devices": [{"resourceName": resource, "deviceIds": ids}]}]});
    let pods = [
        given("train", "nvidia.com/gpu", &["GPU-b"]),
        given("share-1", "nvidia.com/gpu.shared", &["GPU-a::0", "GPU-a::1"]),
        given("share-2", "nvidia.com/gpu.shared", &["GPU-a::2"]),
        given("other", "example.com/fpga", &["0"]),
    ];
    let file = machine.tree.write("pods.json", json!({"podResources": pods}).to_string());
    let socket = machine.tree.path("kubelet.sock");
    let driver = Driver::with_cards(&[card("GPU-a", 0, json!({})), card("GPU-b", 1, json!({}))]);
    let daemon = driver.serve(&machine.arguments(&[
        "--plugin",
        "gpu",
        "--kubelet",
        socket.to_str().unwrap(),
    ]));
    assert!(
        until(&daemon, r#"gaugelet_source_up{source="kubelet"}"#, 0.0)
            .select("container_gpu_allocated")
            .is_empty()
    );

    let Some(_kubelet) = kubelet(&socket, &file) else { return };
    let scrape = until(
        &daemon,
        r#"container_gpu_allocated{namespace="ml",pod="train",container="main"}"#,
        1.0,
    );
    let held = scrape.select("container_gpu_allocated");
    assert_eq!(
        held.iter()
            .map(|series| format!("{} {}", series.labels["pod"], series.labels["UUID"]))
            .collect::<Vec<_>>(),
        ["train GPU-b", "share-1 GPU-a", "share-2 GPU-a"]
    );
    let cards = scrape.select("DCGM_FI_DEV_GPU_UTIL");
    assert_eq!(
        cards.iter().map(|series| series.labels.get("pod").map(String::as_str)).collect::<Vec<_>>(),
        [None, Some("train")]
    );
}
