//! CRI replies that a real containerd gives only after a reboot, a pull or a fault, from a server with CRI's own definitions.

use serde_json::{Value, json};

use crate::support::binary::{Daemon, Running, gaugelet};
use crate::support::runtimes::cri_double;
use crate::support::scrape::Scrape;
use crate::support::tree::Tree;

const UP: &str = r#"gaugelet_source_up{source="cri"}"#;
const CONTAINERD: &str = "run/containerd/containerd.sock";

/// A tree with pods, and what their runtime says of them.
struct Node {
    tree: Tree,
    sandboxes: Vec<Value>,
    containers: Vec<Value>,
}

impl Node {
    fn new() -> Node {
        Node { tree: Tree::v2(&[]), sandboxes: Vec::new(), containers: Vec::new() }
    }

    /// Adds a ready sandbox to the pod `pod-N`.
    fn sandbox(&mut self, pod: u32) -> &mut Value {
        let id = self.add_cgroup(pod);
        self.sandboxes.push(json!({
            "id": id,
            "metadata": {"name": format!("pod-{pod}"), "namespace": "shop", "uid": uid(pod)},
            "info": {"image": "pause:3"},
        }));
        self.sandboxes.last_mut().unwrap()
    }

    /// Adds a running container to the pod's latest sandbox.
    fn container(&mut self, pod: u32, name: &str) -> &mut Value {
        let id = self.add_cgroup(pod);
        let sandbox = self.sandboxes.iter().rfind(|one| one["metadata"]["uid"] == uid(pod));
        self.containers.push(json!({
            "id": id,
            "podSandboxId": sandbox.unwrap()["id"],
            "metadata": {"name": name},
            "state": "CONTAINER_RUNNING",
            "image": {"image": "app:1"},
        }));
        self.containers.last_mut().unwrap()
    }

    fn add_cgroup(&self, pod: u32) -> String {
        let id = format!("{:064x}", self.sandboxes.len() + self.containers.len() + 1);
        self.tree.add_cgroup(&format!("kubepods/pod{}/{id}", uid(pod)), &[("pids.current", "1\n")]);
        id
    }

    fn listen(&self, socket: &str) -> Option<Running> {
        cri_double(&self.tree.path(socket), &self.save())
    }

    /// Writes the file that the runtime answers from.
    fn save(&self) -> String {
        let all = json!({"sandboxes": self.sandboxes, "containers": self.containers});
        self.tree.write("cri.json", all.to_string())
    }

    /// With no `--cri`, so that it tries the usual sockets under the tree.
    fn daemon(&self) -> Daemon {
        let mut serve = gaugelet(&["serve", "--listen", "127.0.0.1:0", "--root", self.tree.root()]);
        serve.args(["--docker", "none", "--nvml", "none", "--plugin", "containers"]);
        serve.args(["--set", "containers.labels=role"]);
        Daemon::spawn(serve)
    }
}

fn uid(pod: u32) -> String {
    format!("{pod:08}-14e1-4867-9388-461bac94b37e")
}

#[track_caller]
fn until_count(daemon: &Daemon, selector: &str, count: usize) -> Scrape {
    daemon.scrape_until(selector, |scrape| scrape.select(selector).len() == count)
}

#[test]
fn pods_that_nothing_names_are_an_outage_until_a_usual_socket_answers() {
    for socket in ["run/k0s/containerd.sock", "var/snap/microk8s/common/run/containerd.sock"] {
        let mut node = Node::new();
        node.tree.write(CONTAINERD, "");
        let daemon = node.daemon();
        assert_eq!(daemon.scrape().get(UP), None);

        node.sandbox(1);
        node.container(1, "app");
        daemon.scrape_until("it is down", |scrape| scrape.get(UP) == Some(0.0));
        for error in
            [format!("{CONTAINERD}: Connection refused"), format!("{socket}: No such file")]
        {
            daemon.wait_for_log(&error, 1);
        }

        let Some(_runtime) = node.listen(socket) else { return };
        // A new cgroup has the sockets tried at once.
        node.add_cgroup(2);
        until_count(&daemon, r#"container_threads{pod="pod-1",container="app"}"#, 1);
        daemon.scrape_until("it is up", |scrape| scrape.get(UP) == Some(1.0));
        let log = daemon.log();
        let warnings = log.lines().filter(|line| line.contains("WARN") && line.contains("cri: "));
        assert_eq!(warnings.count(), 1, "{log}");
    }
}

#[test]
fn a_pod_takes_its_labels_from_its_ready_sandbox_and_else_from_its_newest() {
    let mut node = Node::new();
    for pod in 0..16 {
        let has_ready_one = pod % 2 == 0;
        let newer = if has_ready_one { "lost" } else { "won" };
        let older = if has_ready_one { "won" } else { "lost" };
        for (created, role, is_ready) in [(2, newer, false), (1, older, has_ready_one)] {
            let sandbox = node.sandbox(pod);
            sandbox["createdAt"] = json!(1_700_000_000_000_000_000_u64 + created);
            sandbox["labels"] = json!({"role": role});
            sandbox["state"] = json!(if is_ready { "SANDBOX_READY" } else { "SANDBOX_NOTREADY" });
        }
        node.tree.cgroup_files(&[(&format!("kubepods/pod{}/pids.current", uid(pod)), "2\n")]);
    }
    let Some(_runtime) = node.listen(CONTAINERD) else { return };
    let daemon = node.daemon();
    let scrape = until_count(&daemon, r#"container_threads{image="pause:3"}"#, 32);
    for pod in 0..16 {
        let id = format!("/kubepods/pod{}", uid(pod));
        scrape.expect(
            &format!(r#"id="{id}",container_label_role="won""#),
            &[("container_threads", Some(2.0))],
        );
    }
}

#[test]
fn an_image_that_is_pinned_by_digest_has_its_repository() {
    let mut node = Node::new();
    let pinned = format!("registry.example/app@sha256:{}", "1".repeat(64));
    let bare = format!("sha256:{}", "2".repeat(64));
    node.sandbox(1);
    for (name, image, reference) in
        [("pinned", &*bare, &*pinned), ("tagged", "app:1", &pinned), ("local", &bare, &bare)]
    {
        let container = node.container(1, name);
        container["image"]["image"] = image.into();
        container["imageRef"] = reference.into();
    }
    let Some(_runtime) = node.listen(CONTAINERD) else { return };
    let daemon = node.daemon();
    for (name, image) in [("pinned", &*pinned), ("tagged", "app:1"), ("local", &bare)] {
        until_count(
            &daemon,
            &format!(r#"container_threads{{container="{name}",image="{image}"}}"#),
            1,
        );
    }
}

#[test]
fn one_pods_huge_or_hung_replies_cost_no_name() {
    let mut node = Node::new();
    let sandbox = node.sandbox(1);
    sandbox["annotations"] = json!({"a": "x".repeat(17 << 20)});
    sandbox["labels"] = json!({"a": "x".repeat(1 << 20), "role": "greedy"});
    let huge = node.container(1, "huge");
    huge["mounts"] = json!(vec![json!({}); 20_000]);
    huge["info"] = json!({"runtimeSpec": {"process": {"args": vec![""; 200_000]}}});
    node.container(1, "hung")["hangs"] = true.into();
    node.sandbox(2);
    node.container(2, "app");
    let Some(_runtime) = node.listen(CONTAINERD) else { return };
    let daemon = node.daemon();
    // Only a status tells of health.
    until_count(&daemon, r#"container_health_state{pod="pod-2",container="app"}"#, 1);
    until_count(
        &daemon,
        r#"container_health_state{container="huge",container_label_role="greedy"}"#,
        1,
    );
    let scrape = until_count(&daemon, r#"container_threads{container="hung",image="app:1"}"#, 1);
    assert_eq!(scrape.value(UP), 1.0);
    assert!(scrape.value(r#"gaugelet_source_cut_total{source="cri"}"#) > 200_000.0);
}

#[test]
fn a_restart_in_a_pod_raises_the_count_of_one_series() {
    let mut node = Node::new();
    node.sandbox(1);
    node.container(1, "app")["metadata"]["attempt"] = 3.into();
    let Some(_runtime) = node.listen(CONTAINERD) else { return };
    let daemon = node.daemon();
    let restarts = r#"container_restarts_total{container="app"}"#;
    let before = until_count(&daemon, restarts, 1);
    assert_eq!(before.value(restarts), 3.0);

    // The earlier container's cgroup lingers.
    node.container(1, "app")["metadata"]["attempt"] = 4.into();
    node.save();
    let after = daemon.scrape_until("it rises", |scrape| scrape.get(restarts) == Some(4.0));
    assert_eq!(after.select(restarts)[0].labels, before.select(restarts)[0].labels);
}
