//! `gaugelet limit`, which shows or changes the limits of a job, a cgroup or a container.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Args;
use gaugelet_cgroupfs::layout::Layout;
use gaugelet_manifest::units::format_size;
use gaugelet_util::text::printable;

use super::console::print;
use crate::config::docker_urls;
use crate::control::{Bound, LimitTarget, Quota, Request, Values, Weight};

#[derive(Args)]
pub struct Flags {
    /// A job's name or the pid of its `gaugelet run`, a container's name or id, or a cgroup's path
    target: String,
    #[command(flatten)]
    limits: Request,
    /// Lower the hard memory limit, or set a first one, which can kill the job
    #[arg(long, requires = "memory")]
    force: bool,
    /// Docker engine to ask; repeatable [default: DOCKER_HOST, else the usual sockets]
    #[arg(long, value_name = "URL|none")]
    docker: Vec<String>,
}

/// One line of the output.
struct Row {
    title: &'static str,
    /// `None` if the target has no controller for this limit.
    value: Option<String>,
}

pub async fn run(flags: Flags) -> Result<()> {
    let root = Path::new("/");
    let request = &flags.limits;
    let docker_urls = docker_urls(flags.docker, root)?;
    let target = LimitTarget::find(&Layout::of(root), &flags.target, &docker_urls).await?;
    request.warn_if_below_minimum();

    let lock = target.lock()?;
    let old = target.read().await?;
    if !request.is_empty() {
        target.apply(request, flags.force).await.with_context(|| target.describe())?;
    }
    let new = target.read().await?;
    let differences = target.differences(request, &old, &new);
    drop(lock);

    print(format_limits(&target, request, &old, &new).as_bytes())?;
    let needs_force = request.memory().is_some()
        && old.hard_memory.is_some_and(|old| request.hard_memory(old, flags.force).is_none());
    let remedy = if needs_force {
        "; a lower hard limit can kill the job, so only --force lowers it"
    } else {
        ""
    };
    ensure!(
        differences.is_empty(),
        "{}: {}{remedy}",
        target.describe(),
        differences.join(", and ")
    );
    Ok(())
}

fn format_limits(target: &LimitTarget, request: &Request, old: &Values, new: &Values) -> String {
    let mut text = format!("{}\n", printable(&target.describe()));
    for (old_row, new_row) in rows(old).into_iter().zip(rows(new)) {
        let (Some(old_value), Some(new_value)) = (old_row.value, new_row.value) else { continue };
        text += &format!("  {:19}{old_value}", old_row.title);
        if !request.is_empty() {
            text += &format!(" -> {new_value}");
        }
        text.push('\n');
    }
    if request.memory().is_some() && new.soft_memory == Some(Bound::Unlimited) {
        text += "This kernel keeps no soft limit on cgroup v1.\n";
    }
    text
}

fn rows(values: &Values) -> [Row; 5] {
    [
        match values.weight {
            Some(Weight::Shares(n)) => Row { title: "CPU shares", value: Some(n.to_string()) },
            Some(Weight::V2(n)) => Row { title: "CPU weight", value: Some(n.to_string()) },
            None => Row { title: "CPU weight", value: None },
        },
        Row { title: "CPU quota", value: values.quota.map(format_quota) },
        Row { title: "soft memory limit", value: values.soft_memory.map(format_memory) },
        Row { title: "hard memory limit", value: values.hard_memory.map(format_memory) },
        Row { title: "swap limit", value: values.swap.map(format_memory) },
    ]
}

fn format_quota(quota: Quota) -> String {
    let period = quota.period_micros;
    quota
        .micros
        .format(|micros| format!("{micros}/{period} us ({} CPUs)", micros as f64 / period as f64))
}

fn format_memory(limit: Bound) -> String {
    limit.format(|bytes| format!("{bytes} ({})", format_size(bytes)))
}
