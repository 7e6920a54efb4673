//! The host's side of the `state` interface.

use std::sync::Arc;

use wasmtime::Result;

use crate::bindings::gaugelet::plugin::state::Host;
use crate::budget::Charge;
use crate::failure::FailureKind;

pub struct StateHost {
    /// The state that the instance was started with.
    pub inherited: Option<Arc<[u8]>>,
    latest: Option<Arc<[u8]>>,
    /// The latest save, until the instance's owner takes it to store it.
    pub unstored: Option<Arc<[u8]>>,
    limit: usize,
    charge: Charge,
}

impl StateHost {
    pub fn new(inherited: Option<Arc<[u8]>>, limit: usize, charge: Charge) -> StateHost {
        StateHost { inherited, latest: None, unstored: None, limit, charge }
    }
}

impl Host for StateHost {
    fn load(&mut self) -> Result<Option<Vec<u8>>> {
        Ok(self.latest.as_ref().or(self.inherited.as_ref()).map(|blob| blob.to_vec()))
    }

    fn save(&mut self, blob: Vec<u8>) -> Result<()> {
        let size = blob.len();
        if size > self.limit {
            let message =
                format!("it saved {size} bytes, over its state limit of {} bytes", self.limit);
            return Err(FailureKind::State.because(message).into());
        }
        // The size counts twice, because the previous save is kept until the call has returned.
        let inherited = self.inherited.as_ref().map_or(0, |blob| blob.len());
        self.charge.set(inherited + 2 * size)?;
        self.latest = Some(blob.into());
        self.unstored = self.latest.clone();
        Ok(())
    }
}
