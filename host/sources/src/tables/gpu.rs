//! NVIDIA GPUs. `crate::gpu` samples them in the background, and this hands over its latest sample.

use std::collections::BTreeSet;

use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Access, Demand, Table, TableName, TableSpec};

use crate::gpu::{ATTRIBUTES, GpuTables, Gpus};
use crate::runtimes::Kubelet;
use crate::source::{Collection, Setup, Source, SourceSpec};

pub const SOURCE: SourceSpec = SourceSpec { name: "nvml", tables: TABLES, open };

#[rustfmt::skip]
const TABLES: &[TableSpec] = &[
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
    TableSpec::new("gpu:xids", Access::Everyone, &["code", "count", "last_unix_seconds", "gpu"]),
    TableSpec::new("gpu:processes", Access::Everyone, &[
        "utilization_percent", "memory_utilization_percent", "encoder_percent", "decoder_percent",
        "pid", "gpu_instance", "memory_bytes", "has_ended", "gpu",
    ]),
    TableSpec::new("gpu:allocations", Access::Everyone, &[
        "gpu_instance", "gpu", "device", "by", "job",
    ]),
    TableSpec::new("gpu:usage", Access::Everyone, &[
        "gpu_instance", "gpu", "busy_seconds", "held_seconds", "energy_millijoules",
        "ended_energy_millijoules",
    ]),
];

struct Nvml {
    gpus: Gpus,
    kubelet: Option<Kubelet>,
    tables: GpuTables,
    /// Whether `tables` has this collection's sample. All its tables must come from one sample.
    has_sample: bool,
}

fn open(setup: &Setup, _: Health) -> Box<dyn Source> {
    let gpus = setup.gpus.clone();
    setup.monitor.add_clients(move || gpus.report().into_iter().collect());
    Box::new(Nvml {
        gpus: setup.gpus.clone(),
        kubelet: setup.runtimes.kubelet.clone(),
        tables: GpuTables::default(),
        has_sample: false,
    })
}

impl Source for Nvml {
    fn read(
        &mut self,
        name: &TableName,
        columns: &BTreeSet<String>,
        collection: &Collection,
    ) -> Table {
        if !self.has_sample {
            self.gpus.take_sample(&mut self.tables, &collection.inventory, self.kubelet.as_ref());
            self.has_sample = true;
        }
        self.tables.table(name, columns)
    }

    fn is_timed(&self) -> bool {
        false
    }

    fn prepare(&mut self, demand: &mut Demand) {
        self.gpus.want(demand);
        if self.gpus.has_cards() {
            demand.attributes.extend(ATTRIBUTES.map(str::to_owned));
        }
    }

    fn begin(&mut self, _: &Collection) {
        self.has_sample = false;
    }
}
