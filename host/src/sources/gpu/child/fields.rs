//! Reading a card's or a MIG instance's fields, each of which may be unsupported by itself.

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{
    Clock, EccCounter, MemoryError, PcieUtilCounter, PerformancePolicy, PerformanceState,
    TemperatureSensor,
};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::sys_exports::field_id::*;
use serde_json::Value;

use super::raw;
use crate::sources::gpu::protocol::{Fields, Request};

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

const VIOLATIONS: [(&str, PerformancePolicy); 7] = [
    ("power_violation_ns", PerformancePolicy::Power),
    ("thermal_violation_ns", PerformancePolicy::Thermal),
    ("sync_boost_violation_ns", PerformancePolicy::SyncBoost),
    ("board_limit_violation_ns", PerformancePolicy::BoardLimit),
    ("low_utilization_violation_ns", PerformancePolicy::LowUtilization),
    ("reliability_violation_ns", PerformancePolicy::Reliability),
    ("app_clock_violation_ns", PerformancePolicy::TotalAppClocks),
];

/// As a field's scope, this sums it over all links.
const ALL_LINKS: u32 = u32::MAX;

/// Each key with its field id and scope.
const FIELD_VALUES: [(&str, u32, u32); 14] = [
    ("memory_temperature_celsius", NVML_FI_DEV_MEMORY_TEMP, 0),
    ("retired_pages_corrected", NVML_FI_DEV_RETIRED_SBE, 0),
    ("retired_pages_uncorrected", NVML_FI_DEV_RETIRED_DBE, 0),
    ("retired_pages_pending", NVML_FI_DEV_RETIRED_PENDING, 0),
    ("remapped_rows_corrected", NVML_FI_DEV_REMAPPED_COR, 0),
    ("remapped_rows_uncorrected", NVML_FI_DEV_REMAPPED_UNC, 0),
    ("remapped_rows_pending", NVML_FI_DEV_REMAPPED_PENDING, 0),
    ("remapped_rows_failure", NVML_FI_DEV_REMAPPED_FAILURE, 0),
    ("nvlink_tx_kib", NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, ALL_LINKS),
    ("nvlink_rx_kib", NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, ALL_LINKS),
    ("nvlink_crc_flit_errors", NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL, 0),
    ("nvlink_crc_data_errors", NVML_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL, 0),
    ("nvlink_replay_errors", NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL, 0),
    ("nvlink_recovery_errors", NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL, 0),
];

/// Gathers fields, and the first error that means the whole device is unusable.
pub struct Gatherer<'a> {
    wanted: &'a Request,
    pub fields: Fields,
    pub fatal: Option<NvmlError>,
}

impl<'a> Gatherer<'a> {
    pub fn new(wanted: &'a Request) -> Gatherer<'a> {
        Gatherer { wanted, fields: Fields::new(), fatal: None }
    }

    pub fn wants_any(&self, keys: &[&str]) -> bool {
        self.fatal.is_none() && keys.iter().any(|key| self.wanted.contains(*key))
    }

    /// The result of a call that gives `keys`. If it failed, that is noted under them.
    pub fn check<T>(&mut self, keys: &[&str], result: Result<T, NvmlError>) -> Option<T> {
        use NvmlError::*;
        match result {
            Ok(value) => return Some(value),
            // Old drivers call a field that they do not know an invalid argument.
            Err(
                NotSupported
                | FailedToLoadSymbol(_)
                | FunctionNotFound
                | NoPermission
                | InvalidArg
                | NotFound
                | NoData,
            ) => {}
            Err(
                error @ (GpuLost | ResetRequired | LibRmVersionMismatch | DriverNotLoaded
                | Uninitialized),
            ) => {
                self.fatal.get_or_insert(error);
            }
            Err(_) => self.fields.extend(keys.iter().map(|key| (key.to_string(), Value::Null))),
        }
        None
    }

    pub fn always<T: Into<Value>>(&mut self, key: &str, result: Result<T, NvmlError>) {
        let value = self.check(&[key], result);
        self.fields.extend(value.map(|value| (key.to_owned(), value.into())));
    }

    pub fn one<T: Into<Value>>(&mut self, key: &str, call: impl FnOnce() -> Result<T, NvmlError>) {
        if self.wants_any(&[key]) {
            self.always(key, call());
        }
    }

    fn several<const N: usize>(
        &mut self,
        keys: [&str; N],
        call: impl FnOnce() -> Result<[Option<u64>; N], NvmlError>,
    ) {
        if self.wants_any(&keys)
            && let Some(values) = self.check(&keys, call())
        {
            self.fields.extend(
                keys.into_iter()
                    .zip(values)
                    .filter_map(|(key, value)| Some((key.to_owned(), value?.into()))),
            );
        }
    }

    pub fn memory(&mut self, device: &Device<'_>) {
        self.several(
            [
                "memory_total_bytes",
                "memory_used_bytes",
                "memory_free_bytes",
                "memory_reserved_bytes",
            ],
            || match device.memory_info() {
                Ok(memory) => {
                    Ok([memory.total, memory.used, memory.free, memory.reserved].map(Some))
                }
                Err(NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound) => {
                    raw::memory_v1(device).map(|memory| {
                        [Some(memory.total), Some(memory.used), Some(memory.free), None]
                    })
                }
                Err(error) => Err(error),
            },
        );
    }

    /// All that belongs to a whole card.
    pub fn card(&mut self, device: &Device<'_>) {
        self.memory(device);
        self.several(["utilization_percent", "memory_utilization_percent"], || {
            device
                .utilization_rates()
                .map(|rates| [rates.gpu, rates.memory].map(|percent| Some(percent.into())))
        });
        self.one("encoder_percent", || Ok(device.encoder_utilization()?.utilization));
        self.one("decoder_percent", || Ok(device.decoder_utilization()?.utilization));
        self.one("temperature_celsius", || device.temperature(TemperatureSensor::Gpu));
        self.one("power_milliwatts", || device.power_usage());
        self.one("power_limit_milliwatts", || device.enforced_power_limit());
        self.one("energy_millijoules", || device.total_energy_consumption());
        self.one("throttle_reasons", || Ok(device.current_throttle_reasons()?.bits()));
        self.one("performance_state", || match device.performance_state()? {
            PerformanceState::Unknown => Err(NvmlError::NoData),
            state => Ok(state.as_c()),
        });
        self.one("pcie_replays", || device.pcie_replay_counter());
        self.one("pcie_generation", || device.current_pcie_link_gen());
        self.one("pcie_width", || device.current_pcie_link_width());
        // The driver measures each of these for 20 ms.
        self.one("pcie_tx_kb_per_second", || device.pcie_throughput(PcieUtilCounter::Send));
        self.one("pcie_rx_kb_per_second", || device.pcie_throughput(PcieUtilCounter::Receive));
        self.one("vgpu_licensed", || raw::is_licensed(device).map(u32::from));
        CLOCKS.into_iter().for_each(|(key, clock)| self.one(key, || device.clock_info(clock)));
        ECC.into_iter().for_each(|(key, kind, counter)| {
            self.one(key, || device.total_ecc_errors(kind, counter))
        });
        VIOLATIONS.into_iter().for_each(|(key, policy)| {
            self.one(key, || Ok(device.violation_status(policy)?.violation_time))
        });
        FIELD_VALUES
            .into_iter()
            .for_each(|(key, id, scope)| self.one(key, || raw::field_value(device, id, scope)));
    }
}
