//! Sorting the results of driver calls into readings, absences, failures and faults of the whole card.

use std::collections::BTreeSet;

use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::nvmlReturn_enum_NVML_ERROR_DEPRECATED as DEPRECATED;
use serde_json::Value;

use crate::gpu::protocol::{Fields, Keys};

pub type Outcome<T> = Result<T, NvmlError>;

/// Whether the library has no such call: it is too old for it, or has dropped it.
pub fn is_missing_call(error: &NvmlError) -> bool {
    use NvmlError::*;
    matches!(error, FailedToLoadSymbol(_) | FunctionNotFound | UnexpectedVariant(DEPRECATED))
}

/// The result of one call, or that of its `other` version if the library lacks it.
pub fn or_other<T>(first: Outcome<T>, other: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    first.or_else(|error| if is_missing_call(&error) { other() } else { Err(error) })
}

pub struct Gatherer<'a> {
    wanted: &'a Keys,
    pub fields: Fields,
    pub refused: BTreeSet<String>,
    /// The first error that means the whole device is unusable.
    pub fatal: Option<NvmlError>,
}

impl<'a> Gatherer<'a> {
    pub fn new(wanted: &'a Keys) -> Gatherer<'a> {
        Gatherer { wanted, fields: Fields::new(), refused: BTreeSet::new(), fatal: None }
    }

    pub fn wants_any(&self, keys: &[&str]) -> bool {
        self.fatal.is_none() && keys.iter().any(|key| self.wanted.contains(*key))
    }

    pub fn note_refusal<T>(&mut self, what: &str, result: &Outcome<T>) {
        if let Err(NvmlError::NoPermission) = result {
            self.refused.insert(what.to_owned());
        }
    }

    /// The result of a call that gives `keys`. If it failed, that is noted under them.
    pub fn check<T>(&mut self, keys: &[&str], result: Outcome<T>) -> Option<T> {
        use NvmlError::*;
        if let Some(key) = keys.first() {
            self.note_refusal(key, &result);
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

    pub fn always<T: Into<Value>>(&mut self, key: &str, result: Outcome<T>) {
        let value = self.check(&[key], result);
        self.fields.extend(value.map(|value| (key.to_owned(), value.into())));
    }

    pub fn one<T: Into<Value>>(&mut self, key: &str, call: impl FnOnce() -> Outcome<T>) {
        if self.wants_any(&[key]) {
            self.always(key, call());
        }
    }

    pub fn several<const N: usize>(
        &mut self,
        keys: [&str; N],
        call: impl FnOnce() -> Outcome<[Option<u64>; N]>,
    ) {
        if self.wants_any(&keys)
            && let Some(values) = self.check(&keys, call())
        {
            let pairs = keys.into_iter().zip(values);
            self.fields
                .extend(pairs.filter_map(|(key, value)| Some((key.to_owned(), value?.into()))));
        }
    }
}
