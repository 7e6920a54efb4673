//! The limits that a user asks for, converted to cgroup values as Mesos does.

use anyhow::{Result, bail, ensure};
use clap::Args;
use gaugelet_manifest::units;

/// The period of every CPU quota that we set.
pub const PERIOD_MICROS: u64 = 100_000;
const MIN_QUOTA_MICROS: u64 = 1000;
const MIN_MEMORY: u64 = 32 << 20;
/// v1 writes "no limit" as a number near 2^63.
pub const UNLIMITED_FROM: u64 = 1 << 62;

#[derive(Args, Clone, Default)]
pub struct Request {
    /// CPUs, such as 0.5 or 500m: a weight against other work, and a quota
    #[arg(long, value_name = "N", value_parser = parse_cpus, allow_negative_numbers = true)]
    pub cpus: Option<f64>,
    /// Set only the weight, so that idle CPUs may be used
    #[arg(long, requires = "cpus")]
    pub no_cpu_quota: bool,
    /// Memory, such as 512M or 2G: the soft and the hard limit; at least 32M is set
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    memory: Option<u64>,
}

/// The value of a limit. `Unlimited` compares above every number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bound {
    At(u64),
    Unlimited,
}

/// The suffix `m` means thousandths, as in Kubernetes.
fn parse_cpus(text: &str) -> Result<f64> {
    let cpus = match text.strip_suffix('m') {
        Some(number) => number.parse().map(|millicpus: f64| millicpus / 1000.0),
        None => text.parse(),
    };
    match cpus {
        Ok(cpus) if cpus > 0.0 && cpus <= 1e6 => Ok(cpus),
        _ => bail!("expected a number of CPUs above zero, such as `0.5`, `500m` or `4`"),
    }
}

fn parse_memory(text: &str) -> Result<u64> {
    let bytes = units::parse_size(text)? as u64;
    ensure!((1..UNLIMITED_FROM).contains(&bytes), "expected a size above zero and below 4 EiB");
    Ok(bytes)
}

impl Request {
    /// The controllers that these limits need.
    pub fn controllers(&self) -> Vec<&'static str> {
        let mut controllers = Vec::new();
        if self.cpus.is_some() {
            controllers.push("cpu");
        }
        if self.memory.is_some() {
            controllers.push("memory");
        }
        controllers
    }

    pub fn is_empty(&self) -> bool {
        self.cpus.is_none() && self.memory.is_none()
    }

    /// The value for v1's `cpu.shares`.
    pub fn shares(&self) -> Option<u64> {
        Some(((1024.0 * self.cpus?) as u64).clamp(2, 262_144))
    }

    /// The value for v2's `cpu.weight`.
    pub fn weight(&self) -> Option<u64> {
        Some(((100.0 * self.cpus?) as u64).clamp(1, 10_000))
    }

    /// The microseconds of CPU time in each [`PERIOD_MICROS`].
    pub fn quota(&self) -> Option<Bound> {
        let micros = ((PERIOD_MICROS as f64 * self.cpus?).round() as u64).max(MIN_QUOTA_MICROS);
        Some(if self.no_cpu_quota { Bound::Unlimited } else { Bound::At(micros) })
    }

    pub fn memory(&self) -> Option<u64> {
        Some(self.memory?.max(MIN_MEMORY))
    }

    /// A size as small as `--memory 512` was probably meant to have a unit.
    pub fn warn_if_below_minimum(&self) {
        if let Some(bytes) = self.memory
            && bytes < MIN_MEMORY
        {
            tracing::warn!("--memory is {bytes} bytes; the least that is set is 32 MiB");
        }
    }

    /// The hard limit to set, if any. A lower one can kill the job, so that needs `may_lower`.
    pub fn hard_memory(&self, old: Bound, may_lower: bool) -> Option<u64> {
        self.memory().filter(|bytes| may_lower || Bound::At(*bytes) >= old)
    }
}

impl Bound {
    /// Parses a cgroup file's value, where `max`, `-1` and a huge number all mean no limit.
    pub(super) fn parse(text: &str) -> Bound {
        match text.parse() {
            Ok(number) if number < UNLIMITED_FROM => Bound::At(number),
            _ => Bound::Unlimited,
        }
    }

    pub fn format(self, format_number: impl Fn(u64) -> String) -> String {
        match self {
            Bound::At(number) => format_number(number),
            Bound::Unlimited => "none".to_owned(),
        }
    }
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
        for text in ["0", "-1", "nan", "inf", "1,5", "", "m", "0m", "500M", "5mm"] {
            assert!(parse_cpus(text).is_err(), "{text}");
        }
    }
}
