//! What NVML's errors mean.

use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::nvmlReturn_enum_NVML_ERROR_DEPRECATED as DEPRECATED;

use crate::gpu::protocol::Fault;

pub type NvmlResult<T> = Result<T, NvmlError>;

/// Whether the library lacks the function, because the library is too old or has dropped it.
pub fn is_missing_call(error: &NvmlError) -> bool {
    use NvmlError::*;
    matches!(error, FailedToLoadSymbol(_) | FunctionNotFound | UnexpectedVariant(DEPRECATED))
}

/// Returns `first`, or calls another version of the function if the library lacks the first version.
pub fn or_if_missing<T>(
    first: NvmlResult<T>,
    other: impl FnOnce() -> NvmlResult<T>,
) -> NvmlResult<T> {
    match first {
        Err(error) if is_missing_call(&error) => other(),
        result => result,
    }
}

pub fn to_fault(error: &NvmlError) -> Fault {
    let reason = match error {
        NvmlError::LibloadingError(cause) => {
            return Fault { lacks_library: true, ..Fault::new(Fault::NO_DRIVER, cause) };
        }
        NvmlError::LibraryNotFound | NvmlError::DriverNotLoaded => Fault::NO_DRIVER,
        NvmlError::GpuLost => "lost",
        NvmlError::ResetRequired => "reset_required",
        NvmlError::LibRmVersionMismatch => "version_mismatch",
        NvmlError::NoPermission | NvmlError::OperatingSystem => "no_permission",
        _ => "error",
    };
    Fault::new(reason, error)
}
