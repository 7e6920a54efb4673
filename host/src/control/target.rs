//! What `limit` acts on: a job, a cgroup or a Docker container.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::time::timeout;

use super::docker::Container;
use super::request::{Bound, Request};
use super::values::Values;
use super::{limits, names};
use gaugelet_cgroupfs::layout::{Cgroup, Layout};
use gaugelet_sources::container_id;
use gaugelet_util::lock;

const LOCK_TIMEOUT: Duration = Duration::from_secs(60);
/// How long Docker has to say that a job's name is a container's too.
const RIVAL_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Target {
    /// Empty for a container on another machine.
    cgroup: Cgroup,
    container: Option<Container>,
}

fn job_name(path: &str) -> Option<&str> {
    path.rsplit('/').next().filter(|name| names::is_job(name))
}

/// The cgroup at a path. A job's or a container's is found whole, even where its path differs by hierarchy.
pub fn resolve_path(layout: &Layout, given: &Path) -> Result<Cgroup> {
    let cgroup = layout.existing(given).with_context(|| format!("cgroup {}", given.display()))?;
    let whole = [job_name, container_id].into_iter().find_map(|key| {
        let own = key(cgroup.path())?;
        layout.search(key).remove(own)
    });
    Ok(whole.unwrap_or(cgroup))
}

impl Target {
    pub async fn find(layout: &Layout, word: &str, docker_urls: &[String]) -> Result<Target> {
        let of_container = |container: Container| {
            ensure!(container.is_running, "container {} is not running", container.name);
            Ok(Target {
                cgroup: layout.search(container_id).remove(&container.id).unwrap_or_default(),
                container: Some(container),
            })
        };
        if let Some(name) = word.strip_prefix("docker:") {
            return of_container(
                find_container(docker_urls, name)
                    .await?
                    .with_context(|| format!("no container `{name}`"))?,
            );
        }
        if let Some(name) = word.strip_prefix("job:") {
            return Ok(Target {
                cgroup: find_job(layout, name)?
                    .with_context(|| format!("no running job `{name}`"))?,
                container: None,
            });
        }
        if !word.starts_with('/') {
            if let Some(cgroup) = find_job(layout, word)? {
                let rival = timeout(RIVAL_TIMEOUT, find_container(docker_urls, word)).await;
                if matches!(rival, Ok(Ok(Some(rival))) if rival.name == word && rival.is_running) {
                    bail!(
                        "`{word}` is both a job and a container; say job:{word} or docker:{word}"
                    );
                }
                return Ok(Target { cgroup, container: None });
            }
            let unknown = format!(
                "no running job or container is called `{word}`, and a cgroup's path begins with /"
            );
            return of_container(
                find_container(docker_urls, word)
                    .await
                    .context(unknown.clone())?
                    .context(unknown)?,
            );
        }
        let cgroup = resolve_path(layout, word.as_ref())?;
        if let Some(id) = container_id(cgroup.path())
            && let Ok(Some(container)) = find_container(docker_urls, id).await
        {
            return of_container(container);
        }
        Ok(Target { cgroup, container: None })
    }

    pub fn describe(&self) -> String {
        match &self.container {
            Some(container) => format!("container {}", container.name),
            None => format!("cgroup {}", self.cgroup.path()),
        }
    }

    /// Waits for other calls on this target. They wait in turn until the result is dropped.
    pub fn take_turn(&self) -> Result<File> {
        // A container that we cannot see has no file to lock, and our own binary is one that every call can.
        let node = self.cgroup.with("memory").or(self.cgroup.0.first());
        let path = node.map_or("/proc/self/exe".into(), |node| {
            node.directory.join(if node.hierarchy.is_v2() { "cgroup.controllers" } else { "tasks" })
        });
        let locked =
            File::open(&path).and_then(|file| lock::within(&file, LOCK_TIMEOUT).map(|()| file));
        locked.with_context(|| format!("cannot lock {}", path.display()))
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

    /// A phrase for each way in which the change from `old` to `new` is not what was asked for.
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

    /// The hard limits that bind a container, whatever its engine says.
    fn read_container_cgroup(&self) -> Values {
        // crun keeps the processes, and may keep their limits, one cgroup further down.
        let inner = Cgroup(self.cgroup.0.iter().map(|node| node.child("container")).collect());
        let both = [&self.cgroup, &inner].map(limits::read);
        Values {
            quota: both.iter().filter_map(|one| one.quota).min_by_key(|one| one.in_usual_period()),
            hard_memory: both.iter().filter_map(|one| one.hard_memory).min(),
            ..Values::default()
        }
    }
}

fn find_job(layout: &Layout, word: &str) -> Result<Option<Cgroup>> {
    let named =
        layout.search(|path| job_name(path).filter(|name| names::is_job_called(name, word)));
    let mut running: Vec<Cgroup> =
        named.into_values().filter(|cgroup| !cgroup.pids().is_empty()).collect();
    let paths: Vec<&str> = running.iter().map(Cgroup::path).collect();
    ensure!(
        paths.len() <= 1,
        "{} jobs are called `{word}`; name one of: {}",
        paths.len(),
        paths.join(" ")
    );
    Ok(running.pop())
}

/// An engine that does not answer is an error only if no other has the container.
async fn find_container(urls: &[String], word: &str) -> Result<Option<Container>> {
    let mut outcome = Ok(None);
    for url in urls {
        match Container::find(url, word).await {
            Ok(None) => {}
            Ok(found) => return Ok(found),
            Err(error) => outcome = Err(error),
        }
    }
    outcome
}
