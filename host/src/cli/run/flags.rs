//! The flags of `gaugelet run`.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::PathBuf;

use clap::{ArgGroup, Args};

use crate::config::{CollectFlags, PushFlags};
use crate::control::Request;

#[derive(Args)]
#[command(group(ArgGroup::new("watched").conflicts_with_all(["cpus", "memory", "cgroup_parent"])))]
pub struct Flags {
    #[command(flatten)]
    pub(super) limits: Request,
    /// Make the cgroup beneath this one, and not beneath the caller's
    #[arg(long, value_name = "PATH")]
    pub(super) cgroup_parent: Option<PathBuf>,
    /// Watch this cgroup, and make none
    #[arg(long, value_name = "PATH", group = "watched")]
    pub(super) cgroup: Option<PathBuf>,
    /// Watch the cgroup of this process
    #[arg(long, value_name = "PID", group = "watched")]
    pub(super) pid: Option<u32>,
    /// Watch the container whose id is, or will be, in this file
    #[arg(long, value_name = "FILE", group = "watched")]
    pub(super) cidfile: Option<PathBuf>,
    /// Stop watching after this many samples
    #[arg(long, value_name = "N", requires = "watched")]
    pub(super) count: Option<NonZeroU32>,
    /// The job's name, for the summary and for `limit` [default in the summary: the program's]
    #[arg(long)]
    pub(super) name: Option<String>,
    /// Append the summary to this file as one line of JSON
    #[arg(long, value_name = "FILE")]
    pub(super) summary: Option<PathBuf>,
    /// Append the plugins' lines to this file, and not to stderr
    #[arg(long, short, value_name = "FILE")]
    pub(super) output: Option<PathBuf>,
    /// Write no lines and no summary to stderr
    #[arg(long, short)]
    pub(super) quiet: bool,
    /// The directory whose free space is reported [default: TMPDIR, else /tmp]
    #[arg(long, value_name = "DIR")]
    pub(super) temp_dir: Option<PathBuf>,
    #[command(flatten)]
    pub(super) collect: CollectFlags,
    /// The program and its arguments
    #[arg(trailing_var_arg = true, required_unless_present = "watched")]
    pub(super) command: Vec<OsString>,
    #[command(flatten)]
    pub(super) push: PushFlags,
}

impl Flags {
    /// Whether the flags name something to watch, in place of the command's own processes.
    pub(super) fn is_watching(&self) -> bool {
        self.cgroup.is_some() || self.pid.is_some() || self.cidfile.is_some()
    }
}
