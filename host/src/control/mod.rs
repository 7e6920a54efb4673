//! The only code that writes cgroups. `run` and `limit` use it, and nothing that a plugin can reach does.

mod docker;
mod job;
mod limits;
mod names;
mod oom_alarm;
mod owned;
mod placement;
mod request;
mod systemd;
mod target;
mod values;

use std::fs::OpenOptions;
use std::io::Write;

use anyhow::{Context, Result};
use rustix::io::Errno;

pub use self::job::Job;
pub use self::request::{Bound, Request};
pub use self::target::{Target, resolve_path};
pub use self::values::{Values, Weight};
use gaugelet_cgroupfs::layout::Node;

fn write(node: &Node, file: &str, value: &str) -> Result<()> {
    let path = node.directory.join(file);
    let written = OpenOptions::new()
        .write(true)
        .open(&path)
        .and_then(|mut file| file.write_all(value.as_bytes()));
    written.with_context(|| format!("cannot write `{value}` to {}", path.display()))
}

/// Why a write failed.
fn errno_of(error: &anyhow::Error) -> Option<Errno> {
    error.downcast_ref().and_then(Errno::from_io_error)
}
