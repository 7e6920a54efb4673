//! A stand-in for `libnvidia-ml.so.1`, which acts out the [`scenario`] that `NVML_DOUBLE_SCENARIO` names.
//! Its types are bindgen's, from NVIDIA's header.
#![allow(unsafe_code, non_snake_case, reason = "it exports NVML's C functions")]

/// Exports functions whose bodies give an `Outcome`.
macro_rules! export {
    ($(fn $name:ident($($parameter:ident: $kind:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($parameter: $kind),*) -> nvmlReturn_t {
            fn body($($parameter: $kind),*) -> Outcome $body
            body($($parameter),*).err().unwrap_or(nvmlReturn_enum_NVML_SUCCESS)
        }
    )*};
}

mod devices;
mod events;
mod gpm;
mod mig;
mod processes;
mod scenario;

use std::ffi::c_char;
use std::fs::File;
use std::time::Duration;

use nvml_wrapper_sys::bindings::*;
use scenario::{INSUFFICIENT_SIZE, Outcome, act_out, handle};
use serde_json::Value;

fn put<T>(out: &mut T, value: T) -> Outcome {
    *out = value;
    Ok(())
}

fn put_text(out: *mut c_char, length: u32, text: &Value) -> Outcome {
    let bytes = [text.as_str().unwrap().as_bytes(), b"\0"].concat();
    if bytes.len() > length as usize {
        return Err(INSUFFICIENT_SIZE);
    }
    // SAFETY: the caller said that there is room for this many.
    unsafe { out.copy_from(bytes.as_ptr().cast(), bytes.len()) };
    Ok(())
}

/// NVML's two-call protocol: a buffer that is too small is told the size needed.
fn put_list<T>(out: *mut T, count: &mut u32, items: Vec<T>) -> Outcome {
    if (std::mem::replace(count, items.len() as u32) as usize) < items.len() {
        return Err(INSUFFICIENT_SIZE);
    }
    // SAFETY: the caller said that there is room for this many.
    items.into_iter().enumerate().for_each(|(index, item)| unsafe { out.add(index).write(item) });
    Ok(())
}

/// Most structs' versions hold their size too.
fn version_of<T>(number: u32) -> u32 {
    size_of::<T>() as u32 | (number << 24)
}

fn check_version(given: u32, expected: u32) -> Outcome {
    if given == expected {
        Ok(())
    } else {
        Err(nvmlReturn_enum_NVML_ERROR_ARGUMENT_VERSION_MISMATCH)
    }
}

export! {
    fn nvmlInit_v2() {
        std::thread::sleep(Duration::from_millis(act_out("")?["start_ms"].as_u64().unwrap_or(0)));
        // The library pins the driver by holding its device files open. The scenario's folder stands for those.
        let path = scenario::path();
        std::mem::forget(std::path::Path::new(&path).parent().map(File::open));
        Ok(())
    }
    fn nvmlSystemGetDriverVersion(out: *mut c_char, length: u32) { put_text(out, length, &scenario::read()["driver"]) }
    fn nvmlDeviceGetCount_v2(out: &mut u32) { put(out, scenario::items(&act_out("")?["cards"]).count() as u32) }
    fn nvmlDeviceGetHandleByIndex_v2(index: u32, out: &mut nvmlDevice_t) {
        scenario::card(handle(index as usize, None))?;
        put(out, handle(index as usize, None))
    }
}
