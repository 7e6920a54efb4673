//! The JSON file that says what the machine has. It is read at every call, so a test can change it.
//!
//! | Key of the scenario | Meaning |
//! |---|---|
//! | `driver`, `cards` | The version, and each card. What a card leaves out is not supported. |
//! | `error`, `hang`, `crash` | A fault of every call. A card can have these too. A hung call creates `SCENARIO.hung-PID`. |
//! | `pid_namespace` | The one that the processes are in. A caller in another is told of none. |
//! | `mig_monitor` | False for a caller without that capability. |
//! | `start_ms` | How long starting takes, as without persistence mode. |
//! | `wide_process_struct` | The `_v3` lists have the entries of early R535. |
//! | `drops_deprecated` | The calls that CUDA 13 deprecates are gone. |

use std::time::{Duration, SystemTime};

use nvml_wrapper_sys::bindings::*;
use serde_json::Value;

pub type Outcome<T = ()> = Result<T, nvmlReturn_t>;

pub const INVALID_ARGUMENT: nvmlReturn_t = nvmlReturn_enum_NVML_ERROR_INVALID_ARGUMENT;
pub const NOT_SUPPORTED: nvmlReturn_t = nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED;
pub const NO_PERMISSION: nvmlReturn_t = nvmlReturn_enum_NVML_ERROR_NO_PERMISSION;
pub const NOT_FOUND: nvmlReturn_t = nvmlReturn_enum_NVML_ERROR_NOT_FOUND;
pub const INSUFFICIENT_SIZE: nvmlReturn_t = nvmlReturn_enum_NVML_ERROR_INSUFFICIENT_SIZE;

/// Between looks at the file, in a call that waits for it to change.
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub fn path() -> String {
    std::env::var("NVML_DOUBLE_SCENARIO").unwrap()
}

pub fn read() -> Value {
    serde_json::from_slice(&std::fs::read(path()).unwrap()).unwrap()
}

/// The part of the scenario at a JSON pointer, once it has acted out its `error` code, `hang` or `crash`.
pub fn act_out(pointer: &str) -> Outcome<Value> {
    loop {
        let part = read().pointer_mut(pointer).ok_or(INVALID_ARGUMENT)?.take();
        if part["crash"] == true {
            std::process::abort();
        }
        if part["hang"] != true {
            return part["error"].as_u64().map_or(Ok(part), |code| Err(code as nvmlReturn_t));
        }
        // The directory may be read-only, and then no test looks for this file.
        _ = std::fs::write(format!("{}.hung-{}", path(), std::process::id()), "");
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// A handle is a card's index, and above that a MIG device's, each plus one.
pub fn handle(card: usize, instance: Option<usize>) -> nvmlDevice_t {
    std::ptr::without_provenance_mut((card + 1) | instance.map_or(0, |index| (index + 1) << 8))
}

pub fn card_index(handle: nvmlDevice_t) -> usize {
    (handle.addr() & 0xff) - 1
}

pub fn mig_index(handle: nvmlDevice_t) -> Option<usize> {
    (handle.addr() >> 8).checked_sub(1)
}

/// The whole card, whichever kind of handle it is.
pub fn card(handle: nvmlDevice_t) -> Outcome<Value> {
    act_out("")?;
    act_out(&format!("/cards/{}", card_index(handle)))
}

pub fn device(handle: nvmlDevice_t) -> Outcome<Value> {
    let mut card = card(handle)?;
    Ok(match mig_index(handle) {
        Some(instance) => card["mig"][instance].take(),
        None => card,
    })
}

/// What is at a JSON pointer in a device. The text `denied` stands for a refusal.
pub fn field(handle: nvmlDevice_t, pointer: &str) -> Outcome<Value> {
    match device(handle)?.pointer_mut(pointer).map(Value::take) {
        None | Some(Value::Null) => Err(NOT_SUPPORTED),
        Some(value) if value == "denied" => Err(NO_PERMISSION),
        Some(value) => Ok(value),
    }
}

pub fn number(handle: nvmlDevice_t, pointer: &str) -> Outcome<u64> {
    field(handle, pointer)?.as_u64().ok_or(nvmlReturn_enum_NVML_ERROR_UNKNOWN)
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// For what concerns all of a MIG card's instances.
pub fn need_mig_monitor(handle: nvmlDevice_t) -> Outcome {
    let is_parent = mig_index(handle).is_none() && card(handle)?["mig"].is_array();
    if is_parent && read()["mig_monitor"] == false { Err(NO_PERMISSION) } else { Ok(()) }
}

pub fn deprecated() -> Outcome {
    if read()["drops_deprecated"] == true {
        Err(nvmlReturn_enum_NVML_ERROR_DEPRECATED)
    } else {
        Ok(())
    }
}

pub fn now_micros() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64
}
