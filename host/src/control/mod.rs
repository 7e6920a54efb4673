//! The only code that writes cgroups. `run` and `limit` use it, and nothing that a plugin can reach does.

mod docker;
mod job;
mod limits;
mod names;
mod owned;
mod placement;
mod systemd;
mod target;

use std::fs::OpenOptions;
use std::io::Write;

use anyhow::{Context, Result};

pub use self::job::Job;
pub use self::limits::{Bound, Request, Values};
pub use self::target::{Target, resolve_path};
use crate::sources::cgroup::layout::Node;

fn write(node: &Node, file: &str, value: &str) -> Result<()> {
    let path = node.directory.join(file);
    let written = OpenOptions::new()
        .write(true)
        .open(&path)
        .and_then(|mut file| file.write_all(value.as_bytes()));
    written.with_context(|| format!("cannot write `{value}` to {}", path.display()))
}
