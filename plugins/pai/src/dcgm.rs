//! The DCGM fields that the DLTS dialect has for each card and for each job's cards.

use gaugelet_sdk::Quantity;
use gaugelet_sdk::gpu::card;

const MIB: f64 = 1_048_576.0;

/// Each is `dcgm_NAME` and `task_dcgm_NAME`.
pub const FIELDS: &[(&str, Quantity)] = &[
    ("sm_clock", card("sm_clock_mhz")),
    ("memory_clock", card("memory_clock_mhz")),
    ("memory_temp", card("memory_temperature_celsius")),
    ("gpu_temp", card("temperature_celsius")),
    ("power_usage", card("power_milliwatts").per(1e3)),
    ("total_energy_consumption", card("energy_millijoules")),
    ("pcie_tx_throughput", card("pcie_tx_kb_per_second")),
    ("pcie_rx_throughput", card("pcie_rx_kb_per_second")),
    ("pcie_replay_counter", card("pcie_replays")),
    ("gpu_util", card("utilization_percent")),
    ("mem_copy_util", card("memory_utilization_percent")),
    ("enc_util", card("encoder_percent")),
    ("dec_util", card("decoder_percent")),
    ("xid_errors", card("last_xid")),
    ("power_violation", card("power_violation_ns").per(1e3)),
    ("thermal_violation", card("thermal_violation_ns").per(1e3)),
    ("sync_boost_violation", card("sync_boost_violation_ns").per(1e3)),
    ("board_limit_violation", card("board_limit_violation_ns").per(1e3)),
    ("low_util_violation", card("low_utilization_violation_ns").per(1e3)),
    ("reliability_violation", card("reliability_violation_ns").per(1e3)),
    ("app_clock_violation", card("app_clock_violation_ns").per(1e3)),
    (
        "fb_free",
        Quantity::computed(&[card("memory_free_bytes").per(MIB)], |mib| mib[0].map(f64::floor)),
    ),
    (
        "fb_used",
        Quantity::computed(&[card("memory_used_bytes").per(MIB)], |mib| mib[0].map(f64::floor)),
    ),
    ("ecc_sbe_volatile_total", card("ecc_corrected_volatile")),
    ("ecc_dbe_volatile_total", card("ecc_uncorrected_volatile")),
    ("ecc_sbe_aggregate_total", card("ecc_corrected_aggregate")),
    ("ecc_dbe_aggregate_total", card("ecc_uncorrected_aggregate")),
    ("retired_pages_sbe", card("retired_pages_corrected")),
    ("retired_pages_dbe", card("retired_pages_uncorrected")),
    ("retired_pages_pending", card("retired_pages_pending")),
];
