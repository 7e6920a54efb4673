//! Everything that a plugin can import. A new WIT interface gets a field here, and a line in [`linker`].

use wasmtime::component::{HasSelf, Linker};
use wasmtime::{Engine, Result};
use wasmtime_wasi::filesystem::{WasiFilesystem, WasiFilesystemView};
use wasmtime_wasi::p2::bindings::{filesystem, sockets};
use wasmtime_wasi::sockets::{WasiSockets, WasiSocketsCtxView, WasiSocketsView};
use wasmtime_wasi::{WasiCtxView, WasiView};

use crate::bindings::gaugelet::plugin::{labelling, logging, metrics, readings, state};
use crate::denials::Denied;
use crate::labelling_host::LabellingHost;
use crate::limits::MemoryLimiter;
use crate::log::Log;
use crate::metrics_host::MetricsHost;
use crate::readings::Readings;
use crate::state_host::StateHost;
use crate::wasi::Wasi;

/// The data of one instance's store: the host's side of each interface.
pub struct Imports {
    pub readings: Readings,
    pub metrics: MetricsHost,
    pub labelling: LabellingHost,
    pub log: Log,
    pub state: StateHost,
    pub wasi: Wasi,
    pub memory: MemoryLimiter,
}

impl WasiView for Imports {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        self.wasi.view()
    }
}

/// WASI is linked only if the plugin uses it, since that takes longer than all the rest of a warm start.
pub fn linker(engine: &Engine, uses_wasi: bool) -> Result<Linker<Imports>> {
    let mut linker = Linker::<Imports>::new(engine);
    readings::add_to_linker::<_, HasSelf<_>>(&mut linker, |imports| &mut imports.readings)?;
    metrics::add_to_linker::<_, HasSelf<_>>(&mut linker, |imports| &mut imports.metrics)?;
    labelling::add_to_linker::<_, HasSelf<_>>(&mut linker, |imports| &mut imports.labelling)?;
    logging::add_to_linker::<_, HasSelf<_>>(&mut linker, |imports| &mut imports.log)?;
    state::add_to_linker::<_, HasSelf<_>>(&mut linker, |imports| &mut imports.state)?;
    if uses_wasi {
        add_wasi(&mut linker)?;
    }
    Ok(linker)
}

fn add_wasi(linker: &mut Linker<Imports>) -> Result<()> {
    fn note_socket(imports: &mut Imports) -> WasiSocketsCtxView<'_> {
        imports.wasi.denials.note(Denied::Socket, "a socket");
        imports.sockets()
    }
    wasmtime_wasi::p2::add_to_linker_async(linker)?;
    // Every way to a file or a socket begins at one of these interfaces. They are linked again, to count each attempt.
    linker.allow_shadowing(true);
    sockets::tcp_create_socket::add_to_linker::<_, WasiSockets>(linker, note_socket)?;
    sockets::udp_create_socket::add_to_linker::<_, WasiSockets>(linker, note_socket)?;
    filesystem::preopens::add_to_linker::<_, WasiFilesystem>(linker, |imports| {
        imports.wasi.denials.note(Denied::File, "a directory to open files in");
        imports.filesystem()
    })
}
