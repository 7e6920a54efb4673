//! The plugin on a made-up machine, through the SDK's harness.

use gaugelet_sdk::Result;
use gaugelet_sdk::testing::{Collected, Given, Harness, MadeUp};

use crate::Gpu;

const MIB: f64 = 1_048_576.0;
const UUID: &str = "GPU-a";
const CARD: &[(&str, &str)] = &[("UUID", UUID)];

fn with_card(settings: &str) -> Result<Harness<Gpu>> {
    let mut harness = Harness::new(settings)?;
    set_card(&mut harness, "up", 1);
    set_card(&mut harness, "index", 0);
    Ok(harness)
}

fn set_card(harness: &mut Harness<Gpu>, key: &str, value: impl Into<Given>) {
    harness.machine().set_in_row("gpu:devices", UUID, key, value);
}

fn add_process(owner: &mut MadeUp, pid: u32, bytes: impl Into<Given>, percent: u32) {
    let row = format!("{UUID}/{pid}");
    owner
        .set_in_row("gpu:processes", &row, "gpu", UUID)
        .set_in_row("gpu:processes", &row, "memory_bytes", bytes)
        .set_in_row("gpu:processes", &row, "utilization_percent", percent);
}

/// A container's memory, utilisation and processes on the card.
fn use_of(collected: &Collected, name: &str) -> [Option<f64>; 3] {
    ["memory_used_bytes", "utilization_ratio", "processes"].map(|ending| {
        collected.get(&format!("container_gpu_{ending}"), &[("name", name), ("UUID", UUID)])
    })
}

#[test]
fn a_cards_figures_have_dcgm_exporters_units_and_labels() -> Result<()> {
    let mut harness = with_card("")?;
    harness.machine().set("machine:info", "hostname", "node1");
    set_card(&mut harness, "minor", 3);
    set_card(&mut harness, "utilization_percent", 87);
    set_card(&mut harness, "power_milliwatts", 250_500);
    set_card(&mut harness, "energy_millijoules", 9000);
    set_card(&mut harness, "memory_used_bytes", 300.75 * MIB);
    set_card(&mut harness, "memory_temperature_celsius", Given::Failed);
    let collected = harness.collect()?;
    // `device` has the index, and not the minor number.
    let labels = [("gpu", "0"), ("UUID", UUID), ("device", "nvidia0"), ("Hostname", "node1")];
    for (family, expected) in [
        ("DCGM_FI_DEV_GPU_UTIL", Some(87.0)),
        ("DCGM_FI_DEV_POWER_USAGE", Some(250.5)),
        ("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", Some(9000.0)),
        ("DCGM_FI_DEV_FB_USED", Some(300.0)),
        ("DCGM_FI_DEV_MEMORY_TEMP", None),
        ("DCGM_FI_DEV_XID_ERRORS", None),
    ] {
        assert_eq!(collected.get(family, &labels), expected, "{family}");
    }
    Ok(())
}

#[test]
fn under_mig_memory_is_each_instances_and_not_the_cards() -> Result<()> {
    let mut harness = with_card("")?;
    set_card(&mut harness, "memory_used_bytes", 500.0 * MIB);
    for (row, id, mib) in [("MIG-a", 1, 200.0), ("MIG-b", 2, 300.0)] {
        harness
            .machine()
            .set_in_row("gpu:instances", row, "gpu", UUID)
            .set_in_row("gpu:instances", row, "gpu_instance", id)
            .set_in_row("gpu:instances", row, "name", "NVIDIA A100 MIG 3g.40gb")
            .set_in_row("gpu:instances", row, "memory_used_bytes", mib * MIB);
    }
    let collected = harness.collect()?;
    let used = ["1", "2"].map(|id| {
        collected.get("DCGM_FI_DEV_FB_USED", &[("GPU_I_ID", id), ("GPU_I_PROFILE", "3g.40gb")])
    });
    assert_eq!(used, [Some(200.0), Some(300.0)]);
    assert_eq!(collected.count("DCGM_FI_DEV_FB_USED"), 2);
    Ok(())
}

#[test]
fn a_containers_use_is_the_sum_of_its_processes_or_unknown() -> Result<()> {
    let mut harness = with_card("")?;
    add_process(harness.container("train"), 10, 1000, 20);
    add_process(harness.container("train"), 11, 2000, 30);
    add_process(harness.container("serve"), 12, 4000, 25);
    add_process(harness.container("serve"), 13, Given::Absent, 0);
    let collected = harness.collect()?;
    assert_eq!(use_of(&collected, "train"), [Some(3000.0), Some(0.5), Some(2.0)]);
    assert_eq!(use_of(&collected, "serve"), [None, Some(0.25), Some(2.0)]);
    Ok(())
}

#[test]
fn a_holder_is_idle_only_while_every_process_is_accounted_for() -> Result<()> {
    let mut harness = with_card("")?;
    harness.container("notebook").give_gpu(UUID);
    set_card(&mut harness, "utilization_percent", 40);
    set_card(&mut harness, "processes", 1);
    add_process(harness.machine(), 10, 1000, 40);
    let collected = harness.collect()?;
    assert_eq!(collected.get("container_gpu_allocated", CARD), Some(1.0));
    assert_eq!(collected.get("gpu_unattributed_memory_used_bytes", CARD), Some(1000.0));
    assert_eq!(use_of(&collected, "notebook"), [None; 3]);

    harness.machine().remove_rows("gpu:processes");
    set_card(&mut harness, "utilization_percent", 0);
    set_card(&mut harness, "processes", 0);
    assert_eq!(use_of(&harness.collect()?, "notebook"), [Some(0.0); 3]);

    set_card(&mut harness, "processes", Given::Absent);
    assert_eq!(use_of(&harness.collect()?, "notebook"), [None; 3]);
    Ok(())
}

#[test]
fn the_nvlink_rate_skips_a_reset_of_its_counters() -> Result<()> {
    let mut harness = with_card("")?;
    for (sent_kib, received_kib, expected) in [
        (100_000, 100_000, None),
        (120_000, 110_000, Some(3.0)),
        (0, 0, None),
        (5000, 5000, Some(1.0)),
    ] {
        set_card(&mut harness, "nvlink_tx_kib", sent_kib);
        set_card(&mut harness, "nvlink_rx_kib", received_kib);
        assert_eq!(harness.collect()?.get("DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL", CARD), expected);
    }
    Ok(())
}

#[test]
fn an_ended_pod_takes_its_series_and_its_name_off_the_card() -> Result<()> {
    let mut harness = with_card("")?;
    set_card(&mut harness, "utilization_percent", 50);
    harness
        .container("train")
        .attribute("pod.name", "trainer")
        .give_gpu(UUID)
        .set_in_row("gpu:allocations", UUID, "by", "kubelet")
        .set_in_row("gpu:usage", UUID, "gpu", UUID)
        .set_in_row("gpu:usage", UUID, "energy_millijoules", 4500);
    let of_pod = |collected: &Collected| {
        ["DCGM_FI_DEV_GPU_UTIL", "container_gpu_allocated", "container_gpu_energy_joules_total"]
            .map(|family| collected.get(family, &[("pod", "trainer")]))
    };
    assert_eq!(of_pod(&harness.collect()?), [Some(50.0), Some(1.0), Some(4.5)]);

    harness.container("train").end();
    let collected = harness.collect()?;
    assert_eq!(of_pod(&collected), [None; 3]);
    assert_eq!(collected.get("DCGM_FI_DEV_GPU_UTIL", CARD), Some(50.0));
    Ok(())
}

#[test]
fn further_fields_come_by_group_or_by_name() -> Result<()> {
    for (fields, expected) in [
        ("[]", [None, None]),
        ("['ecc']", [Some(5.0), Some(1.0)]),
        ("['DCGM_FI_DEV_ECC_DBE_VOL_TOTAL']", [None, Some(1.0)]),
    ] {
        let mut harness = with_card(&format!("fields = {fields}"))?;
        set_card(&mut harness, "ecc_corrected_volatile", 5);
        set_card(&mut harness, "ecc_uncorrected_volatile", 1);
        let collected = harness.collect()?;
        let found = ["DCGM_FI_DEV_ECC_SBE_VOL_TOTAL", "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL"]
            .map(|family| collected.get(family, CARD));
        assert_eq!(found, expected, "{fields}");
    }
    Ok(())
}

#[test]
fn a_bad_setting_is_refused_by_name() {
    for (key, value) in [("fields", "['DCGM_FI_DEV_COLOUR']"), ("hostname_label", "'host'")] {
        let error = Harness::<Gpu>::new(&format!("{key} = {value}")).err().expect(key);
        assert!(error.to_string().contains(key), "{error}");
    }
}
