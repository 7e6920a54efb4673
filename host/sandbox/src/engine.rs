//! From a plugin's bytes to linked native code.

use anyhow::{Result, anyhow};
use wasmtime::component::{Component, HasSelf, Linker};

use super::bindings::PluginPre;
use super::bindings::gaugelet::plugin::{logging, metrics, readings, state};
use super::instance::State;
use super::{Cache, Limits, MemoryBudget, Package, WIT_VERSION, compiler, wasi};
use gaugelet_util::text::excerpt;

/// A plugin in Rust compiles within this, however little the daemon has left.
const MIN_COMPILE_MEMORY: usize = 128 << 20;
/// Each compiler may take all the memory that the daemon has left, so files take turns.
static COMPILING_FILE: parking_lot::Mutex<()> = parking_lot::Mutex::new(());

pub struct Engine {
    engine: wasmtime::Engine,
    cache: Option<Cache>,
}

/// A plugin ready to be instantiated.
pub struct Compiled(pub(super) PluginPre<State>);

pub(super) fn configured() -> Result<wasmtime::Engine> {
    let mut config = wasmtime::Config::new();
    config.epoch_interruption(true).relaxed_simd_deterministic(true);
    // No backtrace is ever shown, and the tables for one are a third of the code to load.
    config.wasm_backtrace_max_frames(None).generate_address_map(false).native_unwind_info(false);
    // Each memory usually reserves 4 GiB of addresses, which spares bounds checks. `ulimit -v` leaves no room for that.
    if rustix::process::getrlimit(rustix::process::Resource::As).current.is_some() {
        config
            .memory_reservation(0)
            .memory_reservation_for_growth(16 << 20)
            .memory_guard_size(64 << 10);
    }
    Ok(wasmtime::Engine::new(&config)?)
}

impl Engine {
    pub fn new(cache: Option<Cache>) -> Result<Engine> {
        Ok(Engine { engine: configured()?, cache })
    }

    pub fn compile(
        &self,
        package: &Package,
        limits: &Limits,
        budget: &MemoryBudget,
    ) -> Result<Compiled> {
        // The compiler shares the daemon's cgroup, where an OOM kill may take every process.
        let compile_memory = match package.file {
            Some(_) => limits.compile_memory.min(budget.headroom().max(MIN_COMPILE_MEMORY)),
            None => limits.compile_memory,
        };
        let component = self.component(package, &Limits { compile_memory, ..limits.clone() })?;
        let mut linker = Linker::new(&self.engine);
        // Linking it takes longer than all the rest of a warm start.
        if package.imports.iter().any(|interface| interface.starts_with("wasi:")) {
            wasi::add_to_linker(&mut linker)?;
        }
        readings::add_to_linker::<_, HasSelf<_>>(&mut linker, |state: &mut State| {
            &mut state.readings
        })?;
        metrics::add_to_linker::<_, HasSelf<_>>(&mut linker, |state: &mut State| {
            &mut state.metrics_host
        })?;
        logging::add_to_linker::<_, HasSelf<_>>(&mut linker, |state: &mut State| &mut state.log)?;
        state::add_to_linker::<_, HasSelf<_>>(&mut linker, |state: &mut State| &mut state.saving)?;
        let linked = linker.instantiate_pre(&component).and_then(PluginPre::new);
        linked.map(Compiled).map_err(|error| {
            anyhow!(
                "it does not fit gaugelet:plugin@{WIT_VERSION}: {}",
                excerpt(&format!("{error:#}"))
            )
        })
    }

    fn component(&self, package: &Package, limits: &Limits) -> Result<Component> {
        match self.cache.as_ref().map(|cache| cache.load(&self.engine, &package.sha256)) {
            Some(Ok(component)) => return Ok(component),
            Some(Err(error)) => tracing::debug!("compiling, for want of a cache entry: {error:#}"),
            None => {}
        }
        let _turn = package.file.is_some().then(|| COMPILING_FILE.lock());
        let code = compiler::compile(&package.bytes, limits, package.file.is_none())?;
        if let Some(Err(error)) =
            self.cache.as_ref().map(|cache| cache.store(&self.engine, &package.sha256, &code))
        {
            tracing::warn!("cannot write to the compile cache: {error:#}");
        }
        #[allow(unsafe_code, reason = "wasmtime cannot verify native code")]
        // SAFETY: this very binary has just made it, and has said that it is whole.
        Ok(unsafe { Component::deserialize(&self.engine, &code) }?)
    }
}
