//! The limits that a user asks for, worked out as Mesos does.

use clap::Args;

use gaugelet_manifest::units;

pub const PERIOD_MICROS: u64 = 100_000;
const MIN_QUOTA_MICROS: u64 = 1000;
const MIN_MEMORY: u64 = 32 << 20;
/// v1 writes "no limit" as a number near 2^63.
const UNLIMITED_FROM: u64 = 1 << 62;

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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bound {
    At(u64),
    Unlimited,
}

/// `m` is thousandths, as in Kubernetes.
fn parse_cpus(text: &str) -> Result<f64, String> {
    let cpus = match text.strip_suffix('m') {
        Some(number) => number.parse().map(|millicpus: f64| millicpus / 1000.0),
        None => text.parse(),
    };
    cpus.ok().filter(|cpus| *cpus > 0.0 && *cpus <= 1e6).ok_or_else(|| {
        "expected a number of CPUs above zero, such as `0.5`, `500m` or `4`".to_owned()
    })
}

fn parse_memory(text: &str) -> Result<u64, String> {
    let bytes = units::parse_size(text).map_err(|error| error.to_string())? as u64;
    Some(bytes)
        .filter(|bytes| (1..UNLIMITED_FROM).contains(bytes))
        .ok_or_else(|| "expected a size above zero and below 4 EiB".to_owned())
}

impl Request {
    pub fn controllers(&self) -> impl Iterator<Item = &'static str> {
        self.cpus.map(|_| "cpu").into_iter().chain(self.memory.map(|_| "memory"))
    }

    pub fn is_empty(&self) -> bool {
        self.controllers().next().is_none()
    }

    pub fn shares(&self) -> Option<u64> {
        Some(((1024.0 * self.cpus?) as u64).clamp(2, 262_144))
    }

    pub fn weight(&self) -> Option<u64> {
        Some(((100.0 * self.cpus?) as u64).clamp(1, 10_000))
    }

    /// In each [`PERIOD_MICROS`].
    pub fn quota(&self) -> Option<Bound> {
        let micros = ((PERIOD_MICROS as f64 * self.cpus?).round() as u64).max(MIN_QUOTA_MICROS);
        Some(if self.no_cpu_quota { Bound::Unlimited } else { Bound::At(micros) })
    }

    pub fn memory(&self) -> Option<u64> {
        Some(self.memory?.max(MIN_MEMORY))
    }

    /// Says so if the memory asked for is raised, since `--memory 512` was probably meant to have a unit.
    pub fn warn_of_minimum(&self) {
        if let Some(bytes) = self.memory.filter(|bytes| *bytes < MIN_MEMORY) {
            tracing::warn!("--memory is {bytes} bytes; the least that is set is 32 MiB");
        }
    }

    /// The hard limit to set. Lowering one can kill the job.
    pub fn hard_memory(&self, old: Bound, may_lower: bool) -> Option<u64> {
        self.memory().filter(|bytes| may_lower || Bound::At(*bytes) >= old)
    }
}

impl Bound {
    pub(super) fn parse(text: &str) -> Bound {
        text.parse()
            .ok()
            .filter(|number| *number < UNLIMITED_FROM)
            .map_or(Bound::Unlimited, Bound::At)
    }

    pub fn format_number(self, unlimited: &str, spell_number: impl Fn(u64) -> String) -> String {
        match self {
            Bound::At(number) => spell_number(number),
            Bound::Unlimited => unlimited.to_owned(),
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
