//! Gaugelet in a container of its own, with a private cgroup namespace.

use std::process::Command;

use crate::support::binary::{BINARY, cache_directory, once};
use crate::support::docker::{Image, engine_url};
use crate::support::jobs::{Ran, ran};
use crate::support::needs;
use crate::support::scrape::Scrape;

fn inside(image: &Image, options: &[&str], arguments: &[&str]) -> Ran {
    let mut command = Command::new("docker");
    command.args([
        "run",
        "--rm",
        "--network",
        "none",
        "--cgroupns",
        "private",
        "--env",
        "CACHE_DIRECTORY=/cache",
    ]);
    for volume in [
        format!("{BINARY}:/gaugelet:ro"),
        format!("{}:/cache", cache_directory()),
        "/lib:/lib:ro".to_owned(),
        "/lib64:/lib64:ro".to_owned(),
    ] {
        command.args(["--volume", &volume]);
    }
    ran(command
        .args(options)
        .args([&image.0, "/gaugelet"])
        .args(arguments)
        .args(["--plugin", "containers"]))
}

#[test]
fn it_sees_its_neighbours_under_root_and_says_so_when_it_cannot() {
    if !needs::docker() {
        return;
    }
    let image = Image::new();
    let neighbour = image.run(&["--memory", "32m"], "exec sleep 600");
    let outside = Scrape::parse(&once(&["--docker", &engine_url()]));
    let path = &outside.select(&neighbour.series("container_threads"))[0].labels["id"];
    let socket = format!("{}:/host/run/docker.sock", engine_url().strip_prefix("unix://").unwrap());
    let host =
        ["--volume", "/sys:/host/sys:ro", "--volume", "/proc:/host/proc:ro", "--volume", &socket];
    for pids in [&["--pid", "host"][..], &[]] {
        // Other tests make pods on this machine, and this container has no socket that names them.
        let arguments = ["once", "--root", "/host", "--cri", "none"];
        let said = inside(&image, &[&host, pids].concat(), &arguments).expect(0, "");
        assert_eq!(said.stderr, "", "{pids:?}");
        let scrape = Scrape::parse(&said.stdout);
        scrape.expect(
            &format!("id=\"{path}\",{}", neighbour.label()),
            &[
                ("container_spec_memory_limit_bytes", Some(33554432.0)),
                ("container_threads", Some(1.0)),
                ("container_processes", Some(1.0)),
                ("container_network_receive_errors_total", Some(0.0)),
            ],
        );
    }
    inside(&image, &[], &["once"]).expect(0, "only Gaugelet's own cgroups are visible");
    assert!(
        inside(&image, &[], &["doctor"]).stdout.contains("remedy: mount the host's / at /host")
    );
}
