//! Reading and writing a cgroup's CPU and memory limits.

use anyhow::{Context, Result, bail, ensure};
use rustix::io::Errno;

use super::request::{Bound, PERIOD_MICROS, Request};
use super::values::{Quota, Values, Weight, spell_cpus};
use super::{errno_of, write};
use gaugelet_cgroupfs::layout::{Cgroup, Node};

const V1_QUOTA: &str = "cpu.cfs_quota_us";
const V1_PERIOD: &str = "cpu.cfs_period_us";
const V1_SOFT_LIMIT: &str = "memory.soft_limit_in_bytes";
const V1_HARD_LIMIT: &str = "memory.limit_in_bytes";
/// Bounds memory and swap together, and may never be below the hard limit.
const V1_LIMIT_WITH_SWAP: &str = "memory.memsw.limit_in_bytes";
const V2_SWAP_LIMIT: &str = "memory.swap.max";

/// A file, and what to write to it.
type Setting = (&'static str, String);

pub fn read(cgroup: &Cgroup) -> Values {
    let cpu = cgroup.with("cpu");
    let number = |file| cpu?.read(file)?.parse().ok();
    Values {
        weight: number("cpu.weight").map(Weight::V2).or(number("cpu.shares").map(Weight::Shares)),
        quota: cpu.and_then(read_quota),
        ..cgroup.with("memory").map(read_memory).unwrap_or_default()
    }
}

fn read_quota(node: &Node) -> Option<Quota> {
    let both = node
        .read("cpu.max")
        .or_else(|| Some(format!("{} {}", node.read(V1_QUOTA)?, node.read(V1_PERIOD)?)))?;
    let (quota, period) = both.split_once(' ')?;
    Some(Quota { micros: Bound::parse(quota), period_micros: period.parse().ok()? })
}

fn read_memory(node: &Node) -> Values {
    let bound = |file| Some(Bound::parse(&node.read(file)?));
    if node.hierarchy.is_v2() {
        return Values {
            soft_memory: bound("memory.low"),
            hard_memory: bound("memory.max"),
            swap: bound(V2_SWAP_LIMIT),
            ..Values::default()
        };
    }
    let hard_memory = bound(V1_HARD_LIMIT);
    let swap = bound(V1_LIMIT_WITH_SWAP).map(|both| match (both, hard_memory) {
        (Bound::At(both), Some(Bound::At(hard))) => Bound::At(both.saturating_sub(hard)),
        _ => Bound::Unlimited,
    });
    Values { soft_memory: bound(V1_SOFT_LIMIT), hard_memory, swap, ..Values::default() }
}

/// Sets all that is asked for, or puts back what it changed.
pub fn apply(cgroup: &Cgroup, request: &Request, may_lower: bool) -> Result<()> {
    let mut writes = Vec::new();
    for controller in request.controllers() {
        let node = cgroup
            .with(controller)
            .with_context(|| format!("cgroup {} has no {controller} controller", cgroup.path()))?;
        let settings = match controller {
            "cpu" => cpu_settings(node, request),
            _ => memory_settings(node, request, may_lower)?,
        };
        writes.extend(settings.into_iter().map(|setting| (node, setting)));
    }
    let mut done: Vec<(&Node, Setting)> = Vec::new();
    for (node, (file, value)) in writes {
        let old = node.read(file);
        if let Err(error) = write(node, file, &value) {
            done.iter()
                .rev()
                .try_for_each(|(node, (file, old))| write(node, file, old))
                .with_context(|| format!("{error:#}; then"))?;
            return Err(match cause_of_refusal(node, file, errno_of(&error), request) {
                Some(cause) => error.context(cause),
                None => error,
            });
        }
        done.extend(old.map(|old| (node, (file, old))));
    }
    Ok(())
}

/// v1 gives only an errno.
fn cause_of_refusal(
    node: &Node,
    file: &str,
    errno: Option<Errno>,
    request: &Request,
) -> Option<String> {
    match (file, errno?) {
        (V1_HARD_LIMIT | V1_LIMIT_WITH_SWAP, Errno::BUSY) => Some(
            "it uses more memory than that, and cgroup v1 will not kill for a new limit".to_owned(),
        ),
        (V1_QUOTA, Errno::INVAL) => {
            let nested = node.subtree().into_iter().skip(1).filter_map(|directory| {
                Some(node.child(directory.strip_prefix(&node.directory).ok()?.to_str()?))
            });
            let (quota, path) = quotas_of(nested).max()?;
            (quota > request.quota()?).then(|| {
                format!(
                    "{path} beneath it has a quota of {}, and cgroup v1 takes none below that; lower that one first",
                    spell_cpus(quota)
                )
            })
        }
        _ => None,
    }
}

/// The quota of each that has one, with its path.
fn quotas_of(nodes: impl Iterator<Item = Node>) -> impl Iterator<Item = (Bound, String)> {
    nodes
        .filter_map(|node| Some((read_quota(&node)?.in_usual_period(), node.path)))
        .filter(|(quota, _)| *quota != Bound::Unlimited)
}

/// v1 refuses a quota above an ancestor's. Gives that ancestor's, with its path, if `asked` is above it.
fn v1_ceiling(node: &Node, asked: Bound) -> Option<(Bound, String)> {
    if node.hierarchy.is_v2() || asked == Bound::Unlimited {
        return None;
    }
    quotas_of(node.and_ancestors().skip(1)).min().filter(|(ceiling, _)| *ceiling < asked)
}

/// Fails where [`apply`] would set a lower quota than the one asked for.
pub fn ensure_quota_fits(cgroup: &Cgroup, request: &Request) -> Result<()> {
    match cgroup.with("cpu").zip(request.quota()).and_then(|(node, asked)| v1_ceiling(node, asked))
    {
        Some((ceiling, path)) => bail!(
            "{path} around it has a quota of {}, and cgroup v1 takes none above that",
            spell_cpus(ceiling)
        ),
        None => Ok(()),
    }
}

fn cpu_settings(node: &Node, request: &Request) -> Vec<Setting> {
    let is_v2 = node.hierarchy.is_v2();
    let weight_file = if is_v2 { "cpu.weight" } else { "cpu.shares" };
    let weight = if is_v2 { request.weight() } else { request.shares() };
    let mut settings = Vec::from_iter(weight.map(|weight| (weight_file, weight.to_string())));
    let old = read_quota(node);
    // An ancestor's quota binds in any case.
    let quota =
        request.quota().map(|asked| v1_ceiling(node, asked).map_or(asked, |(ceiling, _)| ceiling));
    match quota {
        Some(Bound::At(micros)) if is_v2 => {
            settings.push(("cpu.max", format!("{micros} {PERIOD_MICROS}")))
        }
        Some(Bound::At(micros)) => {
            // Each step on the way must fit under the ancestors too, and having no quota always does.
            if old.is_some_and(|old| old.period_micros != PERIOD_MICROS) {
                settings.push((V1_QUOTA, "-1".to_owned()));
                settings.push((V1_PERIOD, PERIOD_MICROS.to_string()));
            }
            settings.push((V1_QUOTA, micros.to_string()));
        }
        // A kernel may be built without quotas, and then there is none to remove.
        _ if old.is_none() => {}
        _ if is_v2 => settings.push(("cpu.max", "max".to_owned())),
        _ => settings.push((V1_QUOTA, "-1".to_owned())),
    }
    settings
}

fn memory_settings(node: &Node, request: &Request, may_lower: bool) -> Result<Vec<Setting>> {
    let is_v2 = node.hierarchy.is_v2();
    let soft_file = if is_v2 { "memory.low" } else { V1_SOFT_LIMIT };
    let mut settings = Vec::from_iter(request.memory().map(|bytes| (soft_file, bytes.to_string())));
    let old = read_memory(node);
    let old_hard = old.hard_memory.unwrap_or(Bound::Unlimited);
    let Some(hard) = request.hard_memory(old_hard, may_lower) else { return Ok(settings) };

    let swap_setting = match (old.swap_with_new_limit(), old.swap) {
        (Bound::Unlimited, _) => None,
        (Bound::At(swap), Some(_)) if is_v2 => Some((V2_SWAP_LIMIT, swap.to_string())),
        (Bound::At(swap), Some(_)) => Some((V1_LIMIT_WITH_SWAP, (hard + swap).to_string())),
        // The kernel does not account for swap. v1 can still be told not to swap at the limit.
        (Bound::At(_), None) if !is_v2 => Some(("memory.swappiness", "0".to_owned())),
        (Bound::At(_), None) => {
            ensure!(
                !machine_has_swap(),
                "the job could swap past its limit, for this kernel has no {V2_SWAP_LIMIT}; boot it with swapaccount=1"
            );
            None
        }
    };
    let hard_setting = (if is_v2 { "memory.max" } else { V1_HARD_LIMIT }, hard.to_string());
    // Swap is closed first, except where v1's limit with swap has to follow the hard one down.
    if old.swap.is_some() && !is_v2 && Bound::At(hard) < old_hard {
        settings.push(hard_setting);
        settings.extend(swap_setting);
    } else {
        settings.extend(swap_setting);
        settings.push(hard_setting);
    }
    Ok(settings)
}

pub fn machine_has_swap() -> bool {
    // The first line is a heading.
    std::fs::read_to_string("/proc/swaps").is_ok_and(|table| table.lines().count() > 1)
}
