//! Who holds which card: by the kubelet's ids, and under Slurm.

use std::path::Path;

use axum::http;
use serde_json::{Value, json};
use tokio::net::UnixListener;
use tokio::runtime::Runtime;

use crate::gpu_cards::{h100_mig, h200_mig};
use crate::support::machine::Machine;
use crate::support::nvml::{Driver, MIB, card, holder};
use crate::support::scrape::Scrape;
use crate::support::tree::Tree;

const GPU: [&str; 2] = ["--plugin", "gpu"];

/// A length-delimited protobuf field.
fn field(number: u8, body: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = vec![number << 3 | 2];
    prost::encode_length_delimiter(body.as_ref().len(), &mut bytes).unwrap();
    bytes.extend(body.as_ref());
    bytes
}

fn by_plugin(id: &str) -> Vec<u8> {
    field(2, [field(1, "nvidia.com/gpu"), field(2, id)].concat())
}

fn by_claim(device: &str) -> Vec<u8> {
    field(5, field(4, [field(2, "gpu.nvidia.com"), field(3, "node1"), field(4, device)].concat()))
}

/// Lists these pods until it is dropped. The definitions that the other kubelet speaks from are older than DRA.
fn kubelet(socket: &Path, pods: &[(&str, Vec<u8>)]) -> Runtime {
    let listed = pods.iter().flat_map(|(name, devices)| {
        let container = field(3, [&field(1, "main")[..], devices].concat());
        field(1, [field(1, name), field(2, "ml"), container].concat())
    });
    let listed: Vec<u8> = listed.collect();
    let frame = [&[0][..], &(listed.len() as u32).to_be_bytes(), &listed].concat();
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(async { UnixListener::bind(socket) }).unwrap();
    let answer = move |stream| {
        let frame = frame.clone();
        async move {
            let mut connection = h2::server::handshake(stream).await?;
            let mut requests = Vec::new();
            while let Some((request, mut reply)) = connection.accept().await.transpose()? {
                requests.push(request);
                let head = http::Response::builder().header("content-type", "application/grpc");
                let mut body = reply.send_response(head.body(()).unwrap(), false)?;
                body.send_data(frame.clone().into(), false)?;
                let status = ("grpc-status".parse().unwrap(), 0.into());
                body.send_trailers(http::HeaderMap::from_iter([status]))?;
            }
            Ok::<_, h2::Error>(())
        }
    };
    runtime.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(answer(stream));
        }
    });
    runtime
}

fn pod(name: &str, runtime: &str, visible: &str) -> Value {
    let labels = json!({"io.kubernetes.pod.namespace": "ml", "io.kubernetes.pod.name": name, "io.kubernetes.container.name": "main"});
    let environment = [format!("NVIDIA_VISIBLE_DEVICES={visible}")];
    json!({"Name": name, "HostConfig": {"Runtime": runtime}, "Config": {"Labels": labels, "Env": environment}})
}

/// Each as `UUID` or `UUID/GPU_INSTANCE`.
fn held(scrape: &Scrape, labels: &str) -> String {
    let all = scrape.select(&format!("container_gpu_allocated{{{labels}}}"));
    let names = all.iter().map(|series| match series.labels.get("GPU_I_ID") {
        Some(instance) => format!("{}/{instance}", series.labels["UUID"]),
        None => series.labels["UUID"].clone(),
    });
    names.collect::<Vec<_>>().join(" ")
}

fn label_values(scrape: &Scrape, selector: &str, label: &str) -> Vec<String> {
    let all = scrape.select(selector).into_iter();
    all.map(|series| series.labels.get(label).cloned().unwrap_or_default()).collect()
}

/// Minors run against the indexes.
fn crossed_cards(first: Value) -> [Value; 2] {
    [card("GPU-x", 2, first), card("GPU-y", 1, json!({}))]
}

#[test]
fn the_ids_of_gke_and_dra_name_cards_by_minor_from_the_first_collection() {
    let cases = [
        ("gke", by_plugin("nvidia2"), "void", "GPU-x"),
        ("gke-shared", by_plugin("nvidia1/vgpu2"), "void", "GPU-y"),
        ("gke-mig", by_plugin("nvidia0/gi3/vgpu0"), "void", "GPU-a/3"),
        ("dra", by_claim("gpu-2"), "void", "GPU-x"),
        ("dra-mig", by_claim("gpu-0-mig-1g10gb-19-3"), "void", "GPU-a/10"),
        ("dra-old-mig", by_claim("gpu-0-mig-19-2-1"), "void", "GPU-a/9"),
        ("dra-only-one", by_claim("gpu-0-mig-3g40gb-9-4"), "void", "GPU-a/2"),
        ("other-vendor", by_plugin("share-7"), "GPU-y", "GPU-y"),
    ];
    let pods = cases.iter().map(|(name, _, visible, _)| pod(name, "runc", visible));
    let machine = Machine::with_containers(pods.collect());
    let socket = machine.tree.path("kubelet.sock");
    let _kubelet = kubelet(&socket, &cases.clone().map(|(name, devices, ..)| (name, devices)));
    let cards = [&crossed_cards(json!({}))[..], &[h100_mig(false)]].concat();
    let driver = Driver::with_cards(&cards);
    let arguments = machine.arguments(&["--plugin", "gpu", "--kubelet", socket.to_str().unwrap()]);
    let output = driver.command(&["once", "--count", "1"], "200ms", &arguments).output().unwrap();
    let scrape = Scrape::parse(&String::from_utf8(output.stdout).unwrap());
    for (name, _, _, expected) in &cases {
        assert_eq!(held(&scrape, &format!("pod=\"{name}\"")), *expected, "{name}");
    }
    let log = String::from_utf8(output.stderr).unwrap();
    assert_eq!(log.matches("names no GPU").count(), 1, "{log}");

    // Without the placements, only a profile that the card has once names an instance.
    driver.set(&json!({"driver": "590.48.01", "cards": cards, "mig_monitor": false}));
    let scrape = driver.once(&arguments);
    assert_eq!(held(&scrape, r#"pod="dra-only-one""#), "GPU-a/2");
    assert_eq!(held(&scrape, r#"pod="dra-mig""#), "");
}

#[test]
fn every_dcgm_series_has_the_pod_that_the_kubelet_gave_the_card_to() {
    let machine = Machine::with_containers(vec![
        pod("train", "nvidia", "GPU-x"),
        pod("device-plugin", "nvidia", "all"),
        pod("onlooker", "nvidia", "GPU-x"),
        pod("one-slice", "nvidia", "void"),
        pod("two-slices", "nvidia", "void"),
    ]);
    let socket = machine.tree.path("kubelet.sock");
    let _kubelet = kubelet(
        &socket,
        &[
            ("train", by_plugin("GPU-x")),
            ("device-plugin", vec![]),
            ("onlooker", vec![]),
            ("one-slice", by_plugin("MIG-2-0")),
            ("two-slices", by_plugin("MIG-2-1")),
        ],
    );
    let cards = crossed_cards(json!({"xids": [], "fields": {"138": [1], "139": [1]}}));
    let driver = Driver::with_cards(&[&cards[..], &[h200_mig(false)]].concat());
    let arguments = machine.arguments(&["--plugin", "gpu", "--kubelet", socket.to_str().unwrap()]);
    let scrape = driver.serve(&arguments).scrape_until("NVLink has a rate", |scrape| {
        scrape.get(r#"DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL{pod="train"}"#).is_some()
    });
    for series in scrape.select("").into_iter().filter(|series| series.name.starts_with("DCGM_")) {
        let expected = (series.labels["UUID"] == "GPU-x").then_some("train");
        assert_eq!(series.labels.get("pod").map(String::as_str), expected, "{series:?}");
    }
    assert_eq!(scrape.value(r#"DCGM_FI_DEV_XID_ERRORS{pod="train"}"#), 0.0);
    assert_eq!(held(&scrape, r#"pod="device-plugin""#), "");
}

#[test]
fn a_container_keeps_its_card_when_the_indexes_shift() {
    let machine = Machine::with_containers(vec![holder("second", &["1"])]);
    let cards = [0, 1, 2].map(|minor| card(&format!("GPU-{minor}"), minor, json!({})));
    let driver = Driver::with_cards(&cards);
    let daemon = driver.serve(&machine.arguments(&GPU));
    daemon.scrape_until("it holds a card", |scrape| held(scrape, "") == "GPU-1");
    driver.set_cards(&[cards[0].clone(), cards[2].clone()]);
    let scrape = daemon.scrape_until("the card is missing", |scrape| {
        scrape.get(r#"gpu_up{UUID="GPU-1",reason="missing"}"#).is_some()
    });
    assert_eq!(held(&scrape, ""), "GPU-1");
}

const SLURM: &str = "system.slice/slurmstepd.scope";

/// A task on cgroup v2, with `step` as in `job_1/step_0`.
fn add_task(tree: &Tree, step: &str, pid: u32, environment: &[&str]) {
    let task = format!("{SLURM}/{step}/user/task_0");
    tree.write(&format!("proc/{pid}/cgroup"), format!("0::/{task}\n"));
    tree.write(&format!("proc/{pid}/environ"), environment.join("\0"));
    tree.add_cgroup(&task, &[("cgroup.procs", &pid.to_string())]);
}

fn of_job(scrape: &Scrape, job: &str) -> String {
    held(scrape, &format!("hpc_job=\"{job}\""))
}

#[test]
fn a_slurm_job_holds_its_cards_and_is_charged_once_for_all_its_steps() {
    let tree = Tree::v2(&[]);
    add_task(&tree, "job_1/step_batch", 11, &["SLURM_JOB_GPUS=0", "CUDA_VISIBLE_DEVICES=0"]);
    add_task(&tree, "job_1/step_0", 12, &["SLURM_STEP_GPUS=0"]);
    // The first variable is the first node's, and CUDA counts within the job.
    add_task(
        &tree,
        "job_2/step_0",
        21,
        &["SLURM_JOB_GPUS=0", "SLURM_STEP_GPUS=1", "CUDA_VISIBLE_DEVICES=0"],
    );
    add_task(&tree, "job_3/step_batch", 31, &["SLURM_JOB_GPUS=3"]);
    add_task(&tree, "job_4/step_batch", 41, &["SLURM_JOB_GPUS=0", "CUDA_VISIBLE_DEVICES=MIG-9-0"]);
    add_task(&tree, "job_5/step_batch", 51, &["CUDA_VISIBLE_DEVICES=0"]);
    let processes = json!([{"pid": 11, "memory": MIB, "percent": 25}, {"pid": 12, "memory": 2 * MIB, "percent": 50}]);
    let cards = crossed_cards(json!({"utilization": [75, 0], "processes": processes}));
    let driver = Driver::with_cards(&[&cards[..], &[h100_mig(false)]].concat());
    let daemon = driver.serve(&["--root", tree.root(), "--plugin", "gpu"]);
    let expected = ["GPU-x", "GPU-y", "GPU-a/3", "GPU-a/9", ""];
    let holds_as_expected =
        |scrape: &Scrape| ["1", "2", "3", "4", "5"].map(|job| of_job(scrape, job)) == expected;
    let scrape = daemon.scrape_until("each job holds its cards", holds_as_expected);

    scrape.expect(
        r#"hpc_job="1""#,
        &[
            ("container_gpu_memory_used_bytes", Some((3 * MIB) as f64)),
            ("container_gpu_utilization_ratio", Some(0.75)),
            ("DCGM_FI_DEV_GPU_UTIL", Some(75.0)),
        ],
    );
    let ids = label_values(&scrape, r#"container_gpu_processes{hpc_job="1"}"#, "id");
    assert_eq!(ids, [format!("/{SLURM}/job_1")]);
    assert_eq!(scrape.value(r#"container_gpu_utilization_ratio{hpc_job="2"}"#), 0.0);
    assert_eq!(label_values(&scrape, r#"DCGM_FI_DEV_FB_USED{GPU_I_ID="3"}"#, "hpc_job"), ["3"]);

    tree.remove_cgroup(&format!("{SLURM}/job_2/step_0"));
    assert!(holds_as_expected(&daemon.fresh_scrape()), "a job keeps its card between steps");
}

#[test]
fn a_jobs_process_shows_that_slurm_counts_by_device_file() {
    let tree = Tree::v2(&[]);
    add_task(&tree, "job_1/step_batch", 11, &["SLURM_JOB_GPUS=1"]);
    add_task(&tree, "job_2/step_batch", 21, &["SLURM_JOB_GPUS=0"]);
    let driver = Driver::with_cards(&crossed_cards(json!({"processes": [{"pid": 11}]})));
    driver
        .serve(&["--root", tree.root(), "--plugin", "gpu"])
        .scrape_until("the idle job has the other card", |scrape| {
            ["1", "2"].map(|job| of_job(scrape, job)) == ["GPU-x", "GPU-y"]
        });
}

#[test]
fn device_rules_name_cards_by_minor_and_outrank_the_environment() {
    let tree = Tree::empty();
    for (job, rules) in [(1, "c 195:255 rwm\nc 195:1 rwm\nc 1:3 rwm\n"), (2, "a *:* rwm\n")] {
        let path = format!("slurm/uid_0/job_{job}");
        tree.add_cgroup(&format!("devices/{path}"), &[("devices.list", rules)]);
        tree.add_cgroup(
            &format!("memory/{path}/step_batch"),
            &[("cgroup.procs", &job.to_string())],
        );
        tree.write(&format!("proc/{job}/environ"), "SLURM_JOB_GPUS=0");
    }
    let driver = Driver::with_cards(&crossed_cards(json!({})));
    driver
        .serve(&["--root", tree.root(), "--plugin", "gpu"])
        .scrape_until("each job holds its card", |scrape| {
            ["1", "2"].map(|job| of_job(scrape, job)) == ["GPU-y", "GPU-x"]
        });
}

#[test]
fn a_prologs_mapping_files_label_cards_as_dcgm_exporter_does() {
    let tree = Tree::v2(&[]);
    add_task(&tree, "job_1/step_batch", 11, &["SLURM_JOB_GPUS=0"]);
    add_task(&tree, "s8FXKTA79XAR00/step_batch", 21, &["SLURM_JOB_ID=2"]);
    tree.write("map/1", "1\n");
    tree.write("map/2.3", "2\n");
    tree.write("map/0", "7.pbs\n8.pbs\n");
    tree.write("map/notes", "9\n");
    tree.fifo("map/2");
    let cards = [&crossed_cards(json!({}))[..], &[h100_mig(false)]].concat();
    let directory = format!("{}/map", tree.root());
    let driver = Driver::with_cards(&cards);
    let daemon = driver.serve(&[
        "--root",
        tree.root(),
        "--plugin",
        "gpu",
        "--hpc-job-mapping-dir",
        &directory,
    ]);
    let scrape = daemon.scrape_until("a job is found by its environment", |scrape| {
        of_job(scrape, "s8FXKTA79XAR00") == "GPU-a/3"
    });
    assert_eq!(of_job(&scrape, "1"), "GPU-y");
    assert_eq!(label_values(&scrape, "DCGM_FI_DEV_GPU_UTIL", "hpc_job"), ["7.pbs", "8.pbs", "1"]);
    assert_eq!(label_values(&scrape, r#"DCGM_FI_DEV_FB_USED{GPU_I_ID="3"}"#, "hpc_job"), ["2"]);
    daemon.wait_for_log("map/2: it is not a plain file", 1);
}
