//! What cgroup v2 demands of a job's parent. A cgroup can enable controllers for its children only
//! while it holds no processes, and a job that is put elsewhere must not escape the caller's limits.
//! <https://docs.kernel.org/admin-guide/cgroup-v2.html#no-internal-process-constraint>

use std::fs;
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use gaugelet_cgroupfs::layout::Node;
use rustix::io::Errno;

use super::files::{errno_of, write};
use super::names;
use super::owned::OwnedCgroup;
use super::request::UNLIMITED_FROM;

const SUBTREE_CONTROL: &str = "cgroup.subtree_control";
/// `memory` comes first, because the kernel refuses it if the cgroup has processes. The kernel would
/// accept `cpu` even then, and the cgroup could no longer have ordinary children.
const CONTROLLERS: [&str; 4] = ["memory", "cpu", "io", "pids"];

/// Enables every controller that it can for `parent`'s children. Fails if a `needed` one is not among them.
pub fn enable_controllers(parent: &Node, needed: &[&str]) -> Result<()> {
    if let Some(missing) = needed.iter().find(|controller| !parent.has(controller)) {
        bail!("{} has no {missing} controller", parent.directory.display());
    }
    let enabled = parent.read(SUBTREE_CONTROL).unwrap_or_default();
    for controller in CONTROLLERS {
        if !parent.has(controller) || enabled.split(' ').any(|other| other == controller) {
            continue;
        }
        let has_processes = parent.read("cgroup.procs").is_some_and(|pids| !pids.is_empty());
        let outcome = if has_processes && !is_real_root(parent) {
            Err(anyhow!(
                "{} holds other processes, so its children can have no controllers",
                parent.directory.display()
            ))
        } else {
            write(parent, SUBTREE_CONTROL, &format!("+{controller}"))
        };
        if needed.contains(&controller) {
            outcome?;
        }
    }
    Ok(())
}

/// The real root may hold processes. Unlike the root of a cgroup namespace, it has no `cgroup.type`.
pub fn is_real_root(node: &Node) -> bool {
    !node.directory.join("cgroup.type").exists()
}

/// Fails if a job directly beneath `ancestor` would escape a limit that binds `caller`.
///
/// `pids.max` is the exception, since systemd sets it on nearly every unit. The number of processes
/// that it still allows is returned, to become the job's own limit.
pub fn check_escape(caller: &Node, ancestor: &Node) -> Result<Option<u64>> {
    let mut pids_left = Vec::new();
    for node in caller.and_ancestors().take_while(|node| node.path != ancestor.path) {
        ensure!(!names::is_job(node.name()), "a cgroup beside {} would escape that job", node.path);
        let files = fs::read_dir(&node.directory)?
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok());
        if let Some(file) = files.filter(|file| is_limit_set(&node, file)).min() {
            bail!("a cgroup beside {} would escape its {file}", node.path);
        }
        let number = |file| node.read(file)?.parse::<u64>().ok();
        if let Some(max) = number("pids.max") {
            pids_left.push(max.saturating_sub(number("pids.current").unwrap_or(0)).max(1));
        }
    }
    Ok(pids_left.into_iter().min())
}

fn is_limit_set(node: &Node, file: &str) -> bool {
    let is_finite = |word: &str| word.parse::<f64>().is_ok_and(|n| n < UNLIMITED_FROM as f64);
    let text = || node.read(file).unwrap_or_default();
    match file {
        "pids.max" => false,
        "cpuset.cpus" | "cpuset.mems" => !text().is_empty(),
        // The second word is the period, which is always a number.
        "cpu.max" => text().split(' ').next().is_some_and(is_finite),
        _ if file.ends_with(".max") || file.ends_with(".high") => {
            text().split([' ', '\n', '=']).any(is_finite)
        }
        _ => false,
    }
}

/// A child of our original cgroup that we have moved into, so that the original holds no processes.
/// Dropping this moves us back.
pub struct WrapperLeaf {
    original: Node,
    leaf: OwnedCgroup,
}

impl WrapperLeaf {
    pub fn enter(original: &Node) -> Result<WrapperLeaf> {
        let leaf = OwnedCgroup::create(original, &names::for_wrapper())?;
        write(&leaf.node, "cgroup.procs", "0")?;
        Ok(WrapperLeaf { original: original.clone(), leaf })
    }

    fn leave(&self) -> Result<()> {
        let is_job = |directory: &Path| {
            directory.file_name().and_then(|name| name.to_str()).is_some_and(names::is_job)
        };
        let has_jobs = self.original.subtree().iter().any(|directory| is_job(directory));
        ensure!(!has_jobs, "another job needs its controllers");
        let enabled = self.original.read(SUBTREE_CONTROL).unwrap_or_default();
        for controller in enabled.split_whitespace().rev() {
            write(&self.original, SUBTREE_CONTROL, &format!("-{controller}"))?;
        }
        for pid in self.leaf.node.pids() {
            match write(&self.original, "cgroup.procs", &pid.to_string()) {
                // One of our child processes has ended meanwhile.
                Err(error) if errno_of(&error) == Some(Errno::SRCH) => {}
                other => other?,
            }
        }
        Ok(())
    }
}

impl Drop for WrapperLeaf {
    fn drop(&mut self) {
        if let Err(error) = self.leave() {
            tracing::warn!("cannot move back to {}: {error:#}", self.original.directory.display());
        }
    }
}
