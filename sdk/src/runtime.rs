//! Drives a [`Plugin`] from the host's calls.

use crate::host::Collection;
use crate::lookups::Lookups;
use crate::{Output, Plugin, Request, Response, Setup, Snapshot, labels};

pub(crate) struct Running<P> {
    plugin: P,
    snapshot: Snapshot,
    output: Output,
}

impl<P: Plugin> Running<P> {
    pub fn configure(settings: &str) -> Result<Running<P>, String> {
        let settings =
            serde_json::from_str(settings).map_err(|error| format!("settings: {error}"))?;
        let mut setup = Setup::new();
        let plugin = P::configure(settings, &mut setup).map_err(|error| error.to_string())?;
        let (snapshot, output) = setup.finish();
        Ok(Running { plugin, snapshot, output })
    }

    pub fn collect(&mut self, collection: Collection) -> Result<(), String> {
        let Running { plugin, snapshot, output } = self;
        snapshot.update(collection);
        let outcome = plugin.collect(snapshot, output);
        output.flush();
        snapshot.lookups.iter().for_each(Lookups::report);
        snapshot.subscribe_started();
        snapshot.forget_ended();
        labels::end_collection();
        outcome.map_err(|error| error.to_string())
    }

    pub fn respond(&mut self, path: &str, query: &str) -> Response {
        self.plugin.respond(&Request::new(path, query))
    }
}
