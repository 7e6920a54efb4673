//! `gaugelet limit`

use std::path::Path;

use anyhow::{Context, Result};
use clap::Args;

use super::print;
use crate::config::docker_urls;
use crate::control::{Bound, Request, Target, Values};
use crate::sources::cgroup::layout::Layout;
use crate::text::printable;
use gaugelet_manifest::units::spell_size;

#[derive(Args)]
pub struct Flags {
    /// A job's name or the pid of its `gaugelet run`, a container's name or id, or a cgroup's path
    target: String,
    #[command(flatten)]
    limits: Request,
    /// Lower the hard memory limit too, which can kill the job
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
    let is_change = flags.limits.controllers().next().is_some();
    flags.limits.warn_of_minimum();
    let turn = target.take_turn()?;
    let old = target.read().await?;
    if is_change {
        target.apply(&flags.limits, flags.force).await.with_context(|| target.describe())?;
    }
    let new = target.read().await?;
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
    if flags.limits.memory().is_some()
        && old.hard_memory.is_some_and(|old| flags.limits.hard_memory(old, flags.force).is_none())
    {
        text += "The hard limit stays, since lowering it can kill the job; --force lowers it.\n";
    }
    if flags.limits.memory().is_some() && new.soft_memory == Some(Bound::Unlimited) {
        text += "This kernel keeps no soft limit on cgroup v1.\n";
    }
    print(text.as_bytes())
}

fn rows(values: &Values) -> [(String, Option<String>); 4] {
    let spell = |bound: Bound, spell: &dyn Fn(u64) -> String| match bound {
        Bound::At(number) => spell(number),
        Bound::Unlimited => "none".to_owned(),
    };
    let memory = |bound: Option<Bound>| {
        Some(spell(bound?, &|bytes| format!("{bytes} ({})", spell_size(bytes))))
    };
    let quota = values.quota.map(|(quota, period)| {
        spell(quota, &|micros| {
            format!("{micros}/{period} us ({} CPUs)", micros as f64 / period as f64)
        })
    });
    [
        (
            format!("CPU {}", values.weight.map_or("", |(name, _)| name)),
            values.weight.map(|(_, weight)| weight.to_string()),
        ),
        ("CPU quota".to_owned(), quota),
        ("soft memory limit".to_owned(), memory(values.soft_memory)),
        ("hard memory limit".to_owned(), memory(values.hard_memory)),
    ]
}
