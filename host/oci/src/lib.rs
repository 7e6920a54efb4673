//! Plugins in OCI registries, in the CNCF's layout for Wasm artifacts.
//!
//! [`pull`] gives an [`Artifact`] whose bytes match its digests. [`Trust`] decides whether it may be
//! compiled, and a [`Store`] keeps it for when the registry is down.

mod artifact;
pub mod child;
mod client;
mod pull;
mod push;
mod reference;
mod signature;
mod store;
mod trust;

pub use self::artifact::Artifact;
pub use self::child::pull;
pub use self::client::Settings;
pub use self::push::push;
pub use self::reference::{Reference, SCHEME};
pub use self::store::Store;
pub use self::trust::Trust;
