//! Reading a card's or a MIG instance's fields, each of which may be unsupported by itself.

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{
    Clock, EccCounter, MemoryError, PcieUtilCounter, PerformancePolicy, PerformanceState,
    TemperatureSensor,
};
use nvml_wrapper::enum_wrappers::nv_link::ErrorCounter;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::sys_exports::field_id::*;

use super::gatherer::{Gatherer, Outcome, is_missing_call, or_other};
use super::raw;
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

/// Each key with its policy, and the field that has the same figure once that call is gone.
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

/// As a field's scope, this sums it over all links.
const ALL_LINKS: u32 = u32::MAX;
const MAX_LINKS: u32 = 36;
/// More than this is no reading.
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

/// Each key with its counter, and the field that Blackwell has for each link in its place. The fields for
/// all links together are of no use, since they stay at 0 on Hopper.
#[rustfmt::skip]
const LINK_ERRORS: [(&str, ErrorCounter, Option<u32>); 4] = [
    ("nvlink_crc_flit_errors", ErrorCounter::DlCrcFlit, None),
    ("nvlink_crc_data_errors", ErrorCounter::DlCrcData, None),
    ("nvlink_replay_errors", ErrorCounter::DlReplay, None),
    ("nvlink_recovery_errors", ErrorCounter::DlRecovery, Some(NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS)),
];

pub fn memory(found: &mut Gatherer<'_>, device: &Device<'_>) {
    let keys = [MEMORY_TOTAL, "memory_used_bytes", "memory_free_bytes", "memory_reserved_bytes"];
    found.several(keys, || {
        let newer = device.memory_info();
        or_other(newer.map(|it| [it.total, it.used, it.free, it.reserved].map(Some)), || {
            raw::memory_v1(device).map(|it| [Some(it.total), Some(it.used), Some(it.free), None])
        })
    });
}

/// All that belongs to a whole card.
pub fn of_card(found: &mut Gatherer<'_>, device: &Device<'_>) {
    memory(found, device);
    found.several([UTILIZATION, "memory_utilization_percent"], || {
        let rates = device.utilization_rates()?;
        Ok([rates.gpu, rates.memory].map(|percent| Some(percent.into())))
    });
    found.one("encoder_percent", || Ok(device.encoder_utilization()?.utilization));
    found.one("decoder_percent", || Ok(device.decoder_utilization()?.utilization));
    found.one("temperature_celsius", || {
        let deprecated = device.temperature(TemperatureSensor::Gpu);
        or_other(deprecated.map(i64::from), || raw::temperature(device).map(i64::from))
    });
    found.one("memory_temperature_celsius", || {
        let celsius = raw::field_as_u32(device, NVML_FI_DEV_MEMORY_TEMP)?;
        Some(celsius).filter(|celsius| *celsius <= MAX_MEMORY_CELSIUS).ok_or(NvmlError::NoData)
    });
    found.one("power_milliwatts", || device.power_usage());
    found.one("power_limit_milliwatts", || device.enforced_power_limit());
    found.one(ENERGY, || device.total_energy_consumption());
    found.one("throttle_reasons", || {
        let deprecated = device.current_throttle_reasons();
        or_other(deprecated.map(|reasons| reasons.bits()), || raw::clocks_event_reasons(device))
    });
    found.one("performance_state", || match device.performance_state()? {
        PerformanceState::Unknown => Err(NvmlError::NoData),
        state => Ok(state.as_c()),
    });
    found.one("pcie_replays", || device.pcie_replay_counter());
    found.one("pcie_generation", || device.current_pcie_link_gen());
    found.one("pcie_width", || device.current_pcie_link_width());
    // The driver measures each of these for 20 ms.
    found.one("pcie_tx_kb_per_second", || device.pcie_throughput(PcieUtilCounter::Send));
    found.one("pcie_rx_kb_per_second", || device.pcie_throughput(PcieUtilCounter::Receive));
    found.one("vgpu_licensed", || raw::is_licensed(device).map(u32::from));
    for (key, clock) in CLOCKS {
        found.one(key, || device.clock_info(clock));
    }
    for (key, kind, counter) in ECC {
        found.one(key, || device.total_ecc_errors(kind, counter));
    }
    for (key, policy, id) in VIOLATIONS {
        found.one(key, || {
            let deprecated = device.violation_status(policy);
            or_other(deprecated.map(|it| it.violation_time.into()), || raw::field(device, id, 0))
        });
    }
    for (key, id, scope) in FIELD_VALUES {
        found.one(key, || raw::field(device, id, scope));
    }
    for (key, counter, newer_id) in LINK_ERRORS {
        found.one(key, || link_errors(device, counter, newer_id));
    }
}

fn link_errors(device: &Device<'_>, counter: ErrorCounter, newer_id: Option<u32>) -> Outcome<u64> {
    let older = sum_over_links(|link| device.link_wrapper_for(link).error_counter(counter));
    match (older, newer_id) {
        (Err(NvmlError::NotSupported), Some(id)) => {
            sum_over_links(|link| raw::field(device, id, link)?.as_u64().ok_or(NvmlError::Unknown))
        }
        (older, _) => older,
    }
}

/// Unsupported if no link has the figure.
fn sum_over_links(read: impl Fn(u32) -> Outcome<u64>) -> Outcome<u64> {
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
