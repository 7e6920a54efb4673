//! The container image, run against this machine's real containers.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::daemon_sets::{config, daemon_sets};
use crate::run_gpu::scenario;
use crate::support::binary::{BINARY, request};
use crate::support::docker::{Container, Image, engine_url};
use crate::support::nvml::{Driver, LIBRARY, card};
use crate::support::runtimes::Containerd;
use crate::support::scrape::Scrape;
use crate::support::tree::Tree;
use crate::support::{PrintOnFailure, eventually, needs, repository, stdout_of, unique_name};

const NVML: &str = "libnvidia-ml.so.1";

fn build() -> Image {
    let mut command = Command::new(repository().join("host/packaging/image.sh"));
    Image(stdout_of(command.args([BINARY, &unique_name()])).trim().to_owned())
}

#[track_caller]
fn until(container: &Container<'_>, path: &str, holds: impl Fn(&str) -> bool) -> String {
    let url = format!("http://{}:9733{path}", container.inspect("{{.NetworkSettings.IPAddress}}"));
    let mut log = PrintOnFailure(String::new());
    eventually(path, || {
        log.0 = container.log();
        assert_eq!(container.inspect("{{.State.Running}}"), "true");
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
    let log = gaugelet.log();
    // Other tests make pods on this machine, and this container has no socket that names them.
    let warnings = log.lines().filter(|line| line.contains("WARN"));
    let warnings = warnings.filter(|line| !line.contains("there are pods that nothing names"));
    assert!(warnings.count() == 1 && log.contains("has no authentication"), "{log}");
    // Last, since it warns if some other test's container is on the host's network.
    until(&gaugelet, &format!("/?filter={}", neighbour.name), |page| {
        page.contains(&format!("<bdi>{}</bdi>", neighbour.name))
    });
}

/// No kubelet may run here, so Docker is given what each DaemonSet asks for, and the driver is the double.
#[test]
fn with_the_daemon_sets_privileges_it_names_the_pods_of_a_real_containerd() {
    let Some(containerd) = Containerd::start() else { return };
    let pod =
        containerd.run_pod("shop", "web-0", "b3922967-14e1-4867-9388-461bac94b37e", json!({}));
    containerd.run(&pod, "server", 0, "exec sleep 600");
    let sockets = Path::new(&containerd.socket).parent().unwrap();
    // As /run/containerd is.
    fs::set_permissions(sockets, fs::Permissions::from_mode(0o711)).unwrap();

    let (image, driver) = (build(), Driver::with_cards(&[card("GPU-a", 0, json!({}))]));
    for set in daemon_sets() {
        let (spec, files) = (&set["spec"]["template"]["spec"], Tree::empty());
        let container = &spec["containers"][0];
        assert_eq!(container["image"], concat!("gaugelet:", env!("CARGO_PKG_VERSION")));
        let mut options = privileges(spec);
        options.extend(volumes(spec, sockets, &files));
        let has_gpus = spec["hostPID"] == true;
        if has_gpus {
            let (name, file) = &scenario(&driver)[0];
            options
                .extend([format!("--volume={file}:/scenario"), format!("--env={name}=/scenario")]);
        }
        if spec["runtimeClassName"] == "nvidia" {
            let library = files.write(NVML, fs::read(&*LIBRARY).unwrap());
            options.push(format!("--volume={library}:/usr/lib64/{NVML}:ro"));
        }
        let arguments = container["args"].as_array().unwrap().iter();
        let arguments: Vec<_> =
            arguments.map(|word| text(word).replace("$(NODE_NAME)", "node7")).collect();
        let [options, arguments] = [&options, &arguments]
            .map(|words| words.iter().map(String::as_str).collect::<Vec<_>>());
        let gaugelet = image.start(&unique_name(), &options, &arguments);
        for probe in ["livenessProbe", "readinessProbe"] {
            until(&gaugelet, &text(&container[probe]["httpGet"]["path"]), |_| true);
        }
        let scrape = Scrape::parse(&until(&gaugelet, "/metrics", |text| {
            text.contains("container=\"server\"")
                && text.contains("DCGM_FI_DEV_GPU_TEMP{") == has_gpus
        }));
        scrape.expect(
            r#"namespace="shop",pod="web-0",container="server""#,
            &[
                ("container_spec_memory_limit_bytes", Some(33554432.0)),
                ("container_processes", Some(1.0)),
            ],
        );
        if has_gpus {
            assert_eq!(scrape.value(r#"gpu_up{UUID="GPU-a"}"#), 1.0);
            continue;
        }
        assert!(
            scrape.select("gaugelet_source_up").iter().all(|series| series.value == 1.0),
            "{}",
            gaugelet.log()
        );
        assert_eq!(gaugelet.log().matches("WARN").count(), 1, "{}", gaugelet.log());
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

/// Docker's options for a pod's settings. `privileged` is for real devices, and is not given.
fn privileges(spec: &Value) -> Vec<String> {
    let container = &spec["containers"][0];
    let security = &container["securityContext"];
    let memory = text(&container["resources"]["limits"]["memory"]).replace("Mi", "m");
    let mut options = vec![
        format!("--user={}:{}", security["runAsUser"], security["runAsGroup"]),
        format!("--read-only={}", security["readOnlyRootFilesystem"]),
        format!(
            "--security-opt=no-new-privileges={}",
            security["allowPrivilegeEscalation"] == false
        ),
        format!("--memory={memory}"),
        "--cgroupns=private".to_owned(),
    ];
    options.extend(
        security["capabilities"]["drop"][0].as_str().map(|all| format!("--cap-drop={all}")),
    );
    options.extend((spec["hostPID"] == true).then(|| "--pid=host".to_owned()));
    for variable in container["env"].as_array().unwrap() {
        let value = variable["value"].as_str();
        options.extend(value.map(|value| format!("--env={}={value}", text(&variable["name"]))));
    }
    options
}

/// Docker's options for a pod's volumes. Those that a node would have are made in `files`.
fn volumes(spec: &Value, sockets: &Path, files: &Tree) -> Vec<String> {
    let mounts = spec["containers"][0]["volumeMounts"].as_array().unwrap();
    let options = mounts.iter().map(|mount| {
        let mut volumes = spec["volumes"].as_array().unwrap().iter();
        let volume = volumes.find(|volume| volume["name"] == mount["name"]).unwrap();
        let name = text(&mount["name"]);
        let own = files.path(&name);
        fs::create_dir(&own).unwrap();
        // As the kubelet makes a `DirectoryOrCreate`.
        fs::set_permissions(&own, fs::Permissions::from_mode(0o755)).unwrap();
        if !volume["configMap"].is_null() {
            files.write(&format!("{name}/config.toml"), config());
        }
        let source = match volume["hostPath"]["path"].as_str() {
            Some(path @ ("/proc" | "/sys")) => path.into(),
            Some("/run/containerd") => sockets.to_owned(),
            Some("/dev/kmsg") => "/dev/null".into(),
            Some("/home/kubernetes/bin/nvidia") => {
                files.write(&format!("{name}/lib64/{NVML}"), fs::read(&*LIBRARY).unwrap());
                own
            }
            _ => own,
        };
        let mode = if mount["readOnly"] == true { "ro" } else { "rw" };
        format!("--volume={}:{}:{mode}", source.display(), text(&mount["mountPath"]))
    });
    options.collect()
}
