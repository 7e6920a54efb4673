//! The container image, run against this machine's real containers.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::binary::{BINARY, request};
use crate::support::docker::{Container, Image, engine_url};
use crate::support::runtimes::Containerd;
use crate::support::scrape::Scrape;
use crate::support::tree::Tree;
use crate::support::{deployed, eventually, needs, repository, stdout_of, unique_name};

fn build() -> Image {
    let mut command = Command::new(repository().join("host/packaging/image.sh"));
    Image(stdout_of(command.args([BINARY, &unique_name()])).trim().to_owned())
}

#[track_caller]
fn until(container: &Container<'_>, path: &str, holds: impl Fn(&str) -> bool) -> String {
    let url = format!("http://{}:9733{path}", container.inspect("{{.NetworkSettings.IPAddress}}"));
    eventually(path, || {
        assert_eq!(container.inspect("{{.State.Running}}"), "true", "{}", container.log());
        let reply = request(&url, &[]).ok().filter(|reply| reply.status == 200)?;
        String::from_utf8(reply.body).ok().filter(|body| holds(body))
    })
}

#[test]
fn under_docker_it_names_its_neighbours_with_no_privilege() {
    if !needs::docker() {
        return;
    }
    let (image, busybox) = (build(), Image::new());
    let neighbour = busybox.run(&["--memory", "32m"], "exec sleep 600");
    let socket = engine_url().replace("unix://", "");
    let (group, volume) = (
        fs::metadata(&socket).unwrap().gid().to_string(),
        format!("{socket}:/host/run/docker.sock"),
    );
    let options = [
        "--cap-drop",
        "all",
        "--group-add",
        &group,
        "-v",
        "/proc:/host/proc:ro",
        "-v",
        "/sys:/host/sys:ro",
        "-v",
        &volume,
    ];
    let gaugelet = image.start(&unique_name(), &options, &[]);
    let scrape =
        Scrape::parse(&until(&gaugelet, "/metrics", |text| text.contains(&neighbour.name)));
    scrape.expect(
        &neighbour.label(),
        &[
            ("container_spec_memory_limit_bytes", Some(33554432.0)),
            ("container_network_receive_errors_total", Some(0.0)),
        ],
    );
    assert!(until(&gaugelet, "/", |_| true).contains(&neighbour.name));
    let log = gaugelet.log();
    assert!(log.matches("WARN").count() == 1 && log.contains("has no authentication"), "{log}");
}

/// No kubelet may run here, so Docker is given what the DaemonSet asks for.
#[test]
fn with_the_daemon_sets_privileges_it_names_the_pods_of_a_real_containerd() {
    let Some(containerd) = Containerd::start() else { return };
    let pod =
        containerd.run_pod("shop", "web-0", "b3922967-14e1-4867-9388-461bac94b37e", json!({}));
    containerd.run(&pod, "server", 0, "exec sleep 600");
    let sockets = Path::new(&containerd.socket).parent().unwrap();
    // As /run/containerd is.
    fs::set_permissions(sockets, fs::Permissions::from_mode(0o711)).unwrap();

    let spec = &deployed("daemonset.yaml")[1]["spec"]["template"]["spec"];
    let (container, text) =
        (&spec["containers"][0], |value: &Value| value.as_str().unwrap().to_owned());
    assert_eq!(container["image"], concat!("gaugelet:", env!("CARGO_PKG_VERSION")));
    let security = &container["securityContext"];
    let mut options = vec![
        format!("--user={}:{}", security["runAsUser"], security["runAsGroup"]),
        format!("--read-only={}", security["readOnlyRootFilesystem"]),
        format!("--cap-drop={}", text(&security["capabilities"]["drop"][0])),
        format!(
            "--security-opt=no-new-privileges={}",
            security["allowPrivilegeEscalation"] == false
        ),
        format!(
            "--memory={}",
            text(&container["resources"]["limits"]["memory"]).replace("Mi", "m")
        ),
        "--cgroupns=private".to_owned(),
    ];
    let empty_dirs = Tree::empty();
    for mount in container["volumeMounts"].as_array().unwrap() {
        let volume = spec["volumes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|volume| volume["name"] == mount["name"])
            .unwrap();
        let place = text(&mount["mountPath"]);
        options.push(match volume["hostPath"]["path"].as_str() {
            Some("/run/containerd") => format!("--volume={}:{place}:ro", sockets.display()),
            Some(path) => format!("--volume={path}:{place}:ro"),
            None => {
                let directory = empty_dirs.path(&text(&mount["name"]));
                fs::create_dir(&directory).unwrap();
                fs::set_permissions(&directory, fs::Permissions::from_mode(0o777)).unwrap();
                format!("--volume={}:{place}", directory.display())
            }
        });
    }
    let arguments: Vec<_> = container["args"]
        .as_array()
        .unwrap()
        .iter()
        .map(|word| text(word).replace("$(NODE_NAME)", "node7"))
        .collect();
    let [options, arguments] =
        [&options, &arguments].map(|words| words.iter().map(String::as_str).collect::<Vec<_>>());
    let image = build();
    let gaugelet = image.start(&unique_name(), &options, &arguments);
    for probe in ["livenessProbe", "readinessProbe"] {
        until(&gaugelet, &text(&container[probe]["httpGet"]["path"]), |_| true);
    }
    let scrape =
        Scrape::parse(&until(&gaugelet, "/metrics", |text| text.contains("container=\"server\"")));
    scrape.expect(
        r#"namespace="shop",pod="web-0",container="server""#,
        &[
            ("container_spec_memory_limit_bytes", Some(33554432.0)),
            ("container_processes", Some(1.0)),
        ],
    );
    assert!(
        scrape.select("gaugelet_source_up").iter().all(|series| series.value == 1.0),
        "{}",
        gaugelet.log()
    );
    assert_eq!(gaugelet.log().matches("WARN").count(), 1, "{}", gaugelet.log());
}
