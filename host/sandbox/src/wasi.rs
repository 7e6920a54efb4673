//! The WASI that a plugin gets: clocks, random numbers and standard output, and nothing to open.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use gaugelet_model::snapshot::Snapshot;
use sha2::{Digest, Sha256};
use wasmtime::component::ResourceTable;
use wasmtime_wasi::{Deterministic, HostMonotonicClock, HostWallClock, WasiCtx, WasiCtxView};

use crate::denials::Denials;
use crate::log::Log;

const MAX_HANDLES: usize = 1024;
const MAX_RANDOM_BYTES: u64 = 64 << 10;

pub struct Wasi {
    context: WasiCtx,
    handles: ResourceTable,
    pub denials: Denials,
    /// Only a replay uses these clocks.
    wall_clock: ReplayClock,
    monotonic_clock: ReplayClock,
}

impl Wasi {
    pub fn new(log: &Log, denials: Denials, is_replayed: bool) -> Wasi {
        let wall_clock = ReplayClock::default();
        let monotonic_clock = ReplayClock::default();
        let mut builder = WasiCtx::builder();
        builder.stdout(log.clone()).stderr(log.clone()).max_random_size(MAX_RANDOM_BYTES);
        builder.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
        if is_replayed {
            builder
                .secure_random(fixed_random())
                .insecure_random(fixed_random())
                .insecure_random_seed(0);
            builder.wall_clock(wall_clock.clone()).monotonic_clock(monotonic_clock.clone());
        }
        let mut handles = ResourceTable::new();
        handles.set_max_capacity(MAX_HANDLES);
        Wasi { context: builder.build(), handles, denials, wall_clock, monotonic_clock }
    }

    pub fn view(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.context, table: &mut self.handles }
    }

    pub fn set_clocks(&self, snapshot: &Snapshot) {
        self.wall_clock.0.store(snapshot.unix_nanos, Ordering::Relaxed);
        self.monotonic_clock.0.store(snapshot.monotonic_nanos, Ordering::Relaxed);
    }
}

/// The same 64 KiB of random-looking bytes every time.
fn fixed_random() -> Deterministic {
    Deterministic::new((0..2048u32).flat_map(|count| Sha256::digest(count.to_le_bytes())).collect())
}

/// A clock that shows the nanoseconds that it was last set to.
#[derive(Clone, Default)]
struct ReplayClock(Arc<AtomicU64>);

impl HostWallClock for ReplayClock {
    fn resolution(&self) -> Duration {
        Duration::from_nanos(1)
    }

    fn now(&self) -> Duration {
        Duration::from_nanos(HostMonotonicClock::now(self))
    }
}

impl HostMonotonicClock for ReplayClock {
    fn resolution(&self) -> u64 {
        1
    }

    fn now(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}
