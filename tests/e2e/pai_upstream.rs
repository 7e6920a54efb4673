//! OpenPAI's own samples, alert rules and dashboard queries, against the `pai` plugin.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::pai::{CURRENT, DLTS};
use crate::support::binary::Running;
use crate::support::docker::{Image, engine_url};
use crate::support::machine::Machine;
use crate::support::nvml::{Driver, MIB, card};
use crate::support::prometheus::Prometheus;
use crate::support::scrape::Scrape;
use crate::support::tree::Tree;
use crate::support::{assert_near, needs, repository, stdout_of, unique_name};

#[test]
fn inspect_samples() {
    let Some(data) = needs::upstream_data() else { return };
    let uuids = [
        "GPU-0",
        "GPU-1",
        "GPU-dc0671b0-61a4-443e-f456-f8fa6359b788",
        "GPU-7c583998-b3ff-a885-8979-2d32d334cde4",
    ];
    let driver = Driver::with_cards(
        &(0..).zip(uuids).map(|(minor, uuid)| card(uuid, minor, json!({}))).collect::<Vec<_>>(),
    );
    for (file, expected, gpus) in [
        (
            "docker_inspect_sample",
            "user1 trialslot_nnimain_d65bc5ac tuner 0 application_1522829300813_1943 default",
            "0 1",
        ),
        (
            "docker_inspect_kube_launcher_task",
            "user2 user2~tensorflowcifar10 worker 0 0_69c05215-46fa-11e9-8937-000d3ab38724 default",
            "2",
        ),
        (
            "inspect_result_bug_fix",
            "user3 user3~train-exp train 0 application_1553664769226_0080 default",
            "0 1 2 3",
        ),
        (
            "dlts_docker_inspect",
            "user4 0c435eee-d31f-43d5-a1b3-442845fa1d0c unknown unknown unknown unknown",
            "3",
        ),
        (
            "docker_inspect_amd",
            "user5 user5~rocm_pytorch_mnist_a worker 0 0_a12d82af-5ea6-11ea-8a2a-90b11c27f535 default",
            "0 1",
        ),
    ] {
        let machine = Machine::with_containers(
            serde_json::from_slice(
                &fs::read(data.join(format!("pai/samples/{file}.json"))).unwrap(),
            )
            .unwrap(),
        );
        let scrape = driver.once(&machine.arguments(&CURRENT));
        let series = scrape.select("task_gpu_percent");
        let labels = [
            "username",
            "job_name",
            "role_name",
            "task_index",
            "job_instance_id",
            "virtual_cluster",
        ]
        .map(|label| series[0].labels[label].as_str());
        assert_eq!(labels.join(" "), expected);
        assert_eq!(
            series
                .iter()
                .map(|series| series.labels["minor_number"].as_str())
                .collect::<Vec<_>>()
                .join(" "),
            gpus,
            "{file}"
        );
    }
}

/// The cards of an `nvidia-smi -q -x` report, for the double to serve.
fn cards_of(report: &Path) -> Vec<Value> {
    let text = fs::read_to_string(report).unwrap();
    let document = roxmltree::Document::parse_with_options(
        &text,
        roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() },
    )
    .unwrap();
    let cards = (0..).zip(document.descendants().filter(|node| node.has_tag_name("gpu"))).map(|(index, gpu)| {
        let text = |path: &str| path.split('/').try_fold(gpu, |node, tag| node.children().find(|child| child.has_tag_name(tag)))?.text();
        let number = |path: &str| text(path)?.trim_start_matches('P').split(' ').next()?.parse::<u64>().ok();
        let mib = |path: &str| number(path).map(|mib| mib * MIB);
        let ecc = ["volatile", "aggregate"].map(|counter| ["single", "double"].map(|kind| number(&format!("ecc_errors/{counter}/{kind}_bit/total"))));
        let reasons = [("gpu_idle", 1), ("applications_clocks_setting", 2), ("sw_power_cap", 4), ("hw_slowdown", 8)];
        let active = reasons.iter().filter(|(name, _)| text(&format!("clocks_throttle_reasons/clocks_throttle_reason_{name}")) == Some("Active"));
        let pids = gpu.descendants().filter(|node| node.has_tag_name("pid")).map(|pid| json!({"pid": pid.text().unwrap().parse::<u32>().unwrap()}));
        card(text("uuid").unwrap_or("GPU-old"), number("minor_number").map_or(index, |minor| minor as u32), json!({
            "utilization": [number("utilization/gpu_util"), number("utilization/memory_util")],
            "memory": {"total": mib("fb_memory_usage/total"), "used": mib("fb_memory_usage/used")},
            "temperature": number("temperature/gpu_temp"), "pstate": number("performance_state"), "ecc": ecc,
            "throttle": active.map(|(_, bit)| bit).sum::<u32>(), "processes": pids.collect::<Value>(),
            "fields": {"29": number("retired_pages/multiple_single_bit_retirement/retired_count"), "30": number("retired_pages/double_bit_retirement/retired_count")},
        }))
    });
    cards.collect()
}

#[test]
fn nvidia_smi_samples() {
    let Some(data) = needs::upstream_data() else { return };
    let machine = Machine::with_containers(vec![]);
    let scrape = |file: &str, arguments: &[&str]| {
        Driver::with_cards(&cards_of(&data.join(file))).once(&machine.arguments(arguments))
    };
    let values = |scrape: &Scrape, selector: &str| {
        scrape.select(selector).iter().map(|series| series.value).collect::<Vec<_>>()
    };
    let labels = |scrape: &Scrape, selector: &str, label: &str| -> Vec<String> {
        scrape
            .select(selector)
            .iter()
            .map(|series| series.labels.get(label).cloned().unwrap_or_default())
            .collect()
    };

    let busy = scrape("pai/samples/nvidia_smi_sample.xml", &CURRENT);
    for (family, expected) in [
        ("nvidiasmi_utilization_gpu", [100.0, 98.0]),
        (r#"gpu_utilization{vender="nvidia"}"#, [100.0, 98.0]),
        ("nvidiasmi_utilization_memory", [25.0, 50.0]),
        ("nvidiasmi_temperature", [60.0, 59.0]),
        (r#"nvidiasmi_performance_state{node_name="node1"}"#, [2.0, 2.0]),
        (r#"nvidiasmi_ecc_error_count{type="double",node_name="node1"}"#, [0.0, 0.0]),
    ] {
        assert_eq!(values(&busy, family), expected, "{family}");
    }
    assert_eq!(
        labels(&busy, "gpu_used_by_external_process_count", "pid"),
        ["1357", "2384", "3093", "3093"]
    );
    assert_eq!(labels(&busy, "nvidiasmi_performance_state", "clocks_throttle_reasons"), ["", ""]);
    assert_eq!(
        values(
            &scrape("pai/samples/nvidia_smi_sample.xml", &["--plugin", "pai"]),
            "nvidiasmi_utilization_memory"
        ),
        [99.0, 97.0]
    );

    let idle = scrape("pai/samples/nvidia_smi_sample_ecc_unsupported.xml", &CURRENT);
    assert_eq!(
        [values(&idle, "nvidiasmi_temperature"), values(&idle, "nvidiasmi_performance_state")],
        [[24.0; 2], [8.0; 2]]
    );
    assert_eq!(values(&idle, "nvidiasmi_ecc_error_count"), [0.0; 4]);
    assert_eq!(
        labels(&idle, "nvidiasmi_performance_state", "clocks_throttle_reasons"),
        ["clocks_throttle_reason_gpu_idle", "clocks_throttle_reason_sw_power_cap"]
    );

    for (launcher, numbers) in [("k8s", ["0", "1", "2", "3"]), ("yarn", ["1", "2", "3", "0"])] {
        let shuffled = scrape(
            "pai/samples/nvidia_smi_out_of_order.xml",
            &[&CURRENT[..], &["--set", &format!("pai.launcher_type={launcher}")]].concat(),
        );
        assert_eq!(values(&shuffled, "nvidiasmi_utilization_gpu"), [99.0, 99.0, 0.0, 0.0]);
        assert_eq!(labels(&shuffled, "nvidiasmi_utilization_gpu", "minor_number"), numbers);
    }
    assert!(
        !scrape("pai/samples/nvidia_smi_outdated_gpu.xml", &CURRENT).text.contains("nvidiasmi_")
    );

    let retired = scrape("dlworkspace/nvidia_smi_retired_pages.xml", &DLTS);
    assert_eq!(
        labels(&retired, "nvidiasmi_ecc_error_count", "type"),
        ["volatile_single", "volatile_double", "aggregated_single", "aggregated_double"]
    );
    assert_eq!(values(&retired, "nvidiasmi_ecc_error_count"), [1.0, 1.0, 291.0, 7627.0]);
    assert_eq!(
        (values(&retired, "nvidiasmi_retired_page_count"), retired.value("nvidiasmi_temperature")),
        (vec![0.0, 2.0], 33.0)
    );
}

/// These samples are the output of `docker stats` and `ps`, so the kernel's files are made to match.
#[test]
fn stats_and_ps_samples() {
    let Some(data) = needs::upstream_data() else { return };
    let machine = Machine::with_containers(vec![json!({"Name": "k8s_prometheus_1"})]);
    let file = |name: &str| format!("docker/{}/{name}", "0".repeat(64));
    machine.tree.cgroup_files(&[
        (&file("memory.current"), "19587400"),
        (&file("memory.stat"), "inactive_file 0"),
        (&file("memory.max"), "314572800"),
        (&file("io.stat"), "8:0 rbytes=28000000 wbytes=0"),
        (&file("cpu.stat"), "usage_usec 5"),
    ]);
    for line in fs::read_to_string(data.join("pai/samples/ps_sample.txt")).unwrap().lines() {
        let [state, _, pid, command] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        crate::pai::add_process(&machine, pid.parse().unwrap(), state.parse().unwrap(), 0, command);
    }
    let scrape = Driver::with_cards(&[]).once(&machine.arguments(&CURRENT));
    assert_near(scrape.value("service_mem_usage_percent"), 6.23, 0.001);
    scrape.expect(
        r#"name="prometheus""#,
        &[
            ("service_cpu_percent", Some(0.0)),
            ("service_block_in_byte", Some(28e6)),
            ("service_block_out_byte", Some(0.0)),
        ],
    );
    assert_eq!(
        (
            scrape.select("zombie_process_count").len(),
            scrape.value(r#"zombie_process_count{command="nvidia-smi"}"#)
        ),
        (1, 1.0)
    );
}

/// The dashboards ask for these, though upstream's exporter never had them.
const NEVER_EXPORTED: [&str; 3] =
    ["task_cpu_seconds_total", "task_network_", "task_block_other_byte"];

#[test]
fn dashboards_have_data_and_alerts_fire() {
    let (Some(data), true) = (needs::upstream_data(), needs::docker()) else { return };
    let (Some(python), Some(promtool)) =
        (needs::client("python/bin/python"), needs::client("prometheus/usr/bin/promtool"))
    else {
        return;
    };
    let (image, tree, name, service) = (Image::new(), Tree::empty(), unique_name(), unique_name());
    let job = image.run(
        &["--network", "host", "-l", &format!("PAI_JOB_NAME={name}"), "-l", "GPU_ID=0"],
        "echo USER COMMAND END >&2; exec sleep 600",
    );
    let _service = image.run_as(&format!("k8s_{service}_0"), &[], "exec sleep 600");
    let mut stuck = Command::new(python);
    stuck.arg(repository().join("tests/rigs/stuck_process.py")).args([tree.root(), "nvidia-smi"]);
    let stuck = Running(stuck.spawn().unwrap());

    let pids = [job.inspect("{{.State.Pid}}").parse().unwrap(), std::process::id()];
    let driver = Driver::with_cards(&[
        card(
            "GPU-a",
            0,
            json!({"processes": pids.map(|pid| json!({"pid": pid})), "ecc": [[0, 1]], "pstate": 8, "throttle": 0}),
        ),
        card("GPU-b", 1, json!({"memory": {"total": 1000 * MIB, "used": 100 * MIB}})),
    ]);
    let (services, url) = (format!("pai.services={service}"), engine_url());
    let daemon = driver.serve(
        &[
            &CURRENT[..],
            &[
                "--docker",
                &url,
                "--set",
                &services,
                "--set",
                "pai.zombie_after=1s",
                "--set",
                "pai.configured_gpu_count=3",
            ],
        ]
        .concat(),
    );
    let prometheus = Prometheus::scraping(&daemon).unwrap();
    for query in fs::read_to_string(data.join("pai/grafana-queries.txt")).unwrap().lines() {
        if !NEVER_EXPORTED.iter().any(|family| query.contains(family)) {
            prometheus.query(
                &query
                    .replace("$job", &name)
                    .replace("$service_name", &service)
                    .replace("$node", "127.0.0.1")
                    .replace("{{interval}}", "30"),
            );
        }
    }
    for query in [
        r#"zombie_container_count{type="job_exit_hangs"} > 0"#,
        r#"zombie_process_count{command="nvidia-smi"}"#,
        "rate(collector_iteration_count_total[10m]) > 0",
    ] {
        prometheus.query(query);
    }
    prometheus.query(&format!("process_mem_usage_byte{{pid=\"{}\"}}", stuck.0.id()));
    prometheus.query(r#"docker_daemon_count{error="ok"}"#);

    // The rules wait for up to an hour, so promtool plays them this scrape for that long.
    let text = daemon.get("/metrics/pai");
    let samples = text
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| line.rsplit_once(' ').unwrap());
    let input: Vec<_> = samples.map(|(series, value)| json!({"series": series, "values": format!("{:.3}+0x70", value.parse::<f64>().unwrap())})).collect();
    let firing = |alert: &str, time: &str, count: u32| {
        json!({
            "expr": format!("count(count by (alertname) (ALERTS{{alertname=\"{alert}\",alertstate=\"firing\"}})) or vector(0)"),
            "eval_time": time, "exp_samples": [{"labels": "{}", "value": count}],
        })
    };
    let soon = [
        "NvidiaSmiDoubleEccError",
        "NvidiaMemoryLeak",
        "NvidiaZombieProcess",
        "GpuUsedByExternalProcess",
        "GpuUsedByZombieContainer",
        "NodeGpuCountChanged",
        "NodeGpuLowPerfState",
    ];
    let mut checks: Vec<_> = soon.iter().map(|alert| firing(alert, "10m", 1)).collect();
    checks.extend([
        firing("PaiJobsZombie", "59m", 0),
        firing("PaiJobsZombie", "61m", 1),
        firing("k8sDockerDaemonNotOk", "61m", 0),
    ]);
    let test = json!({"rule_files": [data.join("pai/rules/*/*.rules")], "tests": [{"interval": "1m", "input_series": input, "promql_expr_test": checks}]});
    assert!(
        stdout_of(Command::new(promtool).args([
            "test",
            "rules",
            &tree.write("test.yml", test.to_string())
        ]))
        .contains("SUCCESS")
    );
}
