//! The daemon's history as the commands see it. The crate `gaugelet-history` has the store itself.

mod demand;
mod gaps;
mod recorder;
mod views;

pub use self::demand::container_rows;
pub use self::gaps::Contents;
pub use self::recorder::Recorder;
