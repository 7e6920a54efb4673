//! Waiting for XID events, on a thread for each card. The gravest faults also block the sampling thread.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, EventSet};
use parking_lot::Mutex;

use super::output::send;
use crate::gpu::protocol::Message;

const WAIT_MILLISECONDS: u32 = 5000;
/// A lost card may fail every wait at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
/// A failing card can raise events without end.
const PAUSE_AFTER_EVENT: Duration = Duration::from_millis(1);
/// What NVML reports for an XID that it cannot name.
const UNKNOWN_XID: u64 = 999;

/// The UUIDs of the cards that have a thread. The key is not the index, which can change.
#[derive(Clone, Default)]
pub struct Listeners(Arc<Mutex<BTreeSet<String>>>);

impl Listeners {
    /// Starts to listen to a card, unless that has been done.
    pub fn ensure(&self, device: &Device<'static>, uuid: &str) -> Result<(), NvmlError> {
        if self.0.lock().contains(uuid) {
            return Ok(());
        }
        // Each card has its own set, because the wrapper frees the whole set when one registration fails.
        let set = device.nvml().create_event_set()?;
        let set = device.register_events(EventTypes::CRITICAL_XID_ERROR, set);
        let set = set.map_err(|failure| failure.error)?;
        let owned_uuid = uuid.to_owned();
        let spawned = thread::Builder::new().spawn(move || listen(&set, &owned_uuid));
        spawned.map_err(|_| NvmlError::InsufficientMemory)?;
        self.0.lock().insert(uuid.to_owned());
        Ok(())
    }
}

fn listen(set: &EventSet<'_>, uuid: &str) {
    loop {
        let Ok(Some(xid)) = set.wait(WAIT_MILLISECONDS).map(|event| event.event_data) else {
            thread::sleep(PAUSE_AFTER_ERROR);
            continue;
        };
        let code = if let XidError::Value(code) = xid { code } else { UNKNOWN_XID };
        if send(&Message::Xid { uuid: uuid.to_owned(), code }).is_err() {
            return;
        }
        thread::sleep(PAUSE_AFTER_EVENT);
    }
}
