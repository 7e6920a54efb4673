//! Collecting one device's readings. A call gives a value, is unsupported, fails, or shows that the device is down.

use std::collections::BTreeSet;

use nvml_wrapper::error::NvmlError;
use serde_json::Value;

use super::errors::{NvmlResult, is_missing_call};
use crate::gpu::protocol::{Fields, Keys};

pub struct Readings<'a> {
    wanted: &'a Keys,
    pub fields: Fields,
    /// The readings for which the driver denied permission.
    pub refused: BTreeSet<String>,
    /// The first error that means the whole device is unusable.
    pub fatal: Option<NvmlError>,
}

impl<'a> Readings<'a> {
    pub fn new(wanted: &'a Keys) -> Readings<'a> {
        Readings { wanted, fields: Fields::new(), refused: BTreeSet::new(), fatal: None }
    }

    pub fn wants_any(&self, keys: &[&str]) -> bool {
        self.fatal.is_none() && keys.iter().any(|key| self.wanted.contains(*key))
    }

    pub fn record_if_denied<T>(&mut self, what: &str, result: &NvmlResult<T>) {
        if let Err(NvmlError::NoPermission) = result {
            self.refused.insert(what.to_owned());
        }
    }

    /// Returns the value of a call that reads `keys`, or records its error under those keys.
    pub fn check<T>(&mut self, keys: &[&str], result: NvmlResult<T>) -> Option<T> {
        use NvmlError::*;
        if let Some(key) = keys.first() {
            self.record_if_denied(key, &result);
        }
        match result {
            Ok(value) => return Some(value),
            // Old drivers call a field that they do not know an invalid argument.
            Err(NotSupported | NoPermission | InvalidArg | NotFound | NoData) => {}
            Err(error) if is_missing_call(&error) => {}
            Err(
                error @ (GpuLost | ResetRequired | LibRmVersionMismatch | DriverNotLoaded
                | Uninitialized),
            ) => {
                self.fatal.get_or_insert(error);
            }
            Err(_) => self.fields.extend(keys.iter().map(|key| (key.to_string(), Value::Null))),
        }
        None
    }

    /// Records a result, whether or not its key is wanted.
    pub fn record<T: Into<Value>>(&mut self, key: &str, result: NvmlResult<T>) {
        if let Some(value) = self.check(&[key], result) {
            self.fields.insert(key.to_owned(), value.into());
        }
    }

    /// Makes the call if its key is wanted.
    pub fn read<T: Into<Value>>(&mut self, key: &str, call: impl FnOnce() -> NvmlResult<T>) {
        if self.wants_any(&[key]) {
            self.record(key, call());
        }
    }

    /// Makes a call that gives several values, if any of their keys is wanted.
    pub fn read_many<const N: usize>(
        &mut self,
        keys: [&str; N],
        call: impl FnOnce() -> NvmlResult<[Option<u64>; N]>,
    ) {
        if self.wants_any(&keys)
            && let Some(values) = self.check(&keys, call())
        {
            for (key, value) in keys.into_iter().zip(values) {
                if let Some(value) = value {
                    self.fields.insert(key.to_owned(), value.into());
                }
            }
        }
    }
}
