//! Turning a plugin's bytes into linked native code, through the cache if there is one.

use anyhow::{Result, bail};
use gaugelet_util::text::excerpt;
use parking_lot::Mutex;
use wasmtime::component::Component;

use crate::bindings::PluginPre;
use crate::budget::MemoryBudget;
use crate::cache::Cache;
use crate::compiler;
use crate::imports::{self, Imports};
use crate::limits::Limits;
use crate::package::{Package, WIT_VERSION};

/// The compiler gets this much however little the daemon has left. It is enough for a plugin in Rust.
const MIN_COMPILE_MEMORY: usize = 128 << 20;
const UNTRUSTED_NICENESS: i32 = 10;
/// Untrusted plugins compile one at a time, because each compiler may take all the memory that is left.
static UNTRUSTED_COMPILER: Mutex<()> = Mutex::new(());

pub struct Engine {
    engine: wasmtime::Engine,
    cache: Option<Cache>,
}

/// A plugin ready to be instantiated.
#[derive(Clone)]
pub struct Compiled(pub(crate) PluginPre<Imports>);

impl Engine {
    pub fn new(cache: Option<Cache>) -> Result<Engine> {
        Ok(Engine { engine: compiler::new_engine()?, cache })
    }

    pub fn compile(
        &self,
        package: &Package,
        limits: &Limits,
        budget: &MemoryBudget,
    ) -> Result<Compiled> {
        let component = match self.load_cached(package) {
            Some(component) => component,
            None => self.compile_and_cache(package, limits, budget)?,
        };
        let uses_wasi = package.imports.iter().any(|interface| interface.starts_with("wasi:"));
        let linker = imports::linker(&self.engine, uses_wasi)?;
        match linker.instantiate_pre(&component).and_then(PluginPre::new) {
            Ok(linked) => Ok(Compiled(linked)),
            Err(error) => bail!(
                "it does not fit gaugelet:plugin@{WIT_VERSION}: {}",
                excerpt(&format!("{error:#}"))
            ),
        }
    }

    fn load_cached(&self, package: &Package) -> Option<Component> {
        let loaded = self.cache.as_ref()?.load(&self.engine, &package.sha256);
        loaded
            .inspect_err(|error| tracing::debug!("compiling, for want of a cache entry: {error:#}"))
            .ok()
    }

    fn compile_and_cache(
        &self,
        package: &Package,
        limits: &Limits,
        budget: &MemoryBudget,
    ) -> Result<Component> {
        let code = if package.is_trusted {
            compiler::compile(&package.bytes, limits, 0)?
        } else {
            let _only_compiler = UNTRUSTED_COMPILER.lock();
            // The compiler shares the daemon's cgroup, where an OOM kill may take every process.
            let available = budget.headroom().max(MIN_COMPILE_MEMORY);
            let limits =
                Limits { compile_memory: limits.compile_memory.min(available), ..limits.clone() };
            compiler::compile(&package.bytes, &limits, UNTRUSTED_NICENESS)?
        };
        if let Some(cache) = &self.cache
            && let Err(error) = cache.store(&self.engine, &package.sha256, &code)
        {
            tracing::warn!("cannot write to the compile cache: {error:#}");
        }
        #[allow(unsafe_code, reason = "wasmtime cannot verify native code")]
        // SAFETY: this very binary has just made the code, and its exit status says that the code is whole.
        Ok(unsafe { Component::deserialize(&self.engine, &code) }?)
    }
}
