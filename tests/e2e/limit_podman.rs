//! `gaugelet limit` on Podman: the real version 4, and a double of the versions from 5.1 on.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

use crate::support::binary::gaugelet;
use crate::support::jobs::{Ran, ran};
use crate::support::runtimes::Podman;
use crate::support::tree::Tree;
use crate::support::{needs, stdout_of};

const UPDATED_KEYS: [&str; 6] =
    ["CpuShares", "CpuQuota", "CpuPeriod", "Memory", "MemorySwap", "MemoryReservation"];

/// Has one container. As `UpdateContainer` in Podman's `compat/containers.go` does, it takes each
/// limit that is not zero, never reads `NanoCpus`, and always stores the request's restart policy.
struct PodmanDouble {
    host_config: Arc<Mutex<Value>>,
    directory: Tree,
}

impl PodmanDouble {
    /// As a fault, it passes over the key `ignored` in each update.
    fn new(host_config: Value, ignored: &'static str) -> PodmanDouble {
        let double =
            PodmanDouble { host_config: Arc::new(host_config.into()), directory: Tree::empty() };
        let listener = UnixListener::bind(double.directory.path("podman.sock")).unwrap();
        let host_config = double.host_config.clone();
        thread::spawn(move || {
            for stream in listener.incoming() {
                _ = answer(&stream.unwrap(), &host_config, ignored);
            }
        });
        double
    }

    fn limit(&self, flags: &str) -> Ran {
        let mut command = gaugelet(&["limit", "docker:web", "--docker"]);
        ran(command.arg(self.directory.path("podman.sock")).args(flags.split(' ')))
    }
}

fn answer(mut stream: &UnixStream, host_config: &Mutex<Value>, ignored: &str) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let mut head = String::new();
    while reader.read_line(&mut head)? > "\r\n".len() {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body)?;

    let mut config = host_config.lock().unwrap();
    let reply = if head.starts_with("POST") {
        let mut update: Value = serde_json::from_slice(&body).unwrap();
        update[ignored] = Value::Null;
        for key in UPDATED_KEYS.into_iter().filter(|key| update[key].as_i64().unwrap_or(0) != 0) {
            config[key] = update[key].clone();
        }
        config["RestartPolicy"] = json!({
            "Name": update["RestartPolicy"]["Name"].as_str().unwrap_or("no"),
            "MaximumRetryCount": update["RestartPolicy"]["MaximumRetryCount"].as_u64().unwrap_or(0),
        });
        json!({"Warnings": null})
    } else if head.contains("/version") {
        json!({"ApiVersion": "1.41", "Version": "5.4.2"})
    } else {
        let mut shown = config.clone();
        shown["NanoCpus"] = json!(config["CpuQuota"].as_u64().unwrap_or(0) * 10_000);
        json!({"Id": "d".repeat(64), "Name": "/web", "State": {"Running": true}, "HostConfig": shown})
    };
    let reply = reply.to_string();
    write!(
        stream,
        "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{reply}",
        reply.len()
    )
}

fn half_a_cpu() -> Value {
    json!({
        "CpuQuota": 50_000,
        "CpuPeriod": 100_000,
        "RestartPolicy": {"Name": "on-failure", "MaximumRetryCount": 3},
    })
}

#[test]
fn the_limits_change_and_the_restart_policy_does_not() {
    let podman = PodmanDouble::new(half_a_cpu(), "");
    podman.limit("--cpus 2").expect(0, "");
    podman.limit("--memory 64M --force").expect(0, "");
    let expected = json!({
        "CpuShares": 2048,
        "CpuQuota": 200_000,
        "CpuPeriod": 100_000,
        "Memory": 64 << 20,
        "MemorySwap": 64 << 20,
        "MemoryReservation": 64 << 20,
        "RestartPolicy": {"Name": "on-failure", "MaximumRetryCount": 3},
    });
    assert_eq!(*podman.host_config.lock().unwrap(), expected);
}

#[test]
fn an_engine_that_agrees_and_does_otherwise_is_a_failure() {
    for (ignored, complaint) in [
        ("CpuQuota", "the CPU quota is 0.5 CPUs, not 2 CPUs"),
        ("CpuShares", "the CPU weight is 1024, not 2048"),
        ("Memory", "the hard memory limit is none, not 64.0 MiB"),
        ("RestartPolicy", "restart policy from `on-failure:3` to `no`"),
    ] {
        let podman = PodmanDouble::new(half_a_cpu(), ignored);
        podman.limit("--cpus 2 --memory 64M --force").expect(1, complaint);
    }
}

#[test]
fn podman_4_is_said_to_be_too_old() {
    let Some(podman) = Podman::start() else { return };
    if !needs::optional(stdout_of(podman.command().arg("--version")).contains(" 4."), "Podman 4") {
        return;
    }
    podman.run(&["--name", "web"], "sleep 600");
    ran(&mut gaugelet(&["limit", "--docker", &podman.socket, "web", "--cpus", "1"]))
        .expect(1, "Podman's cannot before 5.1");
}
