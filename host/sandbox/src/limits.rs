//! What one plugin may use.

use std::time::Duration;

use wasmtime::ResourceLimiter;

use crate::budget::Charge;
use crate::failure::{Failure, FailureKind};

/// A Python component has about ten memories and ten tables. Every memory reserves 4 GiB of address space.
const MAX_MEMORIES_OR_TABLES: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Limits {
    /// Wall time of start-up, and of each collection.
    pub time: Duration,
    /// Wall time of each answer on a route.
    pub route_time: Duration,
    /// All the plugin's Wasm memories and tables together. The readings and the label text that the host
    /// holds for it each have the same allowance again.
    pub memory: usize,
    /// Series in one collection.
    pub series: usize,
    /// Bytes of one collection as scrape text, with its lines, or of one answer on a route.
    pub output: usize,
    /// Bytes logged in one call.
    pub log: usize,
    /// Bytes logged in a second, on average.
    pub log_rate: usize,
    /// Different label sets in an hour.
    pub label_sets: usize,
    /// Bytes of saved state.
    pub state: usize,
    /// Bytes of state written to disk in a second, on average.
    pub state_rate: usize,
    /// CPU time of compiling the plugin.
    pub compile_time: Duration,
    /// Bytes that the compiler may use.
    pub compile_memory: usize,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits {
            time: Duration::from_secs(4),
            route_time: Duration::from_secs(2),
            memory: 256 << 20,
            series: 1_500_000,
            output: 512 << 20,
            log: 64 << 10,
            log_rate: 4 << 10,
            label_sets: 2_000_000,
            state: 8 << 20,
            state_rate: 256 << 10,
            compile_time: Duration::from_secs(300),
            compile_memory: 2 << 30,
        }
    }
}

impl Limits {
    pub(crate) fn over_output(&self) -> Failure {
        FailureKind::Output.because(format!("over its output limit of {} bytes", self.output))
    }
}

/// Limits the sum of an instance's memories and tables. wasmtime's own limiter checks each by itself.
pub struct MemoryLimiter {
    pub used: usize,
    limit: usize,
    charge: Charge,
}

impl MemoryLimiter {
    pub(crate) fn new(limit: usize, charge: Charge) -> MemoryLimiter {
        MemoryLimiter { used: 0, limit, charge }
    }

    fn grow(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
        unit_bytes: usize,
    ) -> wasmtime::Result<bool> {
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        let used = self.used.saturating_add((desired - current).saturating_mul(unit_bytes));
        if used > self.limit {
            // A trap names the cause, where a refusal would surface as some allocator's abort.
            return Err(FailureKind::Memory
                .because(format!("over its memory limit of {} bytes", self.limit))
                .into());
        }
        self.charge.set(used)?;
        self.used = used;
        Ok(true)
    }
}

impl ResourceLimiter for MemoryLimiter {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow(current, desired, maximum, 1)
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow(current, desired, maximum, size_of::<usize>())
    }

    fn instances(&self) -> usize {
        4 * MAX_MEMORIES_OR_TABLES
    }

    fn tables(&self) -> usize {
        MAX_MEMORIES_OR_TABLES
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES_OR_TABLES
    }
}
