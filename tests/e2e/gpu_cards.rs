//! Real cards and real drivers' habits. The cards' figures are those that `nvidia-smi` showed on an H100, an
//! H200 and an L40S, in the captures of <https://github.com/utkuozdemir/nvidia_gpu_exporter>.

use serde_json::{Value, json};

use crate::support::guests::patched;
use crate::support::machine::Machine;
use crate::support::nvml::{Driver, MIB, card, holder};
use crate::support::scrape::Scrape;

const GPU: [&str; 2] = ["--plugin", "gpu"];
const PAI: [&str; 4] = ["--plugin", "pai", "--set", "pai.dialect=current"];
const MIG_PIDS: [u32; 3] = [200, 201, 202];

fn memory(total: u64, reserved: u64, used: u64) -> Value {
    json!({"total": total * MIB, "reserved": reserved * MIB, "used": used * MIB})
}

fn bytes(mib: u64) -> Option<f64> {
    Some((mib * MIB) as f64)
}

/// Three containers that all hold the first card, with the pids 100, 101 and 102.
fn three_holders() -> Machine {
    Machine::with_containers(["first", "second", "third"].map(|name| holder(name, &["0"])).into())
}

fn expect_use(scrape: &Scrape, name: &str, memory: Option<f64>, ratio: Option<f64>) {
    scrape.expect(
        &format!("name=\"{name}\""),
        &[("container_gpu_memory_used_bytes", memory), ("container_gpu_utilization_ratio", ratio)],
    );
}

#[test]
fn an_h100_idle_and_with_one_busy_process_among_three() {
    let h100 = |state: Value| {
        let mut h100 = card("GPU-a", 0, state);
        h100["name"] = "NVIDIA H100 80GB HBM3".into();
        h100["power_limit"] = 700_000.into();
        h100["pcie_generation"] = 5.into();
        h100["pcie_width"] = 16.into();
        h100["licensed"] = false.into();
        h100
    };
    let machine = three_holders();
    let arguments = machine.arguments(&["--plugin", "gpu", "--set", "gpu.fields=state"]);
    let driver =
        Driver::with_cards(&[h100(json!({"memory": memory(81559, 479, 0), "power": 69850}))]);
    expect_use(&driver.once(&arguments), "first", Some(0.0), Some(0.0));

    driver.set_cards(&[h100(json!({
        "memory": memory(81559, 479, 19818), "utilization": [100, 11], "power": 629450, "fields": {"82": 55},
        "processes": [
            {"pid": 100, "memory": 2566 * MIB},
            {"pid": 101, "memory": 1542 * MIB},
            {"pid": 102, "memory": 15690 * MIB, "percent": 99},
        ],
    }))]);
    let scrape = driver.once(&arguments);
    expect_use(&scrape, "first", bytes(2566), Some(0.0));
    expect_use(&scrape, "third", bytes(15690), Some(0.99));
    scrape.expect(
        "",
        &[
            ("DCGM_FI_DEV_FB_TOTAL", Some(81559.0)),
            ("DCGM_FI_DEV_FB_USED", Some(19818.0)),
            ("DCGM_FI_DEV_POWER_USAGE", Some(629.45)),
            ("DCGM_FI_DEV_MEMORY_TEMP", Some(55.0)),
            ("DCGM_FI_DEV_ENFORCED_POWER_LIMIT", Some(700.0)),
            ("DCGM_FI_DEV_PCIE_LINK_GEN", Some(5.0)),
            ("DCGM_FI_DEV_PCIE_LINK_WIDTH", Some(16.0)),
            ("DCGM_FI_DEV_VGPU_LICENSE_STATUS", Some(0.0)),
        ],
    );
}

#[test]
fn an_l40s_that_is_busy_with_no_process_and_then_encodes() {
    let machine = three_holders();
    let driver = Driver::with_cards(&[card(
        "GPU-a",
        0,
        json!({"name": "NVIDIA L40S", "memory": memory(46068, 609, 0), "utilization": [100, 9]}),
    )]);
    expect_use(&driver.once(&machine.arguments(&GPU)), "first", Some(0.0), None);

    driver.set_cards(&[card(
        "GPU-a",
        0,
        json!({
            "name": "NVIDIA L40S", "memory": memory(46068, 609, 1235), "utilization": [9, 2], "encoder": 59,
            "processes": [{"pid": 100, "memory": 538 * MIB, "percent": 2}, {"pid": 101, "memory": 681 * MIB, "percent": 6}],
        }),
    )]);
    let scrape = driver.once(&machine.arguments(&GPU));
    expect_use(&scrape, "second", bytes(681), Some(0.06));
    expect_use(&scrape, "third", Some(0.0), Some(0.0));
    scrape.expect("", &[("DCGM_FI_DEV_ENC_UTIL", Some(59.0)), ("DCGM_FI_DEV_MEMORY_TEMP", None)]);
}

/// A MIG device with the UUID `MIG-GPU_INSTANCE-COMPUTE_INSTANCE`.
fn mig(profile: &str, ids: [u32; 2], start: u32, total: u64, used: u64) -> Value {
    json!({
        "uuid": format!("MIG-{}-{}", ids[0], ids[1]), "name": format!("NVIDIA GPU MIG {profile}"),
        "gpu_instance": ids[0], "compute_instance": ids[1], "start": start, "memory": memory(total, 0, used),
    })
}

fn processes_on_instance_2(mib: [u64; 3]) -> Value {
    let each = MIG_PIDS.into_iter().zip(mib);
    each.map(|(pid, mib)| json!({"pid": pid, "memory": mib * MIB, "gpu_instance": 2})).collect()
}

pub fn h100_mig(is_busy: bool) -> Value {
    let mut h100 = json!({
        "utilization": null, "memory": memory(81559, 479, if is_busy { 11125 } else { 59 }),
        "mig": [
            mig("3g.40gb", [2, 0], 4, 40448, if is_busy { 11091 } else { 26 }),
            mig("2g.20gb", [3, 0], 0, 20096, 17),
            mig("1g.10gb", [9, 0], 2, 9984, 9),
            mig("1g.10gb", [10, 0], 3, 9984, 9),
        ],
    });
    if is_busy {
        h100["processes"] = processes_on_instance_2([2296, 1272, 7484]);
    }
    card("GPU-a", 0, h100)
}

pub fn h200_mig(is_busy: bool) -> Value {
    let shared = if is_busy { 16925 } else { 22 };
    let mut h200 = json!({
        "utilization": null, "memory": memory(143771, 614, if is_busy { 16959 } else { 55 }),
        "mig": [
            mig("1c.3g.71gb", [2, 0], 4, 71424, shared),
            mig("2c.3g.71gb", [2, 1], 4, 71424, shared),
            mig("2g.35gb", [3, 0], 0, 33280, 17),
            mig("1g.18gb", [9, 0], 2, 16384, 9),
            mig("1g.18gb", [10, 0], 3, 16384, 9),
        ],
    });
    if is_busy {
        h200["processes"] = processes_on_instance_2([2194, 1170, 13526]);
    }
    card("GPU-a", 0, h200)
}

#[test]
fn mig_cards_give_their_processes_with_or_without_the_monitor_capability() {
    let machine =
        Machine::with_containers(vec![holder("busy", &["MIG-2-0"]), holder("idle", &["MIG-3-0"])]);
    for pid in MIG_PIDS {
        machine
            .tree
            .write(&format!("proc/{pid}/cgroup"), format!("0::/docker/{}\n", "0".repeat(64)));
    }
    let driver = Driver::with_cards(&[]);
    for (card, mib, may_monitor) in [(h100_mig(true), 11052, true), (h200_mig(true), 16890, false)]
    {
        driver.set(&json!({"driver": "590.48.01", "cards": [card], "mig_monitor": may_monitor}));
        let output = driver.command(&["once"], "200ms", &machine.arguments(&GPU)).output().unwrap();
        let scrape = Scrape::parse(&String::from_utf8(output.stdout).unwrap());
        expect_use(&scrape, "busy", bytes(mib), None);
        expect_use(&scrape, "idle", Some(0.0), None);
        assert_eq!(scrape.select("DCGM_FI_DEV_FB_USED").len(), 4);
        assert_eq!(scrape.get(r#"container_gpu_busy_seconds_total{name="busy"}"#), None);
        let log = String::from_utf8(output.stderr).unwrap();
        assert_eq!(log.contains("NVIDIA_MIG_MONITOR_DEVICES"), !may_monitor, "{log}");
    }
}

#[test]
fn an_idle_mig_card_has_not_leaked() {
    let machine = Machine::with_containers(vec![]);
    let leaking = card("GPU-b", 1, json!({"memory": memory(81559, 479, 59)}));
    for idle in [h100_mig(false), h200_mig(false)] {
        let scrape = Driver::with_cards(&[idle, leaking.clone()]).once(&machine.arguments(&PAI));
        assert_eq!(scrape.select("nvidiasmi_memory_leak_count").len(), 1);
        assert_eq!(scrape.value(r#"nvidiasmi_memory_leak_count{minor_number="1"}"#), 1.0);
    }
}

#[test]
fn dcgm_exporters_other_names_are_served_whatever_the_driver_has_dropped_or_mistags() {
    let cards = [
        card(
            "GPU-hopper",
            0,
            json!({
                "throttle": 4, "gpm": {"13": 25.0, "12": "not a number"}, "xids": [],
                "fields": {
                    "82": {"type": 0, "value": 48}, "142": {"type": 5, "value": 7}, "143": {"type": 6, "value": 8},
                    "74": 5000, "38": 0, "52": 0,
                },
                "link_errors": [[1, 0, 10, 0], null, [2, 0, 20, 0]],
            }),
        ),
        card("GPU-blackwell", 1, json!({"fields": {"82": 255, "215": [1, 2, 3], "38": 0}})),
    ];
    let fields = "gpu.fields=nvlink,violations,DCGM_FI_DEV_XID_ERRORS,DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL,\
        DCGM_FI_DEV_CLOCKS_EVENT_REASONS,DCGM_FI_PROF_PIPE_FP16_ACTIVE,DCGM_FI_PROF_PIPE_FP32_ACTIVE";
    let machine = Machine::with_containers(vec![]);
    let driver = Driver::with_cards(&[]);
    driver.set(&json!({"driver": "545.23.08", "cards": cards, "drops_deprecated": true}));
    let scrape = driver.once(&machine.arguments(&["--plugin", "gpu", "--set", fields]));
    scrape.expect(
        r#"UUID="GPU-hopper""#,
        &[
            ("DCGM_FI_DEV_MEMORY_TEMP", Some(48.0)),
            ("DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS", Some(7.0)),
            ("DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS", Some(8.0)),
            ("DCGM_FI_DEV_GPU_TEMP", Some(30.0)),
            ("DCGM_FI_DEV_CLOCKS_EVENT_REASONS", Some(4.0)),
            ("DCGM_FI_DEV_POWER_VIOLATION", Some(5000.0)),
            ("DCGM_FI_DEV_XID_ERRORS", Some(0.0)),
            ("DCGM_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL", Some(3.0)),
            ("DCGM_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL", Some(30.0)),
            ("DCGM_FI_PROF_PIPE_FP16_ACTIVE", Some(0.25)),
            ("DCGM_FI_PROF_PIPE_FP32_ACTIVE", None),
        ],
    );
    scrape.expect(
        r#"UUID="GPU-blackwell""#,
        &[
            ("DCGM_FI_DEV_MEMORY_TEMP", None),
            ("DCGM_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL", Some(6.0)),
            ("DCGM_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL", None),
        ],
    );
}

#[test]
fn the_wide_process_entries_of_early_r535_overrun_no_buffer() {
    let processes: Vec<_> = (1000..1300).map(|pid| json!({"pid": pid, "memory": MIB})).collect();
    let cards = [card("GPU-a", 0, json!({"processes": processes}))];
    let machine = Machine::with_containers(vec![]);
    let mut driver = Driver::with_cards(&[]);
    driver.set(&json!({"driver": "535.54.03", "cards": cards, "wide_process_struct": true}));
    assert_eq!(driver.once(&machine.arguments(&GPU)).value("gpu_unattributed_processes"), 300.0);

    // With no other call to make, the list is unknown and the card stays up.
    let only_v3 = patched(&driver.library, "Processes_v2", "Processes_vX");
    driver.library = machine.tree.write("only-v3.so", only_v3);
    driver
        .once(&machine.arguments(&GPU))
        .expect("", &[("gpu_up", Some(1.0)), ("gpu_unattributed_processes", None)]);
}
