//! Reading a card's or a MIG instance's fields, any of which a device may not support.

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{
    Clock, EccCounter, MemoryError, PcieUtilCounter, PerformancePolicy, PerformanceState,
    TemperatureSensor,
};
use nvml_wrapper::enum_wrappers::nv_link::ErrorCounter;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::sys_exports::field_id::*;

use super::errors::{NvmlResult, is_missing_call, or_if_missing};
use super::raw;
use super::readings::Readings;
use crate::gpu::protocol::{ENERGY, MEMORY_TOTAL, UTILIZATION};

const CLOCKS: [(&str, Clock); 4] = [
    ("graphics_clock_mhz", Clock::Graphics),
    ("sm_clock_mhz", Clock::SM),
    ("memory_clock_mhz", Clock::Memory),
    ("video_clock_mhz", Clock::Video),
];

const ECC: [(&str, MemoryError, EccCounter); 4] = [
    ("ecc_corrected_volatile", MemoryError::Corrected, EccCounter::Volatile),
    ("ecc_uncorrected_volatile", MemoryError::Uncorrected, EccCounter::Volatile),
    ("ecc_corrected_aggregate", MemoryError::Corrected, EccCounter::Aggregate),
    ("ecc_uncorrected_aggregate", MemoryError::Uncorrected, EccCounter::Aggregate),
];

/// Each key with its policy, and the field that has the same figure on drivers that have dropped the call.
#[rustfmt::skip]
const VIOLATIONS: [(&str, PerformancePolicy, u32); 7] = [
    ("power_violation_ns", PerformancePolicy::Power, NVML_FI_DEV_PERF_POLICY_POWER),
    ("thermal_violation_ns", PerformancePolicy::Thermal, NVML_FI_DEV_PERF_POLICY_THERMAL),
    ("sync_boost_violation_ns", PerformancePolicy::SyncBoost, NVML_FI_DEV_PERF_POLICY_SYNC_BOOST),
    ("board_limit_violation_ns", PerformancePolicy::BoardLimit, NVML_FI_DEV_PERF_POLICY_BOARD_LIMIT),
    ("low_utilization_violation_ns", PerformancePolicy::LowUtilization, NVML_FI_DEV_PERF_POLICY_LOW_UTILIZATION),
    ("reliability_violation_ns", PerformancePolicy::Reliability, NVML_FI_DEV_PERF_POLICY_RELIABILITY),
    ("app_clock_violation_ns", PerformancePolicy::TotalAppClocks, NVML_FI_DEV_PERF_POLICY_TOTAL_APP_CLOCKS),
];

/// As a field's scope, this asks for the sum over all links.
const ALL_LINKS: u32 = u32::MAX;
const MAX_LINKS: u32 = 36;
/// A higher value is not a real temperature, and counts as absent.
const MAX_MEMORY_CELSIUS: u32 = 200;

/// Each key with its field id and scope.
const FIELD_VALUES: [(&str, u32, u32); 9] = [
    ("retired_pages_corrected", NVML_FI_DEV_RETIRED_SBE, 0),
    ("retired_pages_uncorrected", NVML_FI_DEV_RETIRED_DBE, 0),
    ("retired_pages_pending", NVML_FI_DEV_RETIRED_PENDING, 0),
    ("remapped_rows_corrected", NVML_FI_DEV_REMAPPED_COR, 0),
    ("remapped_rows_uncorrected", NVML_FI_DEV_REMAPPED_UNC, 0),
    ("remapped_rows_pending", NVML_FI_DEV_REMAPPED_PENDING, 0),
    ("remapped_rows_failure", NVML_FI_DEV_REMAPPED_FAILURE, 0),
    ("nvlink_tx_kib", NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, ALL_LINKS),
    ("nvlink_rx_kib", NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, ALL_LINKS),
];

/// Each key with its counter, and the per-link field that Blackwell has instead. The fields for
/// all links together are of no use, since they stay at 0 on Hopper.
#[rustfmt::skip]
const LINK_ERRORS: [(&str, ErrorCounter, Option<u32>); 4] = [
    ("nvlink_crc_flit_errors", ErrorCounter::DlCrcFlit, None),
    ("nvlink_crc_data_errors", ErrorCounter::DlCrcData, None),
    ("nvlink_replay_errors", ErrorCounter::DlReplay, None),
    ("nvlink_recovery_errors", ErrorCounter::DlRecovery, Some(NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS)),
];

pub fn memory(readings: &mut Readings<'_>, device: &Device<'_>) {
    let keys = [MEMORY_TOTAL, "memory_used_bytes", "memory_free_bytes", "memory_reserved_bytes"];
    readings.read_many(keys, || {
        let newer =
            device.memory_info().map(|v2| [v2.total, v2.used, v2.free, v2.reserved].map(Some));
        or_if_missing(newer, || {
            let v1 = raw::memory_v1(device)?;
            Ok([Some(v1.total), Some(v1.used), Some(v1.free), None])
        })
    });
}

/// Reads the fields of a whole card.
pub fn of_card(readings: &mut Readings<'_>, device: &Device<'_>) {
    memory(readings, device);
    readings.read_many([UTILIZATION, "memory_utilization_percent"], || {
        let rates = device.utilization_rates()?;
        Ok([rates.gpu, rates.memory].map(|percent| Some(percent.into())))
    });
    readings.read("encoder_percent", || Ok(device.encoder_utilization()?.utilization));
    readings.read("decoder_percent", || Ok(device.decoder_utilization()?.utilization));
    readings.read("temperature_celsius", || {
        let deprecated = device.temperature(TemperatureSensor::Gpu);
        or_if_missing(deprecated.map(i64::from), || raw::temperature(device).map(i64::from))
    });
    readings.read("memory_temperature_celsius", || {
        let celsius = raw::field_as_u32(device, NVML_FI_DEV_MEMORY_TEMP)?;
        if celsius <= MAX_MEMORY_CELSIUS { Ok(celsius) } else { Err(NvmlError::NoData) }
    });
    readings.read("power_milliwatts", || device.power_usage());
    readings.read("power_limit_milliwatts", || device.enforced_power_limit());
    readings.read(ENERGY, || device.total_energy_consumption());
    readings.read("throttle_reasons", || {
        let deprecated = device.current_throttle_reasons();
        or_if_missing(deprecated.map(|reasons| reasons.bits()), || {
            raw::clocks_event_reasons(device)
        })
    });
    readings.read("performance_state", || match device.performance_state()? {
        PerformanceState::Unknown => Err(NvmlError::NoData),
        state => Ok(state.as_c()),
    });
    readings.read("pcie_replays", || device.pcie_replay_counter());
    readings.read("pcie_generation", || device.current_pcie_link_gen());
    readings.read("pcie_width", || device.current_pcie_link_width());
    // The driver measures each of these for 20 ms.
    readings.read("pcie_tx_kb_per_second", || device.pcie_throughput(PcieUtilCounter::Send));
    readings.read("pcie_rx_kb_per_second", || device.pcie_throughput(PcieUtilCounter::Receive));
    readings.read("vgpu_licensed", || raw::is_licensed(device).map(u32::from));
    for (key, clock) in CLOCKS {
        readings.read(key, || device.clock_info(clock));
    }
    for (key, kind, counter) in ECC {
        readings.read(key, || device.total_ecc_errors(kind, counter));
    }
    for (key, policy, id) in VIOLATIONS {
        readings.read(key, || {
            let deprecated = device.violation_status(policy);
            or_if_missing(deprecated.map(|status| status.violation_time.into()), || {
                raw::field(device, id, 0)
            })
        });
    }
    for (key, id, scope) in FIELD_VALUES {
        readings.read(key, || raw::field(device, id, scope));
    }
    for (key, counter, newer_id) in LINK_ERRORS {
        readings.read(key, || link_errors(device, counter, newer_id));
    }
}

fn link_errors(
    device: &Device<'_>,
    counter: ErrorCounter,
    newer_id: Option<u32>,
) -> NvmlResult<u64> {
    let older = sum_over_links(|link| device.link_wrapper_for(link).error_counter(counter));
    match (older, newer_id) {
        (Err(NvmlError::NotSupported), Some(id)) => {
            sum_over_links(|link| raw::field(device, id, link)?.as_u64().ok_or(NvmlError::Unknown))
        }
        (older, _) => older,
    }
}

/// Returns `NotSupported` if no link has the figure.
fn sum_over_links(read: impl Fn(u32) -> NvmlResult<u64>) -> NvmlResult<u64> {
    let mut sum = None;
    for link in 0..MAX_LINKS {
        match read(link) {
            Ok(count) => sum = Some(count.saturating_add(sum.unwrap_or(0))),
            Err(NvmlError::NotSupported | NvmlError::InvalidArg) => {}
            Err(error) if is_missing_call(&error) => break,
            Err(error) => return Err(error),
        }
    }
    sum.ok_or(NvmlError::NotSupported)
}
