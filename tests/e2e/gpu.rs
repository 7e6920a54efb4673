//! The `gpu` plugin, through the real NVML code path and a double of the library.

use serde_json::{Value, json};

use crate::support::docker::{Image, engine_url};
use crate::support::guests::patched;
use crate::support::machine::Machine;
use crate::support::needs;
use crate::support::nvml::{Driver, LIBRARY, MIB, card};
use crate::support::tree::Tree;

const GPU: [&str; 2] = ["--plugin", "gpu"];

#[test]
fn the_default_fields_have_dcgm_exporters_names_labels_and_units() {
    // Field ids and GPM metric ids are those of nvml.h.
    let full = |nvlink_kib: u64| {
        card(
            "GPU-a",
            4,
            json!({
                "utilization": [87, 31], "memory": {"total": 81920 * MIB, "used": 50 * MIB + 7, "reserved": 869 * MIB},
                "clocks": {"1": 1410, "2": 1593}, "power": 67030, "energy": 123456789, "pcie_replays": 2, "encoder": 5, "decoder": 6,
                "licensed": 1, "xids": [], "ecc": [[1, 2], [3, 4]], "violations": {"0": 5000, "1": 6000},
                "fields": {"82": 41, "142": 7, "143": 8, "145": 0, "138": [10, nvlink_kib], "139": [10, 10]},
                "gpm": {"1": 90.0, "5": 45.0, "10": 12.5, "20": 2.0, "21": 3.0},
            }),
        )
    };
    let (machine, driver) = (Machine::with_containers(vec![]), Driver::with_cards(&[full(10)]));
    let daemon = driver.serve(&machine.arguments(&GPU));
    let scrape = daemon.scrape_until("it has sampled twice", |scrape| {
        scrape.get("DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL").is_some()
    });
    let labels = r#"gpu="0",UUID="GPU-a",pci_bus_id="00000000:04:00.0",device="nvidia0",modelName="Test GPU",Hostname="node1",DCGM_FI_DRIVER_VERSION="550.54.15""#;
    let expected = [
        ("DEV_SM_CLOCK", 1410.0),
        ("DEV_MEM_CLOCK", 1593.0),
        ("DEV_GPU_TEMP", 30.0),
        ("DEV_MEMORY_TEMP", 41.0),
        ("DEV_POWER_USAGE", 67.03),
        ("DEV_TOTAL_ENERGY_CONSUMPTION", 123456789.0),
        ("DEV_PCIE_REPLAY_COUNTER", 2.0),
        ("DEV_GPU_UTIL", 87.0),
        ("DEV_MEM_COPY_UTIL", 31.0),
        ("DEV_ENC_UTIL", 5.0),
        ("DEV_DEC_UTIL", 6.0),
        ("DEV_FB_FREE", 81000.0),
        ("DEV_FB_USED", 50.0),
        ("DEV_FB_RESERVED", 869.0),
        ("DEV_XID_ERRORS", 0.0),
        ("DEV_CORRECTABLE_REMAPPED_ROWS", 7.0),
        ("DEV_UNCORRECTABLE_REMAPPED_ROWS", 8.0),
        ("DEV_ROW_REMAP_FAILURE", 0.0),
        ("DEV_NVLINK_BANDWIDTH_TOTAL", 0.0),
        ("DEV_VGPU_LICENSE_STATUS", 1.0),
        ("PROF_GR_ENGINE_ACTIVE", 0.9),
        ("PROF_PIPE_TENSOR_ACTIVE", 0.45),
        ("PROF_DRAM_ACTIVE", 0.125),
        ("PROF_PCIE_TX_BYTES", 2097152.0),
        ("PROF_PCIE_RX_BYTES", 3145728.0),
    ];
    for (field, value) in expected {
        assert_eq!(scrape.value(&format!("DCGM_FI_{field}{{{labels}}}")), value, "{field}");
    }
    assert_eq!(
        scrape.text.lines().filter(|line| line.starts_with("DCGM_")).count(),
        expected.len()
    );
    assert_eq!(scrape.value(r#"gpu_info{gpu="0",minor_number="4"}"#), 1.0);
    // Only the second link moves, which a reading of the first alone would miss.
    driver.set_cards(&[full(1_000_000)]);
    daemon.scrape_until("NVLink shows traffic", |scrape| {
        scrape.value("DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL") > 0.0
    });

    let settings = [
        "--set",
        "gpu.fields=ecc,DCGM_FI_DEV_THERMAL_VIOLATION",
        "--set",
        "gpu.hostname_label=hostname",
    ];
    driver.once(&machine.arguments(&[&GPU[..], &settings].concat())).expect(
        r#"hostname="node1""#,
        &[
            ("DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", Some(2.0)),
            ("DCGM_FI_DEV_ECC_SBE_AGG_TOTAL", Some(3.0)),
            ("DCGM_FI_DEV_THERMAL_VIOLATION", Some(6000.0)),
            ("DCGM_FI_DEV_POWER_VIOLATION", None),
        ],
    );
}

#[test]
fn two_real_containers_on_one_card_are_each_charged_their_own_use() {
    if !needs::docker() {
        return;
    }
    let image = Image::new();
    // Under runc that variable gives a container nothing.
    let [first, second] = ["0", "GPU-a"].map(|given| {
        image.run(&["-e", &format!("NVIDIA_VISIBLE_DEVICES={given}")], "sleep 600 & exec sleep 600")
    });
    let pids = |id: &str| -> Vec<u32> {
        let listed = crate::support::docker::docker(&["top", id, "-o", "pid"]);
        listed.lines().skip(1).map(|pid| pid.trim().parse().unwrap()).collect()
    };
    let (of_first, of_second) = (pids(&first.id), pids(&second.id));
    let driver = Driver::with_cards(&[
        card(
            "GPU-a",
            1,
            json!({
                "utilization": [95, 0],
                "processes": [
                    {"pid": of_first[0], "memory": 100 * MIB, "percent": 20},
                    {"pid": of_first[1], "memory": 200 * MIB, "percent": 40},
                    {"pid": of_second[0], "memory": 50 * MIB},
                    {"pid": 4_194_000, "memory": 9 * MIB, "percent": 5},
                ],
                "graphics": [{"pid": of_second[0], "memory": 50 * MIB}],
            }),
        ),
        card("GPU-b", 0, json!({})),
    ]);
    let scrape = driver.once(&["--docker", &engine_url(), "--plugin", "gpu"]);
    for (container, uuid, mib, ratio, processes) in
        [(&first, "GPU-a", 300, 0.6, 2.0), (&second, "GPU-a", 50, 0.0, 1.0)]
    {
        scrape.expect(
            &format!("{},UUID=\"{uuid}\"", container.label()),
            &[
                ("container_gpu_allocated", None),
                ("container_gpu_memory_used_bytes", Some((mib * MIB) as f64)),
                ("container_gpu_utilization_ratio", Some(ratio)),
                ("container_gpu_processes", Some(processes)),
            ],
        );
    }
    assert_eq!(
        scrape.value(r#"gpu_unattributed_memory_used_bytes{UUID="GPU-a"}"#),
        (9 * MIB) as f64
    );
}

#[test]
fn a_container_owns_the_cards_that_it_was_given_by_index_uuid_or_device_file() {
    let request = |request: Value| json!({"DeviceRequests": [request]});
    let cases = [
        (
            "index",
            request(json!({"Capabilities": [["gpu"]], "DeviceIDs": ["0"]})),
            "all",
            "GPU-aaaa",
        ),
        ("count", request(json!({"Driver": "nvidia", "Count": 1})), "", "GPU-aaaa"),
        (
            "every",
            request(json!({"Driver": "", "Capabilities": [["gpu"]], "Count": -1})),
            "",
            "GPU-aaaa GPU-bbbb",
        ),
        (
            "cdi",
            request(json!({"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=1"]})),
            "",
            "GPU-bbbb",
        ),
        ("amd", request(json!({"Driver": "amd", "Capabilities": [["gpu"]], "Count": -1})), "", ""),
        (
            "file",
            json!({"Devices": [{"PathOnHost": "/dev/nvidiactl"}, {"PathOnHost": "/dev/nvidia0"}]}),
            "",
            "GPU-bbbb",
        ),
        ("prefix", json!({}), "GPU-bb,7", "GPU-bbbb"),
        ("image-default", json!({"Runtime": "runc"}), "all", ""),
        ("runtime", json!({"Runtime": "nvidia"}), "all", "GPU-aaaa GPU-bbbb"),
        ("void", json!({"Runtime": "nvidia"}), "void", ""),
        ("inert", json!({"Runtime": "runc"}), "0", ""),
        ("cdi-in-variable", json!({"Runtime": "nvidia"}), "nvidia.com/gpu=0", "GPU-aaaa"),
        (
            "cdi-by-type",
            request(json!({"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=gpu1"]})),
            "",
            "GPU-bbbb",
        ),
        ("monitor", request(json!({"Capabilities": [["utility", "gpu"]], "Count": -1})), "", ""),
    ];
    let replies = cases.iter().map(|(name, host, visible, _)| json!({"Name": name, "HostConfig": host, "Config": {"Env": [format!("NVIDIA_VISIBLE_DEVICES={visible}")]}}));
    let machine = Machine::with_containers(replies.collect());
    let undescribed = format!("kubepods/cri-containerd-{}.scope", "f".repeat(64));
    machine.tree.add_cgroup(&undescribed, &[("cgroup.procs", "7\n")]);
    machine.tree.write("proc/7/environ", "NVIDIA_VISIBLE_DEVICES=1\0");

    let scrape =
        Driver::with_cards(&[card("GPU-aaaa", 4, json!({})), card("GPU-bbbb", 0, json!({}))])
            .once(&machine.arguments(&GPU));
    let given = |label: &str| {
        scrape
            .select(&format!("container_gpu_allocated{{{label}}}"))
            .iter()
            .map(|series| series.labels["UUID"].as_str())
            .collect::<Vec<_>>()
            .join(" ")
    };
    for (name, _, _, expected) in &cases {
        assert_eq!(given(&format!("name=\"{name}\"")), *expected, "{name}");
    }
    assert_eq!(given(&format!("id=\"/{undescribed}\"")), "GPU-bbbb");
}

#[test]
fn a_process_is_joined_on_every_layout_and_only_from_the_hosts_pid_namespace() {
    let [a, b, c] = ["a", "b", "c"].map(|digit| digit.repeat(64));
    let cases = [
        (format!("/system.slice/docker-{a}.scope"), format!("0::/system.slice/docker-{a}.scope/init.scope")),
        (format!("/kubepods/burstable/pod1/{b}"), format!("4:memory:/kubepods/burstable/pod1/{b}\n0::/system.slice")),
        (format!("/kubepods.slice/crio-{c}.scope"), format!("0::/../../crio-{c}.scope")),
        ("/slurm/uid_1/job_2".to_owned(), "9:name=systemd:/system.slice/a-long-unit-name.service\n4:memory:/slurm/uid_1/job_2\n0::/".to_owned()),
    ];
    let tree = Tree::empty();
    for (pid, (cgroup, memberships)) in (1..).zip(&cases) {
        let hierarchy = if memberships.contains("memory") { "memory" } else { "unified" };
        tree.add_cgroup(&format!("{hierarchy}{cgroup}"), &[("cgroup.procs", "")]);
        tree.write(&format!("proc/{pid}/cgroup"), memberships);
    }
    let processes: Vec<_> = (1..=4).map(|pid| json!({"pid": pid, "memory": pid})).collect();
    let driver = Driver::with_cards(&[card("GPU-a", 0, json!({"processes": processes}))]);
    let scrape = driver.once(&["--root", tree.root(), "--plugin", "gpu"]);
    for (pid, (cgroup, _)) in (1..).zip(&cases) {
        assert_eq!(
            scrape.value(&format!("container_gpu_memory_used_bytes{{id=\"{cgroup}\"}}")),
            f64::from(pid)
        );
    }

    // A driver before 535.113 lists the host's pids in any namespace.
    tree.write("proc/self/ns/net", "");
    std::os::unix::fs::symlink("pid:[4026532999]", tree.path("proc/self/ns/pid")).unwrap();
    let nested = driver.once(&["--root", tree.root(), "--plugin", "gpu"]);
    assert_eq!(
        (
            nested.get("container_gpu_memory_used_bytes"),
            nested.get("gpu_unattributed_memory_used_bytes")
        ),
        (None, Some(10.0))
    );
}

#[test]
fn under_mig_each_instance_has_its_memory_and_the_card_has_the_rest_once() {
    let instance = |uuid: &str, name: &str, id: u32, used: u64| {
        json!({
            "uuid": uuid, "name": format!("NVIDIA H100 MIG {name}"), "gpu_instance": id, "compute_instance": 0,
            "memory": {"total": 19968 * MIB, "used": used * MIB},
        })
    };
    let driver = Driver::with_cards(&[card(
        "GPU-a",
        0,
        json!({
            "utilization": null, "power": 67030, "gpm": {"instance_3": {"1": 50.0}},
            "mig": [instance("MIG-x", "2g.20gb", 3, 12), null, instance("MIG-y", "1c.3g.40gb", 5, 700), instance("MIG-z", "2c.3g.40gb", 5, 700)],
            "processes": [{"pid": 100, "memory": 688 * MIB, "gpu_instance": 5}],
        }),
    )]);
    let given = |name: &str, visible: &str| json!({"Name": name, "Config": {"Env": [format!("NVIDIA_VISIBLE_DEVICES={visible}")]}});
    let machine =
        Machine::with_containers(vec![given("busy", "MIG-y,MIG-z"), given("idle", "mig0:0,0:0")]);
    let scrape =
        driver.serve(&machine.arguments(&GPU)).scrape_until("it has two GPM samples", |scrape| {
            scrape.get("DCGM_FI_PROF_GR_ENGINE_ACTIVE").is_some()
        });

    assert_eq!(scrape.select("DCGM_FI_DEV_FB_USED").len(), 2);
    scrape.expect(
        r#"UUID="GPU-a",GPU_I_ID="3",GPU_I_PROFILE="2g.20gb""#,
        &[("DCGM_FI_DEV_FB_USED", Some(12.0)), ("DCGM_FI_PROF_GR_ENGINE_ACTIVE", Some(0.5))],
    );
    scrape
        .expect(r#"GPU_I_ID="5",GPU_I_PROFILE="3g.40gb""#, &[("DCGM_FI_DEV_FB_USED", Some(700.0))]);
    scrape.expect(
        "",
        &[
            ("DCGM_FI_DEV_POWER_USAGE", Some(67.03)),
            ("DCGM_FI_DEV_GPU_UTIL", None),
            ("container_gpu_utilization_ratio", None),
        ],
    );
    for (labels, mib) in [(r#"name="busy",GPU_I_ID="5""#, 688), (r#"name="idle",GPU_I_ID="3""#, 0)]
    {
        scrape.expect(
            labels,
            &[
                ("container_gpu_allocated", Some(1.0)),
                ("container_gpu_memory_used_bytes", Some((mib * MIB) as f64)),
            ],
        );
    }
}

#[test]
fn old_and_odd_drivers_give_what_they_can() {
    let cards = [card(
        "GPU-a",
        0,
        json!({
            "memory": {"total": 1000 * MIB, "used": 30 * MIB, "reserved": 10 * MIB}, "energy": 5, "power": "fails",
            "processes": [{"pid": 100, "memory": 20 * MIB}, {"pid": 101, "memory": 10 * MIB}],
        }),
    )];
    let machine =
        Machine::with_containers(vec![json!({"Name": "first"}), json!({"Name": "second"})]);
    let mut driver = Driver::with_cards(&cards);
    driver.set(&json!({"driver": "535.54.03", "cards": cards, "wide_process_struct": true}));
    assert_eq!(
        driver
            .once(&machine.arguments(&GPU))
            .value(r#"container_gpu_memory_used_bytes{name="second"}"#),
        (10 * MIB) as f64
    );

    // A symbol whose name is changed is one that the loader cannot find.
    driver.set_cards(&cards);
    driver.library = LIBRARY.clone();
    for (name, gone) in [
        ("GetMemoryInfo_v2", "GetMemoryInfo_vX"),
        ("Processes_v2", "Processes_vX"),
        ("GetTotalEnergy", "GetTotalXnergy"),
    ] {
        driver.library = machine.tree.write("old.so", patched(&driver.library, name, gone));
    }
    let scrape = driver.once(&machine.arguments(&GPU));
    scrape.expect(
        "",
        &[
            ("gpu_up", Some(1.0)),
            ("DCGM_FI_DEV_FB_USED", Some(40.0)),
            ("DCGM_FI_DEV_FB_RESERVED", None),
            ("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", None),
            ("DCGM_FI_DEV_POWER_USAGE", None),
            ("DCGM_FI_DEV_XID_ERRORS", None),
        ],
    );
    assert_eq!(scrape.value(r#"container_gpu_memory_used_bytes{name="first"}"#), (20 * MIB) as f64);
}
