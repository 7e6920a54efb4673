use gaugelet_sdk::testing::{Given, Harness};

use crate::Gpu;

const DEVICE: &str = "file:/sys/class/drm/card*/device/{uevent,gpu_busy_percent,mem_busy_percent,mem_info_vram_used,mem_info_vram_total,mem_info_gtt_used,pcie_replay_count}";
const FDINFO: &str = "pid:fdinfo:/dev/dri/*";
const NODES: &str = "file:/sys/class/kfd/kfd/topology/nodes/*";
const JOB: &[(&str, &str)] = &[("name", "job")];

/// The plugin has seen the card, and so reads the clients from the next collection on.
fn with_card(driver: &str) -> Harness<Gpu> {
    let mut harness = Harness::new("").unwrap();
    let uevent = format!("DRIVER={driver}\nPCI_SLOT_NAME=0000:0b:00.0");
    harness.machine().file(DEVICE, "card1/uevent", &uevent);
    harness.collect().unwrap();
    harness
}

fn client(id: u32, lines: &str) -> String {
    format!("pos:\t0\ndrm-client-id:\t{id}\ndrm-pdev:\t0000:0b:00.0\n{lines}")
}

#[test]
fn a_client_counts_once_and_its_time_outlasts_it_and_never_falls() {
    let mut harness = with_card("i915");
    for (render, video, ratio, total) in [
        (50, 0, None, None),
        (54, 2, Some(0.4), Some(4.0)),
        (53, 2, Some(0.0), Some(4.0)),
        (55, 12, Some(0.5), Some(9.0)),
    ] {
        let lines = format!(
            "drm-engine-render:\t{render}000000000 ns\ndrm-engine-video:\t{video}000000000 ns\n\
             drm-engine-capacity-video:\t2\ndrm-resident-local0:\t3 MiB\ndrm-resident-system0:\t8 KiB"
        );
        harness.container("job").file(FDINFO, "7/3", &client(1, &lines)).file(
            FDINFO,
            "8/3",
            &client(1, &lines),
        );
        let collected = harness.collect().unwrap();
        assert_eq!(collected.get("container_gpu_utilization_ratio", JOB), ratio);
        assert_eq!(collected.get("container_gpu_busy_seconds_total", JOB), total);
        assert_eq!(
            collected.get("container_gpu_memory_used_bytes", JOB),
            Some(3.0 * 1024.0 * 1024.0)
        );
        assert_eq!(collected.get("container_gpu_processes", JOB), Some(2.0));
    }
    harness.container("job").remove_rows(FDINFO);
    assert_eq!(harness.collect().unwrap().get("container_gpu_busy_seconds_total", JOB), Some(9.0));
}

#[test]
fn cycles_give_a_share_of_all_that_passed() {
    let mut harness = with_card("xe");
    let mut ratio = None;
    for (busy, total) in [(100, 5000), (350, 6000)] {
        let lines = format!("drm-cycles-rcs:\t{busy}\ndrm-total-cycles-rcs:\t{total}");
        harness.container("job").file(FDINFO, "7/3", &client(1, &lines));
        ratio = harness.collect().unwrap().get("container_gpu_utilization_ratio", JOB);
    }
    assert_eq!(ratio, Some(0.25));
}

#[test]
fn a_rocm_process_has_its_memory_once_and_no_utilization() {
    let mut harness = with_card("amdgpu");
    // The second partition of the card on bus 0x0b.
    let properties = "location_id 2817\ndomain 0";
    harness.machine().file(&format!("{NODES}/gpu_id"), "2", "4242").file(
        &format!("{NODES}/properties"),
        "2",
        properties,
    );
    let lines = "drm-memory-vram:\t4 KiB\ndrm-engine-gfx:\t0 ns";
    harness.container("job").file("pid:kfd", "7/vram_4242", "4096").file(
        FDINFO,
        "7/3",
        &client(1, lines),
    );
    harness.container("idle").file("pid:kfd", "9/vram_4242", "0");
    harness.collect().unwrap();
    let collected = harness.collect().unwrap();
    assert_eq!(collected.get("container_gpu_memory_used_bytes", &[]), Some(4096.0));
    assert_eq!(collected.count("container_gpu_utilization_ratio"), 0);
    assert_eq!(collected.count("container_gpu_busy_seconds_total"), 0);
}

#[test]
fn a_workload_with_an_unreadable_process_has_no_figure() {
    let mut harness = with_card("i915");
    let job = harness.container("job");
    job.file(FDINFO, "7/3", &client(1, "drm-resident-local0:\t4096"));
    job.set_in_row(FDINFO, "8", "#text", Given::Failed);
    assert_eq!(harness.collect().unwrap().count("container_gpu_memory_used_bytes"), 0);
}
