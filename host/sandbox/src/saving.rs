//! The host's side of the `state` interface.

use std::sync::Arc;

use wasmtime::Result;

use super::FailureKind;
use super::bindings::gaugelet::plugin::state::Host;
use super::budget::Charge;

pub struct PendingState {
    pub inherited: Option<Arc<[u8]>>,
    latest: Option<Arc<[u8]>>,
    is_taken: bool,
    limit: usize,
    charge: Charge,
}

impl PendingState {
    pub fn new(inherited: Option<Arc<[u8]>>, limit: usize, charge: Charge) -> PendingState {
        PendingState { inherited, latest: None, is_taken: false, limit, charge }
    }

    pub fn take(&mut self) -> Option<Arc<[u8]>> {
        self.latest.clone().filter(|_| !std::mem::replace(&mut self.is_taken, true))
    }
}

impl Host for PendingState {
    fn load(&mut self) -> Result<Option<Vec<u8>>> {
        Ok(self.latest.as_ref().or(self.inherited.as_ref()).map(|blob| blob.to_vec()))
    }

    fn save(&mut self, blob: Vec<u8>) -> Result<()> {
        if blob.len() > self.limit {
            let message = format!(
                "it saved {} bytes, over its state limit of {} bytes",
                blob.len(),
                self.limit
            );
            return Err(FailureKind::State.because(message).into());
        }
        // The last save is kept beside this one until the call has returned.
        let inherited = self.inherited.as_ref().map_or(0, |blob| blob.len());
        self.charge.set(inherited + 2 * blob.len())?;
        (self.latest, self.is_taken) = (Some(blob.into()), false);
        Ok(())
    }
}
