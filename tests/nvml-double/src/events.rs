//! A card's `xids` is every XID that it has raised. A set gets only those from after its registration.

use std::ptr::without_provenance_mut;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use nvml_wrapper_sys::bindings::*;
use serde_json::Value;

use crate::put;
use crate::scenario::{self, Outcome, POLL_INTERVAL, card_index, field, handle, items};

#[derive(Clone, Default)]
struct Set {
    /// Its card's, whose index may change.
    uuid: Value,
    seen: usize,
}

static SETS: Mutex<Vec<Set>> = Mutex::new(Vec::new());

/// The card's index and the code. Events come even from a card whose calls hang or fail.
fn next_xid(set: &Set) -> Option<(usize, u64)> {
    let scenario = scenario::read();
    let mut cards = items(&scenario["cards"]).enumerate();
    let (index, card) = cards.find(|(_, card)| card["uuid"] == set.uuid)?;
    Some((index, card["xids"][set.seen].as_u64()?))
}

export! {
    fn nvmlEventSetCreate(out: &mut nvmlEventSet_t) {
        let mut sets = SETS.lock().unwrap();
        sets.push(Set::default());
        put(out, without_provenance_mut(sets.len()))
    }
    fn nvmlEventSetFree(_set: nvmlEventSet_t) { Ok(()) }
    fn nvmlDeviceRegisterEvents(device: nvmlDevice_t, _types: u64, set: nvmlEventSet_t) {
        let seen = items(&field(device, "/xids")?).count();
        let uuid = field(handle(card_index(device), None), "/uuid")?;
        put(&mut SETS.lock().unwrap()[set.addr() - 1], Set { uuid, seen })
    }
    fn nvmlEventSetWait_v2(set: nvmlEventSet_t, out: &mut nvmlEventData_t, timeout_ms: u32) {
        let own = SETS.lock().unwrap()[set.addr() - 1].clone();
        let deadline = Instant::now() + Duration::from_millis(timeout_ms.into());
        loop {
            if let Some((card, code)) = next_xid(&own) {
                SETS.lock().unwrap()[set.addr() - 1].seen += 1;
                out.device = handle(card, None);
                out.eventType = nvmlEventTypeXidCriticalError.into();
                return put(&mut out.eventData, code);
            }
            if Instant::now() >= deadline {
                return Err(nvmlReturn_enum_NVML_ERROR_TIMEOUT);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}
