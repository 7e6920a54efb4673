//! `gaugelet limit`

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::print;
use crate::config::docker_urls;
use crate::control::{Bound, Request, Target, Values, Weight};
use gaugelet_cgroupfs::layout::Layout;
use gaugelet_manifest::units::format_size;
use gaugelet_util::text::printable;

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

pub async fn run(flags: Flags) -> Result<()> {
    let target = Target::find(
        &Layout::of(Path::new("/")),
        &flags.target,
        &docker_urls(flags.docker, Path::new("/"))?,
    )
    .await?;
    let is_change = !flags.limits.is_empty();
    flags.limits.warn_of_minimum();
    let turn = target.take_turn()?;
    let old = target.read().await?;
    if is_change {
        target.apply(&flags.limits, flags.force).await.with_context(|| target.describe())?;
    }
    let new = target.read().await?;
    let differences = target.differences(&flags.limits, &old, &new);
    drop(turn);

    let mut text = format!("{}\n", printable(&target.describe()));
    for ((title, old), (_, new)) in rows(&old).into_iter().zip(rows(&new)) {
        let Some((old, new)) = old.zip(new) else { continue };
        text += &if is_change {
            format!("  {title:19}{old} -> {new}\n")
        } else {
            format!("  {title:19}{old}\n")
        };
    }
    if flags.limits.memory().is_some() && new.soft_memory == Some(Bound::Unlimited) {
        text += "This kernel keeps no soft limit on cgroup v1.\n";
    }
    print(text.as_bytes())?;

    let needs_force = flags.limits.memory().is_some()
        && old.hard_memory.is_some_and(|old| flags.limits.hard_memory(old, flags.force).is_none());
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

/// Each limit's title and value.
fn rows(values: &Values) -> [(&'static str, Option<String>); 5] {
    let memory = |bound: Option<Bound>| {
        Some(bound?.format_number("none", |bytes| format!("{bytes} ({})", format_size(bytes))))
    };
    let quota = values.quota.map(|quota| {
        let period = quota.period_micros;
        quota.micros.format_number("none", |micros| {
            format!("{micros}/{period} us ({} CPUs)", micros as f64 / period as f64)
        })
    });
    [
        match values.weight {
            Some(Weight::Shares(shares)) => ("CPU shares", Some(shares.to_string())),
            Some(Weight::V2(weight)) => ("CPU weight", Some(weight.to_string())),
            None => ("CPU weight", None),
        },
        ("CPU quota", quota),
        ("soft memory limit", memory(values.soft_memory)),
        ("hard memory limit", memory(values.hard_memory)),
        ("swap limit", memory(values.swap)),
    ]
}
