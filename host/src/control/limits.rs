//! CPU and memory limits, worked out as Mesos does, and written to cgroup files.

use anyhow::{Context, Result};
use clap::Args;
use rustix::io::Errno;

use super::write;
use crate::sources::cgroup::layout::{Cgroup, Node};
use gaugelet_manifest::units;

pub const PERIOD_MICROS: u64 = 100_000;
const LEAST_QUOTA_MICROS: u64 = 1000;
const LEAST_MEMORY: u64 = 32 << 20;
/// v1 writes "no limit" as a number near 2^63.
const UNLIMITED_FROM: u64 = 1 << 62;

#[derive(Args, Clone, Default)]
pub struct Request {
    /// CPUs, such as 0.5: a weight against other work, and a quota
    #[arg(long, value_name = "N", value_parser = parse_cpus, allow_negative_numbers = true)]
    pub cpus: Option<f64>,
    /// Set only the weight, so that idle CPUs may be used
    #[arg(long, requires = "cpus")]
    pub no_cpu_quota: bool,
    /// Memory, such as 512M or 2G: the soft and the hard limit; at least 32M is set
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    memory: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bound {
    At(u64),
    Unlimited,
}

/// The limits in force. `None` where there is no controller for one.
#[derive(Default)]
pub struct Values {
    /// With what it is called: shares or weight.
    pub weight: Option<(&'static str, u64)>,
    /// With its period, in microseconds.
    pub quota: Option<(Bound, u64)>,
    pub soft_memory: Option<Bound>,
    pub hard_memory: Option<Bound>,
}

fn parse_cpus(text: &str) -> Result<f64, String> {
    let cpus = text.parse().ok().filter(|cpus| *cpus > 0.0 && *cpus <= 1e6);
    cpus.ok_or_else(|| "expected a number of CPUs above zero, such as `0.5` or `4`".to_owned())
}

fn parse_memory(text: &str) -> Result<u64, String> {
    let bytes = units::parse_size(text)? as u64;
    Some(bytes)
        .filter(|bytes| (1..UNLIMITED_FROM).contains(bytes))
        .ok_or_else(|| "expected a size above zero and below 4 EiB".to_owned())
}

impl Request {
    pub fn controllers(&self) -> impl Iterator<Item = &'static str> {
        self.cpus.map(|_| "cpu").into_iter().chain(self.memory.map(|_| "memory"))
    }

    pub fn shares(&self) -> Option<u64> {
        Some(((1024.0 * self.cpus?) as u64).clamp(2, 262_144))
    }

    fn weight(&self) -> Option<u64> {
        Some(((100.0 * self.cpus?) as u64).clamp(1, 10_000))
    }

    pub fn quota(&self) -> Option<Bound> {
        let micros = ((PERIOD_MICROS as f64 * self.cpus?).round() as u64).max(LEAST_QUOTA_MICROS);
        Some(if self.no_cpu_quota { Bound::Unlimited } else { Bound::At(micros) })
    }

    pub fn memory(&self) -> Option<u64> {
        Some(self.memory?.max(LEAST_MEMORY))
    }

    /// Says so if the memory asked for is raised, since `--memory 512` was probably meant to have a unit.
    pub fn warn_of_minimum(&self) {
        if let Some(bytes) = self.memory.filter(|bytes| *bytes < LEAST_MEMORY) {
            tracing::warn!("--memory is {bytes} bytes; the least that is set is 32 MiB");
        }
    }

    /// The hard limit to set. Lowering one can kill the job.
    pub fn hard_memory(&self, old: Bound, may_lower: bool) -> Option<u64> {
        self.memory().filter(|bytes| may_lower || Bound::At(*bytes) >= old)
    }
}

impl Bound {
    fn parse(text: &str) -> Bound {
        text.parse()
            .ok()
            .filter(|number| *number < UNLIMITED_FROM)
            .map_or(Bound::Unlimited, Bound::At)
    }

    fn spell(self, unlimited: &str) -> String {
        match self {
            Bound::At(number) => number.to_string(),
            Bound::Unlimited => unlimited.to_owned(),
        }
    }
}

/// The soft limit's file, and the hard limit's.
fn memory_files(node: &Node) -> [&'static str; 2] {
    if node.hierarchy.is_v2() {
        ["memory.low", "memory.max"]
    } else {
        ["memory.soft_limit_in_bytes", "memory.limit_in_bytes"]
    }
}

fn read_quota(node: &Node) -> Option<(Bound, u64)> {
    let both = node.read("cpu.max").or_else(|| {
        Some(format!("{} {}", node.read("cpu.cfs_quota_us")?, node.read("cpu.cfs_period_us")?))
    })?;
    let (quota, period) = both.split_once(' ')?;
    Some((Bound::parse(quota), period.parse().ok()?))
}

pub fn read(cgroup: &Cgroup) -> Values {
    let (cpu, memory) = (cgroup.with("cpu"), cgroup.with("memory"));
    let [soft_memory, hard_memory] =
        [0, 1].map(|index| Some(Bound::parse(&memory?.read(memory_files(memory?)[index])?)));
    let weight = ["weight", "shares"]
        .into_iter()
        .find_map(|name| Some((name, cpu?.read(&format!("cpu.{name}"))?.parse().ok()?)));
    Values { weight, quota: cpu.and_then(read_quota), soft_memory, hard_memory }
}

/// Sets all that is asked for, or puts back what it changed.
pub fn apply(cgroup: &Cgroup, request: &Request, may_lower: bool) -> Result<()> {
    let node_of = |controller| {
        cgroup
            .with(controller)
            .with_context(|| format!("cgroup {} has no {controller} controller", cgroup.path()))
    };
    let mut writes = Vec::new();
    if request.cpus.is_some() {
        let node = node_of("cpu")?;
        writes.extend(
            cpu_writes(node, request)
                .into_iter()
                .filter_map(|(file, value)| Some((node, file, value?))),
        );
    }
    if request.memory.is_some() {
        let node = node_of("memory")?;
        writes.extend(
            memory_writes(node, request, may_lower)
                .into_iter()
                .filter_map(|(file, bytes)| Some((node, file, bytes?.to_string()))),
        );
    }
    let mut done: Vec<(&Node, &str, String)> = Vec::new();
    for (node, file, value) in writes {
        let old = node.read(file);
        if let Err(error) = write(node, file, &value) {
            done.iter()
                .rev()
                .try_for_each(|(node, file, old)| write(node, file, old))
                .with_context(|| format!("{error:#}; then"))?;
            let is_over = file == "memory.limit_in_bytes"
                && error.downcast_ref().and_then(Errno::from_io_error) == Some(Errno::BUSY);
            return Err(if is_over {
                error.context(
                    "it uses more memory than that, and cgroup v1 will not kill for a new limit",
                )
            } else {
                error
            });
        }
        done.extend(old.map(|old| (node, file, old)));
    }
    Ok(())
}

fn cpu_writes(node: &Node, request: &Request) -> Vec<(&'static str, Option<String>)> {
    // A kernel may be built without quotas, and then there is none to remove.
    let old = read_quota(node);
    let quota = request.quota().filter(|_| old.is_some() || !request.no_cpu_quota);
    if node.hierarchy.is_v2() {
        let most = quota.map(|quota| format!("{} {PERIOD_MICROS}", quota.spell("max")));
        return vec![
            ("cpu.weight", request.weight().map(|weight| weight.to_string())),
            ("cpu.max", most),
        ];
    }
    // v1 refuses a quota above an ancestor's, which binds in any case. That goes for each step on the way.
    let ceilings =
        node.and_ancestors().skip(1).filter_map(|ancestor| match read_quota(&ancestor)? {
            (Bound::At(quota), period) => {
                Some(Bound::At(quota.saturating_mul(PERIOD_MICROS) / period.max(1)))
            }
            (Bound::Unlimited, _) => None,
        });
    let quota =
        quota.map(
            |quota| {
                if quota == Bound::Unlimited { quota } else { ceilings.fold(quota, Bound::min) }
            },
        );
    let has_other_period = old.is_some_and(|(_, period)| period != PERIOD_MICROS);
    vec![
        ("cpu.shares", request.shares().map(|shares| shares.to_string())),
        ("cpu.cfs_quota_us", has_other_period.then(|| "-1".to_owned())),
        ("cpu.cfs_period_us", has_other_period.then(|| PERIOD_MICROS.to_string())),
        ("cpu.cfs_quota_us", quota.map(|quota| quota.spell("-1"))),
    ]
}

fn memory_writes(
    node: &Node,
    request: &Request,
    may_lower: bool,
) -> Vec<(&'static str, Option<u64>)> {
    const WITH_SWAP: &str = "memory.memsw.limit_in_bytes";
    let [soft_file, hard_file] = memory_files(node);
    let bound = |file| node.read(file).map_or(Bound::Unlimited, |text| Bound::parse(&text));
    let old = bound(hard_file);
    let hard = request.hard_memory(old, may_lower);
    // v1's limit on memory plus swap may never be the lower, so it moves along, and keeps its allowance of swap.
    let with_swap = match (bound(WITH_SWAP), old) {
        (Bound::At(both), Bound::At(old)) => hard.map(|hard| hard + both.saturating_sub(old)),
        _ => None,
    };
    let mut writes = vec![(soft_file, request.memory()), (hard_file, hard), (WITH_SWAP, with_swap)];
    if hard.map(Bound::At) > Some(old) {
        writes.swap(1, 2);
    }
    writes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fractional_cpus_have_mesos_minimums_and_the_kernels_maximums() {
        for (cpus, expected) in [
            (0.5, [512, 50, 50_000]),
            (0.0001, [2, 1, 1000]),
            (1.337, [1369, 133, 133_700]),
            (300.0, [262_144, 10_000, 30_000_000]),
        ] {
            let request = Request { cpus: Some(cpus), ..Request::default() };
            assert_eq!(
                [request.shares(), request.weight()],
                [Some(expected[0]), Some(expected[1])]
            );
            assert!(request.quota() == Some(Bound::At(expected[2])), "{cpus}");
        }
        for text in ["0", "-1", "nan", "inf", "1,5", ""] {
            assert!(parse_cpus(text).is_err(), "{text}");
        }
    }
}
