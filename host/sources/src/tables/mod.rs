//! The tables that the sources fill.

use gaugelet_model::snapshot::{Access, Catalogue, Fill, TableSpec};

use crate::known_files;

const ACCESS: Access =
    Access::Partly { open: &["rss_bytes", "state", "name"], rest: |grants| grants.commands };

#[rustfmt::skip]
const TABLES: &[TableSpec] = &[
    TableSpec::new("network:interfaces", Access::Everyone, &[
        "rx_bytes", "rx_packets", "rx_errors", "rx_dropped", "rx_fifo", "rx_compressed", "tx_bytes",
        "tx_packets", "tx_errors", "tx_dropped", "tx_fifo", "tx_compressed", "rx_frame",
        "rx_multicast", "tx_collisions", "tx_carrier", "operstate",
    ]),
    TableSpec::new("network:traffic", Access::Everyone, &[
        "rx_bytes", "rx_packets", "tx_bytes", "tx_packets", "loopback_rx_bytes",
        "loopback_rx_packets", "loopback_tx_bytes", "loopback_tx_packets", "counted_seconds",
    ]).filled(Fill::OnCostlyRequest { record_flag: "traffic" }),
    TableSpec::new("network:infiniband", Access::Everyone, &[
        "state", "phys_state", "rate", "link_layer", "port_rcv_data", "port_rcv_packets",
        "port_rcv_constraint_errors", "port_xmit_data", "port_xmit_packets",
        "port_xmit_constraint_errors", "port_rcv_errors", "port_rcv_remote_physical_errors",
        "port_rcv_switch_relay_errors", "port_xmit_discards", "port_xmit_wait",
        "unicast_rcv_packets", "unicast_xmit_packets", "multicast_rcv_packets",
        "multicast_xmit_packets", "link_downed", "link_error_recovery", "symbol_error",
        "local_link_integrity_errors", "excessive_buffer_overrun_errors", "VL15_dropped",
    ]),
    TableSpec::new("process:list", ACCESS, &["rss_bytes", "state", "name", "program", "command"]),
    TableSpec::new("process:tree", Access::Everyone, &[
        "user_usec", "system_usec", "major_faults", "read_bytes", "write_bytes", "anon_bytes",
        "largest_rss_bytes",
    ]),
    TableSpec::new("disk:temp", Access::Everyone, &[
        "block_size", "blocks", "free_blocks", "available_blocks", "path",
    ]),
    TableSpec::new("disk:usage", Access::Everyone, &[
        "used_bytes", "size_bytes", "available_bytes", "inodes", "free_inodes", "age_seconds",
    ]),
    TableSpec::new("docker:engines", Access::Everyone, &[
        "up", "timed_out", "version", "api_version", "error",
    ]),
    TableSpec::new("docker:logs", Access::Granted(|grants| grants.logs), &["tail", "age_seconds"]).filled(Fill::OnRequest),
    TableSpec::new("gaugelet:sources", Access::Everyone, &["up", "duration_seconds", "errors"]),
    TableSpec::new("machine:info", Access::Everyone, &[
        "kernel", "os", "hostname", "machine_id", "system_uuid", "boot_id", "gaugelet_version",
        "boot_time", "clock_ticks", "page_size", "dying_cgroups",
    ]),
    TableSpec::new("machine:cpus", Access::Everyone, &[
        "core_id", "die_id", "physical_package_id", "book_id", "drawer_id", "thread_siblings_list",
    ]),
    TableSpec::new("machine:disks", Access::Everyone, &[
        "name", "whole", "covered_by", "reads", "reads_merged", "writes", "writes_merged",
        "sectors_read", "sectors_written", "read_ms", "write_ms", "io_ms", "weighted_io_ms",
        "in_flight",
    ]),
    TableSpec::new("machine:vmstat", Access::Everyone, &[
        "oom_kill", "pgfault", "pgmajfault", "pgpgin", "pgpgout", "pswpin", "pswpout",
    ]),
    TableSpec::new("machine:dimms", Access::Everyone, &["type", "size_mib"]),
    TableSpec::new("machine:meminfo", Access::Everyone, &[
        "MemTotal", "MemFree", "MemAvailable", "Buffers", "Cached", "SwapCached", "SwapTotal",
        "SwapFree", "Active", "Active(anon)", "Active(file)", "Inactive", "Inactive(anon)",
        "Inactive(file)", "Unevictable", "Mlocked", "Zswap", "Zswapped", "Dirty", "Writeback",
        "WritebackTmp", "AnonPages", "Mapped", "Shmem", "KReclaimable", "SReclaimable", "Slab",
        "SUnreclaim", "KernelStack", "PageTables", "SecPageTables", "NFS_Unstable", "Bounce",
        "CommitLimit", "Committed_AS", "VmallocTotal", "VmallocUsed", "VmallocChunk", "Percpu",
        "HardwareCorrupted", "AnonHugePages", "ShmemHugePages", "FileHugePages", "ShmemPmdMapped",
        "FilePmdMapped", "HugePages_Total", "HugePages_Free", "HugePages_Rsvd", "HugePages_Surp",
        "Hugepagesize", "Hugetlb", "DirectMap4k", "DirectMap2M", "DirectMap1G",
    ]),
    TableSpec::new("gpu:driver", Access::Everyone, &[
        "up", "has_hosts_pids", "version", "reason", "error",
    ]),
    TableSpec::new("gpu:devices", Access::Everyone, &[
        "up", "index", "minor", "processes", "has_unknown_use", "last_xid", "name", "pci_bus_id",
        "reason", "error", "refused", "vgpu_licensed", "temperature_celsius",
        "memory_temperature_celsius", "power_milliwatts", "power_limit_milliwatts",
        "energy_millijoules", "graphics_clock_mhz", "sm_clock_mhz", "memory_clock_mhz",
        "video_clock_mhz", "performance_state", "throttle_reasons", "power_violation_ns",
        "thermal_violation_ns", "sync_boost_violation_ns", "board_limit_violation_ns",
        "low_utilization_violation_ns", "reliability_violation_ns", "app_clock_violation_ns",
        "ecc_corrected_volatile", "ecc_corrected_aggregate", "ecc_uncorrected_volatile",
        "ecc_uncorrected_aggregate", "retired_pages_corrected", "retired_pages_uncorrected",
        "retired_pages_pending", "remapped_rows_corrected", "remapped_rows_uncorrected",
        "remapped_rows_pending", "remapped_rows_failure", "pcie_replays", "pcie_generation",
        "pcie_width", "pcie_tx_kb_per_second", "pcie_rx_kb_per_second", "nvlink_tx_kib",
        "nvlink_rx_kib", "nvlink_crc_flit_errors", "nvlink_crc_data_errors", "nvlink_replay_errors",
        "nvlink_recovery_errors", "memory_total_bytes", "memory_used_bytes", "memory_free_bytes",
        "memory_reserved_bytes", "gpm_graphics_percent", "gpm_sm_percent",
        "gpm_sm_occupancy_percent", "gpm_tensor_percent", "gpm_fp16_percent", "gpm_fp32_percent",
        "gpm_fp64_percent", "gpm_dram_percent", "gpm_pcie_tx_mib_per_second",
        "gpm_pcie_rx_mib_per_second", "gpm_nvlink_tx_mib_per_second",
        "gpm_nvlink_rx_mib_per_second", "utilization_percent", "memory_utilization_percent",
        "encoder_percent", "decoder_percent",
    ]),
    TableSpec::new("gpu:instances", Access::Everyone, &[
        "memory_total_bytes", "memory_used_bytes", "memory_free_bytes", "memory_reserved_bytes",
        "gpm_graphics_percent", "gpm_sm_percent", "gpm_sm_occupancy_percent", "gpm_tensor_percent",
        "gpm_fp16_percent", "gpm_fp32_percent", "gpm_fp64_percent", "gpm_dram_percent",
        "gpm_pcie_tx_mib_per_second", "gpm_pcie_rx_mib_per_second", "gpm_nvlink_tx_mib_per_second",
        "gpm_nvlink_rx_mib_per_second", "index", "gpu_instance", "compute_instance",
        "placement_start", "gpu", "name",
    ]),
    TableSpec::new("gpu:processes", Access::Everyone, &[
        "utilization_percent", "memory_utilization_percent", "encoder_percent", "decoder_percent",
        "pid", "gpu_instance", "memory_bytes", "has_ended", "gpu",
    ]),
    TableSpec::new("gpu:xids", Access::Everyone, &["code", "count", "last_unix_seconds", "gpu"]),
    TableSpec::new("gpu:allocations", Access::Everyone, &[
        "gpu_instance", "gpu", "device", "by", "job",
    ]),
    TableSpec::new("gpu:usage", Access::Everyone, &[
        "gpu_instance", "gpu", "busy_seconds", "held_seconds", "energy_millijoules",
        "ended_energy_millijoules",
    ]),
];

pub fn catalogue() -> Catalogue {
    Catalogue::new(known_files::TABLES.iter().chain(TABLES))
}
