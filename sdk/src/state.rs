//! State that outlives a trap, an upgrade of the plugin and a restart of the daemon.
//!
//! Load it in [`configure`](crate::Plugin::configure), and save it when it changes. A save takes effect once
//! the call returns, and before its series are published. Workload numbers begin anew with the daemon, so
//! key what is saved by something else, such as a container's id.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;
use crate::host::state;

/// What was last saved with [`save`], or `None` if nothing ever was.
///
/// # Errors
/// If it does not fit `T`, as what an earlier version saved may not. Returning that from `configure`
/// keeps the state, and any version that is running, as they are.
pub fn load<T: DeserializeOwned>() -> Result<Option<T>> {
    let parsed = load_bytes().map(|bytes| serde_json::from_slice(&bytes)).transpose();
    Ok(parsed.map_err(|error| format!("its saved state does not fit: {error}"))?)
}

/// Saves a value as JSON. The host stops a plugin whose state is over its limit.
///
/// # Errors
/// If JSON cannot hold it, as with a map whose keys are tuples.
pub fn save(value: &impl Serialize) -> Result<()> {
    save_bytes(&serde_json::to_vec(value)?);
    Ok(())
}

/// As [`load`], in any encoding.
pub fn load_bytes() -> Option<Vec<u8>> {
    state::load()
}

/// As [`save`], in any encoding.
pub fn save_bytes(bytes: &[u8]) {
    state::save(bytes);
}
