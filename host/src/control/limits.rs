//! Reading and writing a cgroup's CPU and memory limits.

use anyhow::{Context, Result, bail, ensure};
use gaugelet_cgroupfs::layout::{Cgroup, Node};
use rustix::io::Errno;

use super::files::{errno_of, write};
use super::request::{Bound, PERIOD_MICROS, Request};
use super::values::{Quota, Values, Weight, format_cpus};

const V1_QUOTA: &str = "cpu.cfs_quota_us";
const V1_PERIOD: &str = "cpu.cfs_period_us";
const V1_SOFT_LIMIT: &str = "memory.soft_limit_in_bytes";
const V1_HARD_LIMIT: &str = "memory.limit_in_bytes";
/// This bounds memory and swap together, and may never be below the hard limit.
const V1_LIMIT_WITH_SWAP: &str = "memory.memsw.limit_in_bytes";
const V2_SWAP_LIMIT: &str = "memory.swap.max";

/// A value to write to one of a cgroup's files.
struct Setting<'a> {
    node: &'a Node,
    file: &'static str,
    value: String,
}

/// The quota of an ancestor or a descendant, which on v1 restricts a cgroup's own.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct OtherQuota {
    micros: Bound,
    path: String,
}

impl<'a> Setting<'a> {
    fn new(node: &'a Node, file: &'static str, value: impl ToString) -> Setting<'a> {
        Setting { node, file, value: value.to_string() }
    }
}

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

/// Sets every requested limit. If a write fails, the earlier ones are undone.
pub fn apply(cgroup: &Cgroup, request: &Request, may_lower: bool) -> Result<()> {
    let mut settings = Vec::new();
    for controller in request.controllers() {
        let node = cgroup
            .with(controller)
            .with_context(|| format!("cgroup {} has no {controller} controller", cgroup.path()))?;
        settings.extend(match controller {
            "cpu" => cpu_settings(node, request),
            _ => memory_settings(node, request, may_lower)?,
        });
    }
    let mut undo: Vec<Setting> = Vec::new();
    for setting in settings {
        let old = setting.node.read(setting.file);
        if let Err(error) = write(setting.node, setting.file, &setting.value) {
            for Setting { node, file, value } in undo.iter().rev() {
                write(node, file, value).with_context(|| format!("{error:#}; then"))?;
            }
            return Err(match explain_refusal(&setting, errno_of(&error), request) {
                Some(cause) => error.context(cause),
                None => error,
            });
        }
        if let Some(value) = old {
            undo.push(Setting { value, ..setting });
        }
    }
    Ok(())
}

/// Finds out why v1 refused a setting, since the kernel gives only an errno.
fn explain_refusal(setting: &Setting, errno: Option<Errno>, request: &Request) -> Option<String> {
    let node = setting.node;
    match (setting.file, errno?) {
        (V1_HARD_LIMIT | V1_LIMIT_WITH_SWAP, Errno::BUSY) => Some(
            "it uses more memory than that, and cgroup v1 will not kill for a new limit".to_owned(),
        ),
        (V1_QUOTA, Errno::INVAL) => {
            let descendants = node.subtree().into_iter().skip(1).filter_map(|directory| {
                Some(node.child(directory.strip_prefix(&node.directory).ok()?.to_str()?))
            });
            let highest = quotas_of(descendants).max()?;
            if highest.micros <= request.quota()? {
                return None;
            }
            Some(format!(
                "{} beneath it has a quota of {}, and cgroup v1 takes none below that; lower that one first",
                highest.path,
                format_cpus(highest.micros)
            ))
        }
        _ => None,
    }
}

/// Cgroups with no quota are left out.
fn quotas_of(nodes: impl Iterator<Item = Node>) -> impl Iterator<Item = OtherQuota> {
    nodes
        .filter_map(|node| {
            Some(OtherQuota { micros: read_quota(&node)?.in_usual_period(), path: node.path })
        })
        .filter(|quota| quota.micros != Bound::Unlimited)
}

/// v1 refuses a quota above an ancestor's. Returns the lowest ancestor's quota if `asked` is above it.
fn v1_ceiling(node: &Node, asked: Bound) -> Option<OtherQuota> {
    if node.hierarchy.is_v2() || asked == Bound::Unlimited {
        return None;
    }
    quotas_of(node.and_ancestors().skip(1)).min().filter(|ceiling| ceiling.micros < asked)
}

/// Fails if [`apply`] would set a lower quota than the one asked for.
pub fn ensure_quota_fits(cgroup: &Cgroup, request: &Request) -> Result<()> {
    if let Some(node) = cgroup.with("cpu")
        && let Some(asked) = request.quota()
        && let Some(ceiling) = v1_ceiling(node, asked)
    {
        bail!(
            "{} around it has a quota of {}, and cgroup v1 takes none above that",
            ceiling.path,
            format_cpus(ceiling.micros)
        );
    }
    Ok(())
}

fn cpu_settings<'a>(node: &'a Node, request: &Request) -> Vec<Setting<'a>> {
    let is_v2 = node.hierarchy.is_v2();
    let weight_file = if is_v2 { "cpu.weight" } else { "cpu.shares" };
    let weight = if is_v2 { request.weight() } else { request.shares() };
    let mut settings = Vec::from_iter(weight.map(|weight| Setting::new(node, weight_file, weight)));
    let Some(asked) = request.quota() else { return settings };
    let old = read_quota(node);
    // An ancestor's lower quota binds the job anyway, so nothing is lost by taking that.
    match v1_ceiling(node, asked).map_or(asked, |ceiling| ceiling.micros) {
        Bound::At(micros) if is_v2 => {
            settings.push(Setting::new(node, "cpu.max", format!("{micros} {PERIOD_MICROS}")));
        }
        Bound::At(micros) => {
            // The old quota with the new period might exceed an ancestor's, so it is removed first.
            if old.is_some_and(|old| old.period_micros != PERIOD_MICROS) {
                settings.push(Setting::new(node, V1_QUOTA, "-1"));
                settings.push(Setting::new(node, V1_PERIOD, PERIOD_MICROS));
            }
            settings.push(Setting::new(node, V1_QUOTA, micros));
        }
        // A kernel may be built without quotas, and then there is none to remove.
        Bound::Unlimited if old.is_none() => {}
        Bound::Unlimited if is_v2 => settings.push(Setting::new(node, "cpu.max", "max")),
        Bound::Unlimited => settings.push(Setting::new(node, V1_QUOTA, "-1")),
    }
    settings
}

fn memory_settings<'a>(
    node: &'a Node,
    request: &Request,
    may_lower: bool,
) -> Result<Vec<Setting<'a>>> {
    let is_v2 = node.hierarchy.is_v2();
    let soft_file = if is_v2 { "memory.low" } else { V1_SOFT_LIMIT };
    let hard_file = if is_v2 { "memory.max" } else { V1_HARD_LIMIT };
    let soft_setting = request.memory().map(|bytes| Setting::new(node, soft_file, bytes));
    let mut settings = Vec::from_iter(soft_setting);
    let old = read_memory(node);
    let old_hard = old.hard_memory.unwrap_or(Bound::Unlimited);
    let Some(hard) = request.hard_memory(old_hard, may_lower) else { return Ok(settings) };

    let hard_setting = Setting::new(node, hard_file, hard);
    let swap_setting = swap_setting(node, &old, hard)?;
    // Swap is limited first, except that v1's combined limit can go down only after the hard limit has.
    if old.swap.is_some() && !is_v2 && Bound::At(hard) < old_hard {
        settings.push(hard_setting);
        settings.extend(swap_setting);
    } else {
        settings.extend(swap_setting);
        settings.push(hard_setting);
    }
    Ok(settings)
}

/// The swap setting that goes with the new limit `hard`.
fn swap_setting<'a>(node: &'a Node, old: &Values, hard: u64) -> Result<Option<Setting<'a>>> {
    let Bound::At(swap) = old.swap_with_new_limit() else { return Ok(None) };
    let is_v2 = node.hierarchy.is_v2();
    let is_swap_accounted = old.swap.is_some();
    if is_swap_accounted && is_v2 {
        Ok(Some(Setting::new(node, V2_SWAP_LIMIT, swap)))
    } else if is_swap_accounted {
        Ok(Some(Setting::new(node, V1_LIMIT_WITH_SWAP, hard + swap)))
    } else if !is_v2 {
        // Even with no accounting, v1 can be told not to swap at the limit.
        Ok(Some(Setting::new(node, "memory.swappiness", 0)))
    } else {
        ensure!(
            !machine_has_swap(),
            "the job could swap past its limit, for this kernel has no {V2_SWAP_LIMIT}; boot it with swapaccount=1"
        );
        Ok(None)
    }
}

pub fn machine_has_swap() -> bool {
    // The first line is a heading.
    std::fs::read_to_string("/proc/swaps").is_ok_and(|table| table.lines().count() > 1)
}
