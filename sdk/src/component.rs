//! The real host, and what [`export!`](crate::export) expands to. It is no part of the SDK's stable interface.

use std::any::Any;
use std::cell::RefCell;
use std::marker::PhantomData;

pub use self::bindings::exports::gaugelet::plugin::guest::Collection;
use self::bindings::exports::gaugelet::plugin::guest::{self, Guest};
pub use self::bindings::gaugelet::plugin::{labelling, logging, metrics, readings, state};
use crate::runtime::Running;
use crate::{Plugin, Response, log, printing};

#[allow(unsafe_code, missing_docs, reason = "generated code that speaks the component ABI")]
pub mod bindings {
    wit_bindgen::generate!({
        path: "../wit",
        world: "plugin",
        pub_export_macro: true,
        export_macro_name: "export_guest",
    });
}

thread_local! {
    /// A `Running<P>`. A static cannot be generic.
    static RUNNING: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) };
}

/// The exports of a plugin.
pub struct Exported<P>(PhantomData<P>);

fn with_running<P: Plugin, T>(call: impl FnOnce(&mut Running<P>) -> T) -> T {
    let outcome = RUNNING.with_borrow_mut(|running| {
        call(
            running
                .as_mut()
                .and_then(|running| running.downcast_mut())
                .expect("the host calls `configure` first"),
        )
    });
    printing::flush();
    outcome
}

impl<P: Plugin> Guest for Exported<P> {
    fn configure(settings: String) -> Result<(), String> {
        // This target has no stderr, so a panic's message would be lost.
        std::panic::set_hook(Box::new(|panic| {
            printing::flush();
            log::error(&panic.to_string().replace('\n', " "));
        }));
        printing::start();
        let running = Running::<P>::configure(&settings);
        printing::flush();
        RUNNING.set(Some(Box::new(running?)));
        Ok(())
    }

    fn collect(collection: Collection) -> Result<(), String> {
        with_running(|running: &mut Running<P>| running.collect(collection))
    }

    fn respond(path: String, query: String) -> guest::Response {
        let Response { status, content_type, body } =
            with_running(|running: &mut Running<P>| running.respond(&path, &query));
        guest::Response { status, content_type, body }
    }
}
