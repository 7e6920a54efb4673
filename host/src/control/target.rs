//! What `limit` acts on: a job, a cgroup or a Docker container.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use gaugelet_cgroupfs::layout::{Cgroup, Layout};
use gaugelet_sources::container_id;
use gaugelet_util::lock;
use tokio::time::timeout;

use super::docker::Container;
use super::request::{Bound, Request};
use super::values::Values;
use super::{limits, names};

const LOCK_TIMEOUT: Duration = Duration::from_secs(60);
/// How long Docker has to say that a job's name is a container's too.
const NAME_CLASH_TIMEOUT: Duration = Duration::from_secs(1);

pub struct LimitTarget {
    /// Empty for a container on another machine.
    cgroup: Cgroup,
    container: Option<Container>,
}

fn job_name(path: &str) -> Option<&str> {
    path.rsplit('/').next().filter(|name| names::is_job(name))
}

/// Finds the cgroup at a path. A job or a container is found in every hierarchy, even where its path differs.
pub fn resolve_path(layout: &Layout, given: &Path) -> Result<Cgroup> {
    let cgroup = layout.existing(given).with_context(|| format!("cgroup {}", given.display()))?;
    let merged = [job_name, container_id].into_iter().find_map(|key| {
        let own = key(cgroup.path())?;
        layout.search(key).remove(own)
    });
    Ok(merged.unwrap_or(cgroup))
}

impl LimitTarget {
    /// `name` is `docker:NAME`, `job:NAME`, a cgroup's path, or the bare name of a job or a container.
    pub async fn find(layout: &Layout, name: &str, docker_urls: &[String]) -> Result<LimitTarget> {
        if let Some(name) = name.strip_prefix("docker:") {
            let container = find_container(docker_urls, name).await?;
            let container = container.with_context(|| format!("no container `{name}`"))?;
            LimitTarget::of_container(layout, container)
        } else if let Some(name) = name.strip_prefix("job:") {
            let cgroup =
                find_job(layout, name)?.with_context(|| format!("no running job `{name}`"))?;
            Ok(LimitTarget { cgroup, container: None })
        } else if name.starts_with('/') {
            LimitTarget::find_by_path(layout, Path::new(name), docker_urls).await
        } else {
            LimitTarget::find_by_name(layout, name, docker_urls).await
        }
    }

    async fn find_by_path(layout: &Layout, path: &Path, urls: &[String]) -> Result<LimitTarget> {
        let cgroup = resolve_path(layout, path)?;
        if let Some(id) = container_id(cgroup.path())
            && let Ok(Some(container)) = find_container(urls, id).await
        {
            return LimitTarget::of_container(layout, container);
        }
        Ok(LimitTarget { cgroup, container: None })
    }

    async fn find_by_name(layout: &Layout, name: &str, urls: &[String]) -> Result<LimitTarget> {
        if let Some(cgroup) = find_job(layout, name)? {
            let namesake = timeout(NAME_CLASH_TIMEOUT, find_container(urls, name)).await;
            if let Ok(Ok(Some(container))) = namesake
                && container.name == name
                && container.is_running
            {
                bail!("`{name}` is both a job and a container; say job:{name} or docker:{name}");
            }
            return Ok(LimitTarget { cgroup, container: None });
        }
        let unknown = || {
            format!(
                "no running job or container is called `{name}`, and a cgroup's path begins with /"
            )
        };
        let container = find_container(urls, name).await.with_context(unknown)?;
        LimitTarget::of_container(layout, container.with_context(unknown)?)
    }

    fn of_container(layout: &Layout, container: Container) -> Result<LimitTarget> {
        ensure!(container.is_running, "container {} is not running", container.name);
        let cgroup = layout.search(container_id).remove(&container.id).unwrap_or_default();
        Ok(LimitTarget { cgroup, container: Some(container) })
    }

    pub fn describe(&self) -> String {
        match &self.container {
            Some(container) => format!("container {}", container.name),
            None => format!("cgroup {}", self.cgroup.path()),
        }
    }

    /// Keeps other `limit` commands off this target until the returned file is dropped.
    pub fn lock(&self) -> Result<File> {
        let path = match self.cgroup.with("memory").or(self.cgroup.nodes.first()) {
            Some(node) if node.hierarchy.is_v2() => node.directory.join("cgroup.controllers"),
            Some(node) => node.directory.join("tasks"),
            // A container on another machine has no file here, but every call can lock our binary.
            None => "/proc/self/exe".into(),
        };
        lock::open(&path, LOCK_TIMEOUT).with_context(|| format!("cannot lock {}", path.display()))
    }

    pub async fn read(&self) -> Result<Values> {
        match &self.container {
            Some(container) => container.read().await,
            None => Ok(limits::read(&self.cgroup)),
        }
    }

    pub async fn apply(&self, request: &Request, may_lower: bool) -> Result<()> {
        match &self.container {
            Some(container) => container.apply(request, may_lower).await,
            None => {
                limits::ensure_quota_fits(&self.cgroup, request)?;
                limits::apply(&self.cgroup, request, may_lower)
            }
        }
    }

    /// Describes each way in which the change from `old` to `new` is not what was asked for.
    pub fn differences(&self, request: &Request, old: &Values, new: &Values) -> Vec<String> {
        let mut differences = new.differences(request);
        if differences.is_empty() && self.container.is_some() {
            let in_kernel = self.read_container_cgroup().differences(request);
            differences.extend(in_kernel.iter().map(|phrase| format!("in the kernel, {phrase}")));
        }
        if differences.is_empty()
            && request.memory().is_some()
            && old.swap_with_new_limit() != Bound::Unlimited
            && new.swap == Some(Bound::Unlimited)
            && limits::machine_has_swap()
        {
            differences.push("it can swap past its memory limit".to_owned());
        }
        differences
    }

    /// Reads the hard limits that bind a container from the kernel, whatever its engine says.
    fn read_container_cgroup(&self) -> Values {
        // crun keeps the processes, and may keep their limits, one cgroup further down.
        let inner = Cgroup {
            nodes: self.cgroup.nodes.iter().map(|node| node.child("container")).collect(),
        };
        let outer = limits::read(&self.cgroup);
        let inner = limits::read(&inner);
        let quotas = outer.quota.into_iter().chain(inner.quota);
        Values {
            quota: quotas.min_by_key(|quota| quota.in_usual_period()),
            hard_memory: outer.hard_memory.into_iter().chain(inner.hard_memory).min(),
            ..Values::default()
        }
    }
}

fn find_job(layout: &Layout, name: &str) -> Result<Option<Cgroup>> {
    let named = layout.search(|path| job_name(path).filter(|job| names::is_job_called(job, name)));
    let mut running: Vec<Cgroup> =
        named.into_values().filter(|cgroup| !cgroup.pids().is_empty()).collect();
    let paths: Vec<&str> = running.iter().map(Cgroup::path).collect();
    ensure!(
        paths.len() <= 1,
        "{} jobs are called `{name}`; name one of: {}",
        paths.len(),
        paths.join(" ")
    );
    Ok(running.pop())
}

/// An engine that does not answer is an error only if no other engine has the container.
async fn find_container(urls: &[String], name: &str) -> Result<Option<Container>> {
    let mut outcome = Ok(None);
    for url in urls {
        match Container::find(url, name).await {
            Ok(None) => {}
            Ok(found) => return Ok(found),
            Err(error) => outcome = Err(error),
        }
    }
    outcome
}
