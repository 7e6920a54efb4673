//! A plugin's manifest, settings and grants.
//!
//! The host and the SDK's test harness share this crate, so that a test treats settings and grants as the
//! host will. It is not a stable interface.

pub mod files;
pub mod glob;
mod grants;
mod labels;
mod manifest;
pub mod names;
mod open_files;
pub mod patterns;
pub mod settings;
pub mod shapes;
pub mod text;
pub mod toml_text;
pub mod units;
pub mod version;

pub use self::grants::{Grants, is_sensitive};
pub use self::labels::IDENTITY_LABELS;
pub use self::manifest::{Manifest, ManifestError, Occasion};
pub use self::open_files::OPEN_FILES;
