//! The only code that writes cgroups. `run` and `limit` use it, and nothing that a plugin can reach does.

mod docker;
mod files;
mod job;
mod limits;
mod names;
mod nesting;
mod oom_alarm;
mod owned;
mod placement;
mod request;
mod systemd;
mod target;
mod values;

pub use self::job::Job;
pub use self::request::{Bound, Request};
pub use self::target::{LimitTarget, resolve_path};
pub use self::values::{Quota, Values, Weight};
