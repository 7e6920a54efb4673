//! Drives a [`Plugin`] from the host's calls.

use std::any::Any;
use std::cell::RefCell;
use std::marker::PhantomData;

use crate::__private::bindings::exports::gaugelet::plugin::guest::{self, Collection, Guest};
use crate::{Output, Plugin, Request, Setup, Snapshot, labels, log};

thread_local! {
    /// A `Running<P>`. A static cannot be generic.
    static RUNNING: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) };
}

struct Running<P> {
    plugin: P,
    snapshot: Snapshot,
    output: Output,
}

/// The exports of a plugin.
pub struct Exported<P>(PhantomData<P>);

impl<P> Default for Exported<P> {
    fn default() -> Self {
        Exported(PhantomData)
    }
}

fn with_running<P: Plugin, T>(call: impl FnOnce(&mut Running<P>) -> T) -> T {
    RUNNING.with_borrow_mut(|running| {
        call(
            running
                .as_mut()
                .and_then(|running| running.downcast_mut())
                .expect("the host calls `configure` first"),
        )
    })
}

impl<P: Plugin> Guest for Exported<P> {
    fn configure(settings: String) -> Result<(), String> {
        // This target has no stderr, so a panic's message would be lost.
        std::panic::set_hook(Box::new(|panic| log::error(&panic.to_string().replace('\n', " "))));
        let settings =
            serde_json::from_str(&settings).map_err(|error| format!("settings: {error}"))?;
        let mut setup = Setup::new();
        let plugin = P::configure(settings, &mut setup).map_err(|error| error.to_string())?;
        let (snapshot, output) = setup.finish();
        RUNNING.set(Some(Box::new(Running { plugin, snapshot, output })));
        Ok(())
    }

    fn collect(collection: Collection) -> Result<(), String> {
        with_running(|Running::<P> { plugin, snapshot, output }| {
            snapshot.update(collection);
            let outcome = plugin.collect(snapshot, output);
            output.flush();
            snapshot.subscribe_started();
            snapshot.forget_ended();
            labels::end_collection();
            outcome.map_err(|error| error.to_string())
        })
    }

    fn respond(path: String, query: String) -> guest::Response {
        with_running(|running: &mut Running<P>| {
            running.plugin.respond(&Request::new(&path, &query))
        })
        .0
    }
}
