//! TLS and authentication, from files that are reloaded while the daemon runs.

mod control;
pub(crate) mod credentials;
mod files;
mod guard;
mod passwords;
mod peer;
mod policy;
mod refusal;
mod sites;
mod tls;
mod web_config;

pub use self::control::Access;
pub use self::files::AccessFiles;
pub use self::guard::guard;
pub use self::peer::{Handshake, Peer};
pub use self::sites::{AllowedSites, Sites};
