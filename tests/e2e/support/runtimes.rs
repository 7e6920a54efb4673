//! A Podman and a containerd that a test starts for itself, and doubles for the kubelet and for a CRI runtime.

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::binary::Running;
use super::cgroups::Cgroup;
use super::common::{eventually, repository, stdout_of};
use super::docker::{Image, docker};
use super::needs;
use super::tree::Tree;

/// Starts a runtime, and waits until it accepts connections on `socket`.
fn spawn_listening(command: &mut Command, socket: &str) -> Running {
    let process = Running(command.stderr(Stdio::null()).spawn().unwrap());
    eventually("the runtime listens", || UnixStream::connect(socket).ok());
    process
}

fn archive(image: &Image, tree: &Tree) -> String {
    let file = format!("{}/image.tar", tree.root());
    docker(&["save", "--output", &file, &image.0]);
    file
}

pub struct Podman {
    service: Option<Running>,
    pub socket: String,
    pub image: String,
    cgroup: Cgroup,
    tree: Tree,
}

impl Podman {
    pub fn start() -> Option<Podman> {
        if !needs::docker() || !needs::programs(&["/usr/bin/podman"]) {
            return None;
        }
        let tree = Tree::empty();
        let image = Image::new();
        // Podman's default limits are above what some machines allow.
        tree.write(
            "containers.conf",
            "[containers]\ndefault_ulimits = []\n[engine]\nlock_type = 'file'\nruntime = 'runc'\n",
        );
        let socket = format!("{}/podman.sock", tree.root());
        let mut podman =
            Podman { service: None, socket, image: image.0.clone(), cgroup: Cgroup::new(), tree };
        stdout_of(podman.command().args(["load", "--input", &archive(&image, &podman.tree)]));
        let url = format!("unix://{}", podman.socket);
        podman.service = Some(spawn_listening(
            podman.command().args(["system", "service", "--time", "0", &url]),
            &podman.socket,
        ));
        Some(podman)
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new("podman");
        for flag in ["root", "runroot", "tmpdir", "network-config-dir"] {
            command.arg(format!("--{flag}={}/{flag}", self.tree.root()));
        }
        command.args([
            "--storage-driver=vfs",
            "--cgroup-manager=cgroupfs",
            "--events-backend=file",
        ]);
        // After an OOM kill, conmon leaves a file named `oom` in its working directory.
        command.current_dir(self.tree.root());
        command.env("CONTAINERS_CONF", self.tree.path("containers.conf"));
        command
    }

    /// Starts a container, and returns its cgroup path.
    pub fn run(&self, options: &[&str], script: &str) -> String {
        let mut command = self.command();
        command.args(["run", "--detach", "--pull=never", "--network=none"]);
        command.args(["--cgroup-parent", &self.cgroup.path]);
        let id = stdout_of(command.args(options).args([&self.image, "/bin/sh", "-c", script]));
        format!("{}/libpod-{}", self.cgroup.path, id.trim())
    }
}

impl Drop for Podman {
    fn drop(&mut self) {
        stdout_of(self.command().args(["rm", "--all", "--force", "--time", "0"]));
    }
}

fn kubernetes(arguments: &[&str]) -> Option<Command> {
    let mut command = Command::new(needs::client("grpc/bin/python")?);
    command.arg(repository().join("tests/rigs/kubernetes.py")).args(arguments);
    Some(command)
}

/// Answers the pod-resources call with what is in `file`.
pub fn kubelet(socket: &Path, file: &str) -> Option<Running> {
    spawn_double("kubelet", socket, file)
}

/// Answers CRI's calls for the sandboxes and containers in `file`.
pub fn cri_double(socket: &Path, file: &str) -> Option<Running> {
    spawn_double("runtime", socket, file)
}

fn spawn_double(role: &str, socket: &Path, file: &str) -> Option<Running> {
    fs::create_dir_all(socket.parent().unwrap()).unwrap();
    let mut command = kubernetes(&[role, socket.to_str().unwrap(), file])?;
    let mut server = Running(command.stdout(Stdio::piped()).spawn().unwrap());
    assert_eq!(server.read_line(), "listening");
    Some(server)
}

pub struct Containerd {
    pub process: Option<Running>,
    pub socket: String,
    pub image: String,
    cgroup: Cgroup,
    tree: Tree,
}

pub struct Pod {
    pub sandbox: String,
    pub cgroup: String,
    config: Value,
}

impl Containerd {
    pub fn start() -> Option<Containerd> {
        needs::client("grpc/bin/python")?;
        if !needs::docker() || !needs::programs(&["/usr/bin/containerd", "/usr/bin/ctr"]) {
            return None;
        }
        let tree = Tree::empty();
        let image = Image::new();
        let root = tree.root();
        let name = format!("docker.io/library/{}:latest", image.0);
        let socket = format!("{root}/containerd.sock");
        let config = format!(
            "version = 2\nroot = '{root}/root'\nstate = '{root}/state'\ngrpc.address = '{socket}'\n\
             disabled_plugins = ['io.containerd.internal.v1.opt', 'io.containerd.snapshotter.v1.aufs']\n\
             [plugins.'io.containerd.grpc.v1.cri']\n\
             sandbox_image = '{name}'\ndisable_apparmor = true\nrestrict_oom_score_adj = true\n\
             cni.conf_dir = '{root}/cni'\ncontainerd.snapshotter = 'native'\n"
        );
        tree.write("config.toml", config);
        let mut containerd =
            Containerd { process: None, socket, image: name, cgroup: Cgroup::new(), tree };
        containerd.start_process();
        let mut import = Command::new("ctr");
        import.args(["--address", &containerd.socket, "--namespace", "k8s.io"]);
        import.args(["images", "import", "--snapshotter", "native"]);
        stdout_of(import.arg(archive(&image, &containerd.tree)));
        // After a restart CRI knows the image from the start, so it never tries to pull it.
        containerd.start_process();
        Some(containerd)
    }

    /// Starts containerd, or restarts it if it is running. Its containers keep running meanwhile.
    pub fn start_process(&mut self) {
        self.process = None;
        let mut command = Command::new("containerd");
        self.process = Some(spawn_listening(
            command.arg("--config").arg(self.tree.path("config.toml")),
            &self.socket,
        ));
        eventually("CRI is ready", || {
            self.command("Version", &json!({})).output().unwrap().status.success().then_some(())
        });
    }

    fn command(&self, method: &str, request: &Value) -> Command {
        kubernetes(&["cri", &self.socket, method, &request.to_string()]).unwrap()
    }

    #[track_caller]
    pub fn call(&self, method: &str, request: Value) -> Value {
        serde_json::from_str(&stdout_of(&mut self.command(method, &request))).unwrap()
    }

    /// Starts a pod on the node's network, which needs no CNI.
    pub fn run_pod(&self, namespace: &str, name: &str, uid: &str, labels: Value) -> Pod {
        let cgroup = format!("{}/kubepods/burstable/pod{uid}", self.cgroup.path);
        let config = json!({
            "metadata": {"name": name, "namespace": namespace, "uid": uid},
            "labels": labels,
            "linux": {"cgroupParent": cgroup, "securityContext": {"namespaceOptions": {"network": "NODE"}}},
        });
        let reply = self.call("RunPodSandbox", json!({"config": config}));
        Pod { sandbox: reply["podSandboxId"].as_str().unwrap().to_owned(), cgroup, config }
    }

    /// Starts a container with 32 MiB and 512 CPU shares, and returns its id.
    pub fn run(&self, pod: &Pod, name: &str, attempt: u32, script: &str) -> String {
        let config = json!({
            "metadata": {"name": name, "attempt": attempt},
            "image": {"image": self.image},
            "command": ["/bin/sh", "-c", script],
            "linux": {
                "resources": {"memoryLimitInBytes": 32 << 20, "cpuShares": 512},
                "securityContext": {"namespaceOptions": {"network": "NODE", "pid": "CONTAINER"}},
            },
        });
        let created = self.call(
            "CreateContainer",
            json!({"podSandboxId": pod.sandbox, "config": config, "sandboxConfig": pod.config}),
        );
        self.call("StartContainer", created.clone());
        created["containerId"].as_str().unwrap().to_owned()
    }
}

impl Drop for Containerd {
    fn drop(&mut self) {
        self.start_process();
        let listed = self.call("ListPodSandbox", json!({}));
        for sandbox in listed["items"].as_array().into_iter().flatten() {
            for method in ["StopPodSandbox", "RemovePodSandbox"] {
                self.call(method, json!({"podSandboxId": sandbox["id"]}));
            }
        }
    }
}
