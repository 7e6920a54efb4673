//! The Rust types and traits that wasmtime generates from the plugin interface.

wasmtime::component::bindgen!({
    path: "../../wit",
    world: "plugin",
    imports: { default: trappable },
    exports: { default: async },
});
