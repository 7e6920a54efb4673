//! The DCGM fields that NVML can serve, in DCGM's units.

use gaugelet_sdk::families::{Definition, counter, gauge};
use gaugelet_sdk::gpu::card;
use gaugelet_sdk::{Quantity, Result};

const MIB: f64 = 1_048_576.0;

/// Default fields that are more than one reading, and so are not in [`GROUPS`].
pub const XID_ERRORS: &str = "DCGM_FI_DEV_XID_ERRORS";
pub const NVLINK_BANDWIDTH: &str = "DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL";

/// Of a card or of a MIG instance, whichever the row is.
macro_rules! either {
    ($key:literal) => {
        Quantity::first_of(&[card($key), Quantity::raw("gpu:instances", $key)])
    };
}

macro_rules! whole_mib {
    ($key:literal) => {
        Quantity::computed(&[either!($key).per(MIB)], |mib| mib[0].map(f64::floor))
    };
}

/// Whether a field is a whole card's even under MIG, or is divided among the instances.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Card,
    Instance,
}

/// Fields that are switched on together. `None` is for dcgm-exporter's defaults.
type Group = (Option<&'static str>, Scope, &'static [Definition]);

const GROUPS: &[Group] = &[
    (
        None,
        Scope::Card,
        &[
            gauge("DCGM_FI_DEV_SM_CLOCK", "SM clock in MHz.", card("sm_clock_mhz")),
            gauge("DCGM_FI_DEV_MEM_CLOCK", "Memory clock in MHz.", card("memory_clock_mhz")),
            gauge(
                "DCGM_FI_DEV_GPU_TEMP",
                "Core temperature in Celsius.",
                card("temperature_celsius"),
            ),
            gauge(
                "DCGM_FI_DEV_MEMORY_TEMP",
                "Memory temperature in Celsius.",
                card("memory_temperature_celsius"),
            ),
            gauge("DCGM_FI_DEV_POWER_USAGE", "Power in watts.", card("power_milliwatts").per(1e3)),
            counter(
                "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION",
                "Millijoules since the driver loaded.",
                card("energy_millijoules"),
            ),
            counter("DCGM_FI_DEV_PCIE_REPLAY_COUNTER", "PCIe retries.", card("pcie_replays")),
            gauge(
                "DCGM_FI_DEV_GPU_UTIL",
                "Percent of the time that a kernel ran.",
                card("utilization_percent"),
            ),
            gauge(
                "DCGM_FI_DEV_MEM_COPY_UTIL",
                "Percent of the time that memory was busy.",
                card("memory_utilization_percent"),
            ),
            gauge("DCGM_FI_DEV_ENC_UTIL", "Encoder use in percent.", card("encoder_percent")),
            gauge("DCGM_FI_DEV_DEC_UTIL", "Decoder use in percent.", card("decoder_percent")),
            counter(
                "DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS",
                "Rows remapped for correctable errors.",
                card("remapped_rows_corrected"),
            ),
            counter(
                "DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS",
                "Rows remapped for uncorrectable errors.",
                card("remapped_rows_uncorrected"),
            ),
            gauge(
                "DCGM_FI_DEV_ROW_REMAP_FAILURE",
                "1 if remapping a row has failed.",
                card("remapped_rows_failure"),
            ),
            gauge(
                "DCGM_FI_DEV_VGPU_LICENSE_STATUS",
                "1 if a vGPU licence is held.",
                card("vgpu_licensed"),
            ),
        ],
    ),
    (
        None,
        Scope::Instance,
        &[
            gauge("DCGM_FI_DEV_FB_FREE", "Free memory in MiB.", whole_mib!("memory_free_bytes")),
            gauge("DCGM_FI_DEV_FB_USED", "Used memory in MiB.", whole_mib!("memory_used_bytes")),
            gauge(
                "DCGM_FI_DEV_FB_RESERVED",
                "Memory that the driver keeps, in MiB.",
                whole_mib!("memory_reserved_bytes"),
            ),
            gauge(
                "DCGM_FI_PROF_GR_ENGINE_ACTIVE",
                "Share of the time that the engine was active.",
                either!("gpm_graphics_percent").per(100.0),
            ),
            gauge(
                "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE",
                "Share of cycles that a tensor core was active.",
                either!("gpm_tensor_percent").per(100.0),
            ),
            gauge(
                "DCGM_FI_PROF_DRAM_ACTIVE",
                "Share of the memory bandwidth in use.",
                either!("gpm_dram_percent").per(100.0),
            ),
            gauge(
                "DCGM_FI_PROF_PCIE_TX_BYTES",
                "PCIe bytes sent a second.",
                either!("gpm_pcie_tx_mib_per_second").per(1.0 / MIB),
            ),
            gauge(
                "DCGM_FI_PROF_PCIE_RX_BYTES",
                "PCIe bytes received a second.",
                either!("gpm_pcie_rx_mib_per_second").per(1.0 / MIB),
            ),
        ],
    ),
    (
        Some("ecc"),
        Scope::Card,
        &[
            counter(
                "DCGM_FI_DEV_ECC_SBE_VOL_TOTAL",
                "Corrected errors since the driver loaded.",
                card("ecc_corrected_volatile"),
            ),
            counter(
                "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL",
                "Uncorrected errors since the driver loaded.",
                card("ecc_uncorrected_volatile"),
            ),
            counter(
                "DCGM_FI_DEV_ECC_SBE_AGG_TOTAL",
                "Corrected errors in the card's life.",
                card("ecc_corrected_aggregate"),
            ),
            counter(
                "DCGM_FI_DEV_ECC_DBE_AGG_TOTAL",
                "Uncorrected errors in the card's life.",
                card("ecc_uncorrected_aggregate"),
            ),
        ],
    ),
    (
        Some("violations"),
        Scope::Card,
        &[
            counter(
                "DCGM_FI_DEV_POWER_VIOLATION",
                "Nanoseconds slowed for power.",
                card("power_violation_ns"),
            ),
            counter(
                "DCGM_FI_DEV_THERMAL_VIOLATION",
                "Nanoseconds slowed for heat.",
                card("thermal_violation_ns"),
            ),
            counter(
                "DCGM_FI_DEV_SYNC_BOOST_VIOLATION",
                "Nanoseconds slowed for sync boost.",
                card("sync_boost_violation_ns"),
            ),
            counter(
                "DCGM_FI_DEV_BOARD_LIMIT_VIOLATION",
                "Nanoseconds slowed for the board's limit.",
                card("board_limit_violation_ns"),
            ),
            counter(
                "DCGM_FI_DEV_LOW_UTIL_VIOLATION",
                "Nanoseconds slowed for low use.",
                card("low_utilization_violation_ns"),
            ),
            counter(
                "DCGM_FI_DEV_RELIABILITY_VIOLATION",
                "Nanoseconds slowed for reliability.",
                card("reliability_violation_ns"),
            ),
        ],
    ),
    (
        Some("retired_pages"),
        Scope::Card,
        &[
            counter(
                "DCGM_FI_DEV_RETIRED_SBE",
                "Pages retired for corrected errors.",
                card("retired_pages_corrected"),
            ),
            counter(
                "DCGM_FI_DEV_RETIRED_DBE",
                "Pages retired for uncorrected errors.",
                card("retired_pages_uncorrected"),
            ),
            counter(
                "DCGM_FI_DEV_RETIRED_PENDING",
                "1 if a page waits to be retired.",
                card("retired_pages_pending"),
            ),
        ],
    ),
    (
        Some("nvlink"),
        Scope::Card,
        &[
            counter(
                "DCGM_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL",
                "NVLink flow-control CRC errors.",
                card("nvlink_crc_flit_errors"),
            ),
            counter(
                "DCGM_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL",
                "NVLink data CRC errors.",
                card("nvlink_crc_data_errors"),
            ),
            counter(
                "DCGM_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL",
                "NVLink retries.",
                card("nvlink_replay_errors"),
            ),
            counter(
                "DCGM_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL",
                "NVLink recoveries.",
                card("nvlink_recovery_errors"),
            ),
        ],
    ),
    (
        Some("state"),
        Scope::Card,
        &[
            gauge(
                "DCGM_FI_DEV_PSTATE",
                "Performance state, from 0 (fastest) to 15.",
                card("performance_state"),
            ),
            gauge(
                "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS",
                "Why clocks are held down, as NVML's bits.",
                card("throttle_reasons"),
            ),
            gauge(
                "DCGM_FI_DEV_CLOCKS_EVENT_REASONS",
                "Why clocks are held down, as NVML's bits.",
                card("throttle_reasons"),
            ),
            gauge(
                "DCGM_FI_DEV_ENFORCED_POWER_LIMIT",
                "Power limit in watts.",
                card("power_limit_milliwatts").per(1e3),
            ),
            gauge("DCGM_FI_DEV_PCIE_LINK_GEN", "PCIe generation in use.", card("pcie_generation")),
            gauge("DCGM_FI_DEV_PCIE_LINK_WIDTH", "PCIe lanes in use.", card("pcie_width")),
        ],
    ),
    (
        Some("state"),
        Scope::Instance,
        &[gauge("DCGM_FI_DEV_FB_TOTAL", "All memory in MiB.", whole_mib!("memory_total_bytes"))],
    ),
    (
        Some("profiling"),
        Scope::Instance,
        &[
            gauge(
                "DCGM_FI_PROF_SM_ACTIVE",
                "Share of cycles that an SM had work.",
                either!("gpm_sm_percent").per(100.0),
            ),
            gauge(
                "DCGM_FI_PROF_SM_OCCUPANCY",
                "Share of the warp slots in use.",
                either!("gpm_sm_occupancy_percent").per(100.0),
            ),
            gauge(
                "DCGM_FI_PROF_PIPE_FP16_ACTIVE",
                "Share of cycles that the FP16 pipes were active.",
                either!("gpm_fp16_percent").per(100.0),
            ),
            gauge(
                "DCGM_FI_PROF_PIPE_FP32_ACTIVE",
                "Share of cycles that the FP32 pipes were active.",
                either!("gpm_fp32_percent").per(100.0),
            ),
            gauge(
                "DCGM_FI_PROF_PIPE_FP64_ACTIVE",
                "Share of cycles that the FP64 pipes were active.",
                either!("gpm_fp64_percent").per(100.0),
            ),
            gauge(
                "DCGM_FI_PROF_NVLINK_TX_BYTES",
                "NVLink bytes sent a second.",
                either!("gpm_nvlink_tx_mib_per_second").per(1.0 / MIB),
            ),
            gauge(
                "DCGM_FI_PROF_NVLINK_RX_BYTES",
                "NVLink bytes received a second.",
                either!("gpm_nvlink_rx_mib_per_second").per(1.0 / MIB),
            ),
        ],
    ),
];

/// The default fields of a scope, and the `further` ones, which are named alone or by group.
pub fn chosen(scope: Scope, further: &[String]) -> Result<Vec<Definition>> {
    let all = || {
        GROUPS.iter().flat_map(|(group, scope, fields)| {
            fields.iter().map(move |field| (*group, *scope, field))
        })
    };
    let is_named = |name: &str, group: Option<&str>, field: &Definition| {
        group == Some(name) || field.name() == name
    };
    let is_known = |name: &str| {
        [XID_ERRORS, NVLINK_BANDWIDTH].contains(&name)
            || all().any(|(group, _, field)| is_named(name, group, field))
    };
    if let Some(unknown) = further.iter().find(|name| !is_known(name)) {
        let mut groups: Vec<_> = GROUPS.iter().filter_map(|(group, ..)| *group).collect();
        groups.dedup();
        return Err(format!(
            "setting `fields`: `{unknown}` is neither a field that NVML serves nor one of: {}",
            groups.join(", ")
        )
        .into());
    }
    let wanted = all().filter(|(group, own, field)| {
        *own == scope
            && (group.is_none() || further.iter().any(|name| is_named(name, *group, field)))
    });
    Ok(wanted.map(|(.., field)| *field).collect())
}
