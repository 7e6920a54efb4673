//! The JSON file that says what the machine has. It is read at every call, so a test can change it.

use nvml_wrapper_sys::bindings::*;
use serde_json::Value;

pub type Outcome = Result<(), nvmlReturn_t>;

pub fn read() -> Value {
    serde_json::from_slice(&std::fs::read(std::env::var("NVML_DOUBLE_SCENARIO").unwrap()).unwrap())
        .unwrap()
}

/// Acts out an `error` code, a `hang` or a `crash`, of the driver or of one card.
pub fn misbehave(part: &Value) -> Outcome {
    if part["crash"] == true {
        std::process::abort();
    }
    if part["hang"] == true {
        loop {
            std::thread::park();
        }
    }
    part["error"].as_u64().map_or(Ok(()), |code| Err(code as nvmlReturn_t))
}

/// A handle is a card's index, and above that a MIG device's, each plus one.
pub fn handle(card: usize, instance: Option<usize>) -> nvmlDevice_t {
    std::ptr::without_provenance_mut((card + 1) | instance.map_or(0, |index| (index + 1) << 8))
}

pub fn card_index(handle: nvmlDevice_t) -> usize {
    (handle.addr() & 0xff) - 1
}

pub fn device(handle: nvmlDevice_t) -> Result<Value, nvmlReturn_t> {
    let mut scenario = read();
    misbehave(&scenario)?;
    let mut card = scenario["cards"][card_index(handle)].take();
    misbehave(&card)?;
    Ok(match (handle.addr() >> 8).checked_sub(1) {
        Some(instance) => card["mig"][instance].take(),
        None => card,
    })
}

/// What is at a JSON pointer in a device. Whatever the scenario leaves out is not supported.
pub fn field(handle: nvmlDevice_t, pointer: &str) -> Result<Value, nvmlReturn_t> {
    device(handle)?
        .pointer(pointer)
        .filter(|value| !value.is_null())
        .cloned()
        .ok_or(nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED)
}

pub fn number(handle: nvmlDevice_t, pointer: &str) -> Result<u64, nvmlReturn_t> {
    field(handle, pointer)?.as_u64().ok_or(nvmlReturn_enum_NVML_ERROR_UNKNOWN)
}
