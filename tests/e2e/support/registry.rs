//! A real OCI registry, with `oras` and `cosign` as independent clients.
//!
//! cosign calls outside services by default. So the test's thread, and all that it starts from then
//! on, moves to a network namespace that has only loopback.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::{Value, json};
use std::os::fd::AsFd;

use super::binary::{Running, gaugelet};
use super::common::{eventually, stdout_of};
use super::needs;
use super::tree::Tree;

pub const HOST: &str = "127.0.0.1:5000";
pub const USER: &str = "ann";
pub const PASSWORD: &str = "correct horse";
/// cosign's flags for the form of version 3, and for that of version 2. Both have the transparency log off.
pub const FORMS: [&[&str]; 2] = [
    &["--signing-config", "offline.json"],
    &["--use-signing-config=false", "--tlog-upload=false", "--new-bundle-format=false"],
];

/// Moves this thread to a new network namespace with only loopback. False if the test cannot run.
pub fn isolate() -> bool {
    let has_tools = needs::client("oci/bin/cosign").is_some() && server().is_some();
    if !has_tools || !needs::root() {
        return false;
    }
    let mut holder = Command::new("unshare");
    holder.args(["--net", "sh", "-c", "ip link set lo up && echo up && exec cat"]);
    let mut holder = Running(holder.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    assert_eq!(holder.read_line(), "up");
    let namespace = fs::File::open(format!("/proc/{}/ns/net", holder.0.id())).unwrap();
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
    true
}

fn server() -> Option<PathBuf> {
    needs::client("docker-registry/usr/bin/docker-registry")
}

pub struct Registry {
    pub process: Option<Running>,
    /// Its data, and the clients' home directory.
    pub tree: Tree,
}

impl Registry {
    /// Build the test's plugins first, since there is no network afterwards.
    pub fn new(has_password: bool) -> Option<Registry> {
        if !isolate() {
            return None;
        }
        let tree = Tree::empty();
        let mut config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": tree.path("data")}},
            "http": {"addr": "0.0.0.0:5000"},
        });
        if has_password {
            let hash = bcrypt::hash(PASSWORD, 4).unwrap();
            let file = tree.write("htpasswd", format!("{USER}:{hash}\n"));
            config["auth"] = json!({"htpasswd": {"realm": "test", "path": file}});
        }
        tree.write("registry.yml", config.to_string());
        let mut registry = Registry { process: None, tree };
        registry.start();
        registry.client("cosign", &["signing-config", "create", "--out", "offline.json"]);
        Some(registry)
    }

    pub fn start(&mut self) {
        let mut command = Command::new(server().unwrap());
        command.arg("serve").arg(self.tree.path("registry.yml"));
        let process = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        self.process = Some(Running(process));
        eventually("the registry listens", || TcpStream::connect(HOST).ok());
    }

    /// Starts it again, with TLS.
    pub fn serve_with_tls(&mut self, certificate: &str, key: &str) {
        let text = fs::read_to_string(self.tree.path("registry.yml")).unwrap();
        let mut config: Value = serde_json::from_str(&text).unwrap();
        config["http"]["tls"] = json!({"certificate": certificate, "key": key});
        self.tree.write("registry.yml", config.to_string());
        self.process = None;
        self.start();
    }

    pub fn log_in(&self, password: &str) {
        let auth = BASE64_STANDARD.encode(format!("{USER}:{password}"));
        self.tree
            .write(".docker/config.json", json!({"auths": {HOST: {"auth": auth}}}).to_string());
    }

    /// Runs `oras` or `cosign` in the clients' home directory.
    #[track_caller]
    pub fn client(&self, program: &str, arguments: &[&str]) -> String {
        let mut command = Command::new(needs::client(&format!("oci/bin/{program}")).unwrap());
        command.args(arguments).current_dir(self.tree.root());
        stdout_of(command.env_clear().env("HOME", self.tree.root()).env("COSIGN_PASSWORD", ""))
    }

    pub fn gaugelet(&self, arguments: &[&str]) -> Command {
        let mut command = gaugelet(arguments);
        // Nothing listens there, so a request for loopback that takes the proxy fails.
        command.env("HTTP_PROXY", "http://127.0.0.1:1");
        command.current_dir(self.tree.root()).env("DOCKER_CONFIG", self.tree.path(".docker"));
        command
    }

    /// Makes `NAME.key` and `NAME.pub`, and returns the path of the second.
    pub fn make_key(&self, name: &str) -> String {
        self.client("cosign", &["generate-key-pair", "--output-key-prefix", name]);
        self.tree.path(&format!("{name}.pub")).display().to_string()
    }

    /// Returns the reference by digest, without `oci://`.
    pub fn push(&self, plugin: &[u8], name_and_tag: &str) -> String {
        let file = self.tree.write("pushed.wasm", plugin);
        let reference = format!("oci://{HOST}/{name_and_tag}");
        let pinned = stdout_of(&mut self.gaugelet(&["plugin", "push", &file, &reference]));
        pinned.trim().strip_prefix("oci://").unwrap().to_owned()
    }

    pub fn sign(&self, pinned: &str, key: &str, form: &[&str]) {
        let key = format!("{key}.key");
        self.client("cosign", &[&["sign", "--yes", "--key", &key], form, &[pinned]].concat());
    }

    pub fn manifest(&self, reference: &str) -> Value {
        serde_json::from_str(
            &self.client("oras", &["manifest", "fetch", "--plain-http", reference]),
        )
        .unwrap()
    }

    pub fn put_manifest(&self, reference: &str, manifest: &Value) {
        let file = self.tree.write("manifest.json", manifest.to_string());
        self.client("oras", &["manifest", "push", "--plain-http", reference, &file]);
    }

    /// Where the registry keeps a blob or a manifest.
    pub fn stored(&self, digest: &str) -> PathBuf {
        let hash = digest.rsplit(':').next().unwrap();
        self.tree.path(&format!("data/docker/registry/v2/blobs/sha256/{}/{hash}/data", &hash[..2]))
    }
}
