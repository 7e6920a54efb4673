//! Choosing what `run` measures: a new cgroup, the process tree, or an existing workload.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use gaugelet_cgroupfs::layout::Layout;
use gaugelet_sources::run::EngineClient;
use rustix::fs::{Access, access};
use tempfile::TempDir;

use super::flags::Flags;
use crate::control::Job;
use crate::wrapper::Target;

pub struct Setup {
    pub target: Target,
    /// The cgroups that were made for the command, if any.
    pub job: Option<Job>,
    /// How the target is measured, as the summary names it.
    pub method: &'static str,
}

/// If the command is a `docker run`, changes the flags to watch its container, since the client only
/// waits. If a `--cidfile` had to be added, returns its directory, which is removed when dropped.
pub fn follow_container(flags: &mut Flags) -> Result<Option<TempDir>> {
    if flags.is_watching() {
        return Ok(None);
    }
    let Some(client) = EngineClient::parse(&flags.command) else { return Ok(None) };
    ensure!(
        flags.limits.is_empty() && flags.cgroup_parent.is_none(),
        "--cpus, --memory and --cgroup-parent would hold only the client of `{}`, so the command was not started; \
         give them to the container, as in `gaugelet run -- docker run --memory 1g IMAGE`",
        client.name()
    );
    if !client.takes_cidfile() {
        return Ok(None);
    }
    if let Some(given) = client.cidfile() {
        flags.cidfile = Some(given);
        return Ok(None);
    }
    // Docker refuses a cid file that exists, so only the directory is made.
    let directory = make_cidfile_directory()?;
    let cidfile = directory.path().join(format!("{:032x}", fastrand::u128(..)));
    flags.command = client.with_cidfile(&cidfile);
    flags.cidfile = Some(cidfile);
    Ok(Some(directory))
}

fn make_cidfile_directory() -> Result<TempDir> {
    // A confined client, such as a snap's, can write only to /tmp.
    let parent = [PathBuf::from("/tmp"), env::temp_dir()]
        .into_iter()
        .find(|directory| access(directory, Access::WRITE_OK).is_ok())
        .context(
            "there is no temporary directory for the container's id; name a file with --cidfile",
        )?;
    // Under `sudo` another user makes the file, and we can remove it only from our own directory.
    let directory = TempDir::with_prefix_in("gaugelet-cid-", parent)?;
    fs::set_permissions(&directory, PermissionsExt::from_mode(0o1733))?;
    Ok(directory)
}

pub fn choose_target(flags: &Flags, root: &Path) -> Result<Setup> {
    let layout = Layout::of(root);
    let mut setup = if let Some(path) = &flags.cgroup {
        Setup { target: Target::cgroup(layout, path)?, job: None, method: "watched-cgroup" }
    } else if let Some(pid) = flags.pid {
        Setup { target: Target::process(layout, pid)?, job: None, method: "watched-cgroup" }
    } else if let Some(cidfile) = &flags.cidfile {
        let target = Target::container(layout, cidfile.clone());
        Setup { target, job: None, method: "watched-container" }
    } else {
        let job = create_job(flags, &layout)?;
        let method = match &job {
            Some(job) if job.is_in_systemd_scope() => "systemd-scope",
            Some(job) if job.cgroup.with("memory").is_some() => "cgroup",
            Some(_) => "cgroup+process-tree",
            None => "process-tree",
        };
        Setup { target: Target::command(layout, job.as_ref()), job, method }
    };
    setup.target.name = flags.name.clone();
    setup.target.temp_dir = temp_dir(flags, root);
    Ok(setup)
}

/// Returns `None` if no cgroup can be made and the flags do not need one.
fn create_job(flags: &Flags, layout: &Layout) -> Result<Option<Job>> {
    ensure!(
        layout.root == Path::new("/"),
        "--root can only be used with --cgroup, --pid or --cidfile"
    );
    flags.limits.warn_if_below_minimum();
    let parent = flags.cgroup_parent.as_deref();
    match Job::create(layout, parent, flags.name.as_deref(), &flags.limits) {
        Ok(job) => Ok(Some(job)),
        Err(error) if parent.is_some() => Err(error),
        Err(error) if !flags.limits.is_empty() => bail!(
            "the limits cannot be set, so the command was not started: {error:#}; \
             they need root, a delegated cgroup (see --cgroup-parent) or a systemd user session"
        ),
        Err(error) => {
            tracing::debug!("measuring the process tree: {error:#}");
            Ok(None)
        }
    }
}

/// The directory whose free space is reported. A container or a captured tree has other files than
/// ours, so for those there is no default.
fn temp_dir(flags: &Flags, root: &Path) -> Option<PathBuf> {
    if flags.temp_dir.is_some() {
        return flags.temp_dir.clone();
    }
    if root != Path::new("/") || flags.cidfile.is_some() {
        return None;
    }
    Some(env::temp_dir()).filter(|directory| directory.is_dir())
}
