//! The `pai` plugin in each dialect.

use serde_json::json;

use crate::support::binary::{Daemon, once};
use crate::support::docker::{Image, engine_url};
use crate::support::guests::PROBE;
use crate::support::machine::Machine;
use crate::support::nvml::{Driver, MIB, card};
use crate::support::scrape::Scrape;
use crate::support::{assert_near, eventually, needs, state_of, unique_name, wait_for_exec};

pub const CURRENT: [&str; 4] = ["--plugin", "pai", "--set", "pai.dialect=current"];
pub const DLTS: [&str; 4] = ["--plugin", "pai", "--set", "pai.dialect=dlts"];

#[test]
fn a_real_job_and_a_real_service_in_each_dialect() {
    if !needs::docker() {
        return;
    }
    let (image, name, service_name) = (Image::new(), unique_name(), unique_name());
    let job = image.run(
        &[
            "-l",
            &format!("PAI_JOB_NAME={name}"),
            "-l",
            "PAI_USER_NAME=label",
            "-e",
            "PAI_USER_NAME=ann",
            "-l",
            "PAI_CURRENT_TASK_ROLE_NAME=worker",
            "-e",
            "PAI_TASK_INDEX=3",
            "-l",
            "GPU_ID=1,",
            "--cpus",
            "0.2",
            "--cpu-shares",
            "20480",
            "--memory",
            "64m",
        ],
        "head -c 16777216 /dev/zero >/dev/shm/held; echo held >&2; while :; do :; done",
    );
    let service = image.run_as(
        &format!("k8s_{service_name}_pod_0"),
        &["-e", "PAI_JOB_NAME=a-service-wins"],
        "exec sleep 600",
    );
    // On a busy machine, either could still be starting when it is first measured.
    eventually("the job holds its memory", || job.log().contains("held").then_some(()));
    wait_for_exec(service.pid(), "sleep");
    eventually("the service sleeps", || (state_of(service.pid()) == Some('S')).then_some(()));
    let busy = card(
        "GPU-b",
        1,
        json!({"utilization": [80, 35], "memory": {"total": 1000 * MIB, "used": 250 * MIB}}),
    );
    let driver = Driver::with_cards(&[busy, card("GPU-a", 0, json!({}))]);

    let task = format!(r#"job_name="{name}",username="ann",role_name="worker",task_index="3""#);
    let later_names = [
        "task_cpu_percent",
        "task_mem_usage_byte",
        "task_mem_limit_byte",
        "task_mem_usage_percent",
        "task_gpu_percent",
        "task_gpu_mem_percent",
        "task_net_in_byte",
        "task_block_out_byte",
    ];
    for (dialect, labels, names, gpu_memory) in [
        (
            "classic",
            format!(
                r#"container_label_PAI_JOB_NAME="{name}",container_label_PAI_USER_NAME="ann",container_label_PAI_CURRENT_TASK_ROLE_NAME="worker",container_env_PAI_TASK_INDEX="3""#
            ),
            [
                "container_CPUPerc",
                "container_MemUsage",
                "container_MemLimit",
                "container_MemPerc",
                "container_GPUPerc",
                "container_GPUMemPerc",
                "container_NetIn",
                "container_BlockOut",
            ],
            35.0,
        ),
        (
            "current",
            format!(r#"{task},job_instance_id="unknown",virtual_cluster="unknown""#),
            later_names,
            25.0,
        ),
        (
            "dlts",
            format!(
                r#"{task},pod_name="{name}",user_email="unknown",vc_name="unknown",preemptible="false""#
            ),
            later_names,
            25.0,
        ),
    ] {
        let settings = [format!("pai.dialect={dialect}"), format!("pai.services={service_name}")];
        let kernel = job.trace_cpu();
        let scrape = driver.once_over(
            "4s",
            &[
                "--docker",
                &engine_url(),
                "--plugin",
                "pai",
                "--set",
                &settings[0],
                "--set",
                &settings[1],
            ],
        );
        let selectors = names.map(|family| format!("{family}{{{labels}}}"));
        let [cpu, used, limit, percent, gpu, gpu_memory_percent, ..] =
            selectors.each_ref().map(|selector| scrape.value(selector));
        assert_eq!(
            scrape.select(&selectors[0])[0].labels.len(),
            labels.split(',').count(),
            "{dialect}"
        );
        kernel.assert_had_rate(cpu / 100.0);
        let inactive =
            job.kernel(("memory.stat", "memory.stat"), ("total_inactive_file", "inactive_file"));
        assert_near(
            used,
            job.kernel(("memory.usage_in_bytes", "memory.current"), ("", "")) - inactive,
            0.05,
        );
        assert_eq!(
            [limit, percent, gpu, gpu_memory_percent],
            [(64 * MIB) as f64, 100.0 * used / limit, 80.0, gpu_memory]
        );
        assert_eq!(scrape.select(&selectors[4])[0].labels["minor_number"], "1");

        assert_eq!(scrape.value(&format!("service_cpu_percent{{name=\"{service_name}\"}}")), 0.0);
        assert_eq!(scrape.select(&format!("{{name=\"{service_name}\"}}")).len(), 8);
        assert!(!scrape.text.contains("a-service-wins"));
        assert_eq!(scrape.value(r#"docker_daemon_count{error="ok"}"#), 1.0);
    }
}

#[test]
fn equal_labels_add_up_and_a_pod_has_its_pause_containers_traffic() {
    let job = json!({"Name": "job", "Config": {"Env": ["DLTS_JOB_ID=j", "DLTS_PREEMPTIBLE=true"]}, "HostConfig": {"NetworkMode": "container:pause"}});
    let machine = Machine::with_containers(vec![
        job,
        json!({"Name": "k8s_POD_x"}),
        json!({"Name": "k8s_weave-npc_a"}),
        json!({"Name": "k8s_weave-npc_b"}),
    ]);
    let counters = machine.tree.write(
        "proc/101/net/dev",
        "\n\nlo: 9 0 0 0 0 0 0 0 9 0 0 0 0 0 0 0\neth0: 700 0 0 0 0 0 0 0 30 0 0 0 0 0 0 0\n",
    );
    machine.tree.link("proc/100/net/dev", counters.as_ref());
    for (digit, usage, inactive, io) in
        [("2", 300, 100, "8:0 rbytes=1 wbytes=2\n8:16 rbytes=10 wbytes=20\n"), ("3", 50, 50, "")]
    {
        let file = |name: &str| format!("docker/{}/{name}", digit.repeat(64));
        machine.tree.cgroup_files(&[
            (&file("memory.current"), &usage.to_string()),
            (&file("memory.stat"), &format!("inactive_file {inactive}\n")),
            (&file("io.stat"), io),
        ]);
    }
    let scrape = Scrape::parse(&once(&machine.arguments(&DLTS)));
    scrape.expect(
        r#"job_name="j",preemptible="true""#,
        &[
            ("task_net_in_byte", Some(700.0)),
            ("task_net_out_byte", Some(30.0)),
            ("task_block_in_byte", None),
        ],
    );
    scrape.expect(
        r#"name="weave-npc""#,
        &[
            ("service_mem_usage_byte", Some(250.0)),
            ("service_mem_limit_byte", Some(2000.0)),
            ("service_mem_usage_percent", Some(12.5)),
            ("service_block_out_byte", Some(22.0)),
        ],
    );
}

#[test]
fn zombies_and_what_should_not_be_on_a_gpu() {
    let parent = "container_e03_1539312078880_0780_01_000002";
    let job = |name: &str, logs: &str| json!({"Name": name, "Logs": logs, "Config": {"Labels": {"PAI_JOB_NAME": name}}});
    let machine = Machine::with_containers(vec![
        job("live", "epoch 3\n"),
        job("hangs", "[INFO] USER COMMAND END\n"),
        job(&format!("x-{parent}"), ""),
        json!({"Name": parent}),
        json!({"Name": "no-job", "Logs": "USER COMMAND END\n"}),
    ]);
    machine.tree.write("proc/44/cgroup", "0::/session\n");
    let driver = Driver::with_cards(&[
        card(
            "GPU-a",
            0,
            json!({"processes": [{"pid": 100}, {"pid": 101}, {"pid": 44}], "memory": {"total": 1000 * MIB, "used": 900 * MIB}}),
        ),
        card("GPU-b", 1, json!({"memory": {"total": 1000 * MIB, "used": 21 * MIB}})),
        card("GPU-c", 2, json!({"memory": {"total": 1000 * MIB, "used": 20 * MIB}})),
    ]);
    let daemon = driver
        .serve(&machine.arguments(&[&CURRENT[..], &["--set", "pai.zombie_after=1s"]].concat()));
    let count = |scrape: &Scrape, kind: &str| {
        scrape.value(&format!("zombie_container_count{{type=\"{kind}\"}}"))
    };
    let scrape = daemon
        .scrape_until("the hanging job counts", |scrape| count(scrape, "job_exit_hangs") == 1.0);
    assert_eq!(count(&scrape, "residual_job"), 0.0);
    assert_eq!(
        scrape.select("gpu_used_by_zombie_container_count")[0].labels["container_id"],
        "111111111111"
    );
    for family in [
        "gpu_used_by_zombie_container_count",
        "gpu_used_by_external_process_count",
        "nvidiasmi_memory_leak_count",
    ] {
        assert_eq!(scrape.value(family), 1.0);
    }
    scrape.expect(
        r#"minor_number="0",pid="44""#,
        &[("gpu_used_by_external_process_count", Some(1.0))],
    );
    scrape.expect(r#"minor_number="1""#, &[("nvidiasmi_memory_leak_count", Some(1.0))]);

    machine.tree.remove_cgroup(&format!("docker/{}", "3".repeat(64)));
    daemon.scrape_until("the residual job counts", |scrape| count(scrape, "residual_job") == 1.0);
    // Dozens of ticks have passed, in well under 30 s.
    let mut fetched = machine.engine.logs_fetched();
    fetched.sort();
    assert_eq!(fetched, ["hangs", "live", &format!("x-{parent}")]);

    let classic =
        driver.serve(&machine.arguments(&["--plugin", "pai", "--set", "pai.zombie_after=0s"]));
    classic.scrape_until("both kinds are summed", |scrape| {
        scrape.value("zombie_container_count") == 2.0
    });
    assert_eq!(
        driver.once(&machine.arguments(&["--plugin", "pai"])).value("zombie_container_count"),
        0.0
    );
}

pub fn add_process(machine: &Machine, pid: u32, state: char, rss_bytes: u64, command: &str) {
    let pages = rss_bytes / rustix::param::page_size() as u64;
    machine.tree.write(
        &format!("proc/{pid}/stat"),
        format!("{pid} (a) b) {state} {}{pages}{}\n", "0 ".repeat(20), " 0".repeat(28)),
    );
    machine.tree.write(&format!("proc/{pid}/cmdline"), command.replace(' ', "\0"));
}

#[test]
fn processes_are_read_only_once_there_is_a_job_or_a_service() {
    for (name, runs_pai) in [("k8s_grafana_1", true), ("web", false)] {
        let machine = Machine::with_containers(vec![json!({"Name": name})]);
        add_process(&machine, 4, 'D', 0, "/var/drivers/nvidia/current/bin/nvidia-smi -q -x");
        add_process(&machine, 5, 'D', 0, "sh -c nvidia-smi");
        add_process(&machine, 6, 'D', 0, "");
        add_process(&machine, 7, 'Z', 500 * MIB, "small");
        add_process(&machine, 100, 'S', 501 * MIB, "/usr/bin/python train.py");
        let daemon = Daemon::start(
            &machine.arguments(&[&CURRENT[..], &["--interval", "50ms", "--no-history"]].concat()),
        );
        let scrape = daemon.scrape_until("it has ticked", |scrape| {
            scrape.value(r#"collector_iteration_count_total{name="process_collector"}"#) > 5.0
        });
        assert_eq!(scrape.get(r#"gaugelet_source_up{source="process"}"#), runs_pai.then_some(1.0));
        assert_eq!(
            scrape.value("collector_process_collector_iteration_latency_seconds_count") > 0.0,
            runs_pai
        );
        let stuck: Vec<_> = scrape
            .select("zombie_process_count")
            .iter()
            .map(|series| (series.labels["command"].as_str(), series.value))
            .collect();
        assert_eq!(stuck, if runs_pai { &[("[a) b]", 1.0), ("nvidia-smi", 2.0)][..] } else { &[] });
        assert_eq!(scrape.get("process_mem_usage_byte"), runs_pai.then_some((501 * MIB) as f64));
        assert_eq!(
            scrape.get(r#"process_mem_usage_byte{pid="100",cmd="/usr/bin/python"}"#).is_some(),
            runs_pai
        );
    }
}

#[test]
fn another_plugin_sees_no_log_or_command_line_that_was_read_for_pai() {
    let machine = Machine::with_containers(vec![
        json!({"Name": "job", "Logs": "secret", "Config": {"Env": ["PAI_JOB_NAME=j"]}}),
    ]);
    add_process(&machine, 100, 'S', 0, "train --token secret");
    let readings =
        "probe.readings=text docker:logs tail,text process:list command,text process:list state";
    let config = |grants: &str| {
        machine.tree.write("config.toml", format!("plugins.probe.grants = {{ {grants} }}"))
    };
    for (grants, secrets) in [("", 0), ("logs = true", 1), ("logs = true, commands = true", 2)] {
        let config = config(grants);
        let daemon = Daemon::start(
            &machine.arguments(
                &[
                    &CURRENT[..],
                    &[
                        "--interval",
                        "50ms",
                        "--plugin",
                        &PROBE,
                        "--set",
                        readings,
                        "--config",
                        &config,
                    ],
                ]
                .concat(),
            ),
        );
        daemon.scrape_until("the log is in", |scrape| {
            scrape.get(r#"gaugelet_source_up{source="logs"}"#).is_some()
        });
        crate::support::binary::let_collection_age();
        let lines = daemon.json("/api/v1/metrics/probe")["plugins"][0]["lines"].to_string();
        assert!(lines.contains("process:list state [100] Present"));
        assert_eq!(lines.matches("secret").count(), secrets, "{grants}");
    }
}

#[test]
fn dlts_has_dcgm_fields_and_infiniband() {
    let job = |name: &str, host: &str| json!({"Name": name, "Config": {"Env": [format!("DLWS_JOB_ID={name}"), format!("DLWS_HOST_NETWORK={host}"), "NVIDIA_VISIBLE_DEVICES=GPU-a,GPU-gone"]}});
    let machine =
        Machine::with_containers(vec![job("on-host", "enable"), job("bridged", "disable")]);
    for (port, state, physical, received) in
        [(1, "4: ACTIVE", "5: LinkUp", "100"), (2, "1: DOWN", "3: Disabled", "N/A (no PMA)")]
    {
        let files = [
            ("state", state),
            ("phys_state", physical),
            ("rate", "100 Gb/sec (4X EDR)"),
            ("link_layer", "InfiniBand"),
            ("counters/port_rcv_data", received),
            ("counters/port_xmit_data", "7"),
        ];
        files.iter().for_each(|(file, text)| {
            drop(machine.tree.write(
                &format!("sys/class/infiniband/mlx5_0/ports/{port}/{file}"),
                format!("{text}\n"),
            ))
        });
    }
    machine.tree.write(
        "proc/1/net/dev",
        "\n\nib0: 11 0 0 0 0 0 0 0 22 0 0 0 0 0 0 0\neth0: 1 0 0 0 0 0 0 0 1 0 0 0 0 0 0 0\n",
    );
    machine.tree.write("sys/class/net/ib0/operstate", "up\n");
    let driver = Driver::with_cards(&[card(
        "GPU-a",
        2,
        json!({"power": 71500, "pcie": [25000, 68000], "violations": {"0": 3000}, "xids": []}),
    )]);
    let scrape = driver.once(&machine.arguments(&DLTS));

    let fields = [
        ("power_usage", Some(71.5)),
        ("pcie_rx_throughput", Some(68000.0)),
        ("power_violation", Some(3.0)),
        ("fb_free", Some(1000.0)),
        ("xid_errors", Some(0.0)),
        ("memory_temp", None),
    ];
    for (field, value) in fields {
        scrape.expect(r#"minor_number="2",uuid="GPU-a""#, &[(&format!("dcgm_{field}"), value)]);
        scrape.expect(
            r#"minor_number="2",uuid="GPU-a",job_name="bridged""#,
            &[(&format!("task_dcgm_{field}"), value)],
        );
    }
    scrape.expect(
        "",
        &[
            ("gpu_utilization", None),
            ("nvidiasmi_performance_state", None),
            ("ipoib_up", Some(1.0)),
            ("task_ipoib_transmit_bytes_total", Some(22.0)),
        ],
    );
    let active = r#"device="mlx5_0",port="1",link_layer="InfiniBand",rate="100 Gb/sec (4X EDR)",state="ACTIVE",phys_state="LinkUp""#;
    scrape.expect(
        active,
        &[("infiniband_up", Some(1.0)), ("task_infiniband_receive_bytes_total", Some(400.0))],
    );
    scrape.expect(
        r#"port="2""#,
        &[
            ("infiniband_up", Some(0.0)),
            ("task_infiniband_receive_bytes_total", None),
            ("task_infiniband_transmit_bytes_total", Some(28.0)),
        ],
    );
    assert_eq!(scrape.value(r#"task_mem_limit_byte{job_name="on-host"}"#), 1000.0);
}

#[test]
fn an_engine_that_is_gone_gives_its_error() {
    let machine = Machine::with_containers(vec![]);
    let scrape = Scrape::parse(&once(&[
        "--root",
        machine.tree.root(),
        "--plugin",
        "pai",
        "--docker",
        "/no/such/docker.sock",
    ]));
    assert!(
        scrape.select("docker_daemon_count")[0].labels["error"].contains("/no/such/docker.sock")
    );
}
