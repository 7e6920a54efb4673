//! The table of containers' logs.

mod logs;

pub use self::logs::Logs;
