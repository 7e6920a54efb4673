//! Compiling and linking plugins.

use anyhow::{Result, anyhow};
use wasmtime::component::{Component, HasSelf, Linker};

use super::Cache;
use super::bindings::PluginPre;
use super::bindings::gaugelet::plugin::{logging, metrics, readings};
use super::instance::State;

pub struct Engine {
    engine: wasmtime::Engine,
    linker: Linker<State>,
    cache: Option<Cache>,
}

/// A plugin ready to be instantiated.
pub struct Compiled(pub(super) PluginPre<State>);

impl Engine {
    pub fn new(cache: Option<Cache>) -> Result<Engine> {
        let mut config = wasmtime::Config::new();
        config.epoch_interruption(true);
        let engine = wasmtime::Engine::new(&config)?;
        let mut linker = Linker::new(&engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        readings::add_to_linker::<_, HasSelf<_>>(&mut linker, |state: &mut State| {
            &mut state.readings
        })?;
        metrics::add_to_linker::<_, HasSelf<_>>(&mut linker, |state: &mut State| {
            &mut state.recorder
        })?;
        logging::add_to_linker::<_, HasSelf<_>>(&mut linker, |state: &mut State| &mut state.log)?;
        Ok(Engine { engine, linker, cache })
    }

    pub fn compile(&self, wasm: &[u8]) -> Result<Compiled> {
        let component = self.component(wasm)?;
        let linked = self.linker.instantiate_pre(&component).and_then(PluginPre::new);
        linked
            .map(Compiled)
            .map_err(|error| anyhow!("it does not fit gaugelet:plugin@1.0.0: {error:#}"))
    }

    fn component(&self, wasm: &[u8]) -> Result<Component> {
        match self.cache.as_ref().map(|cache| cache.load(&self.engine, wasm)) {
            Some(Ok(component)) => return Ok(component),
            Some(Err(error)) => tracing::debug!("compiling, for want of a cache entry: {error:#}"),
            None => {}
        }
        let component = Component::from_binary(&self.engine, wasm)?;
        if let Some(Err(error)) =
            self.cache.as_ref().map(|cache| cache.store(&self.engine, wasm, &component))
        {
            tracing::warn!("cannot write to the compile cache: {error:#}");
        }
        Ok(component)
    }
}
