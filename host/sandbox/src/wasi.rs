//! The WASI that a plugin gets: clocks, random numbers and standard output, and nothing to open.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sha2::{Digest, Sha256};
use wasmtime::component::{Linker, ResourceTable};
use wasmtime_wasi::filesystem::{WasiFilesystem, WasiFilesystemView};
use wasmtime_wasi::p2::bindings::{filesystem, sockets};
use wasmtime_wasi::sockets::{WasiSockets, WasiSocketsCtxView, WasiSocketsView};
use wasmtime_wasi::{Deterministic, HostMonotonicClock, HostWallClock, WasiCtx, WasiCtxView};

use super::instance::State;
use super::log::Log;
use super::{Denials, Denied};
use gaugelet_model::snapshot::Snapshot;

const MAX_HANDLES: usize = 1024;
const MAX_RANDOM_BYTES: u64 = 64 << 10;

pub struct Wasi {
    context: WasiCtx,
    handles: ResourceTable,
    denials: Denials,
    /// The wall clock and the monotonic one of a replay.
    clocks: [StillClock; 2],
}

impl Wasi {
    pub fn new(log: &Log, denials: Denials, is_replayed: bool) -> Wasi {
        let clocks = <[StillClock; 2]>::default();
        let mut builder = WasiCtx::builder();
        builder.stdout(log.clone()).stderr(log.clone()).max_random_size(MAX_RANDOM_BYTES);
        builder.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
        if is_replayed {
            let noise = || {
                Deterministic::new(
                    (0..2048u32).flat_map(|count| Sha256::digest(count.to_le_bytes())).collect(),
                )
            };
            builder.secure_random(noise()).insecure_random(noise()).insecure_random_seed(0);
            builder.wall_clock(clocks[0].clone()).monotonic_clock(clocks[1].clone());
        }
        let mut handles = ResourceTable::new();
        handles.set_max_capacity(MAX_HANDLES);
        Wasi { context: builder.build(), handles, denials, clocks }
    }

    pub fn view(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.context, table: &mut self.handles }
    }

    pub fn set_clocks(&self, snapshot: &Snapshot) {
        self.clocks[0].0.store(snapshot.unix_nanos, Ordering::Relaxed);
        self.clocks[1].0.store(snapshot.monotonic_nanos, Ordering::Relaxed);
    }
}

pub fn add_to_linker(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    fn refusing(state: &mut State) -> WasiSocketsCtxView<'_> {
        state.wasi.denials.note(Denied::Socket, "a socket");
        state.sockets()
    }
    wasmtime_wasi::p2::add_to_linker_async(linker)?;
    // The same functions again, noting each call. Every way to a file or a socket begins at one of them.
    linker.allow_shadowing(true);
    sockets::tcp_create_socket::add_to_linker::<_, WasiSockets>(linker, refusing)?;
    sockets::udp_create_socket::add_to_linker::<_, WasiSockets>(linker, refusing)?;
    filesystem::preopens::add_to_linker::<_, WasiFilesystem>(linker, |state: &mut State| {
        state.wasi.denials.note(Denied::File, "a directory to open files in");
        state.filesystem()
    })
}

/// Nanoseconds, as last set.
#[derive(Clone, Default)]
struct StillClock(Arc<AtomicU64>);

impl HostWallClock for StillClock {
    fn resolution(&self) -> Duration {
        Duration::from_nanos(1)
    }

    fn now(&self) -> Duration {
        Duration::from_nanos(HostMonotonicClock::now(self))
    }
}

impl HostMonotonicClock for StillClock {
    fn resolution(&self) -> u64 {
        1
    }

    fn now(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}
