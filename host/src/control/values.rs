//! The limits in force, and how they differ from those asked for.

use gaugelet_manifest::units::format_size;
use rustix::param::page_size;

use super::request::{Bound, PERIOD_MICROS, Request};

/// systemd rounds a quota up to a whole percent of a CPU.
const QUOTA_STEP_MICROS: u64 = PERIOD_MICROS / 100;

/// A target's limits. A field is `None` if the target lacks its controller.
#[derive(Default)]
pub struct Values {
    pub weight: Option<Weight>,
    pub quota: Option<Quota>,
    pub soft_memory: Option<Bound>,
    pub hard_memory: Option<Bound>,
    /// The swap that the target may use on top of the hard limit.
    pub swap: Option<Bound>,
}

#[derive(Clone, Copy)]
pub enum Weight {
    /// `cpu.shares`, as v1 and Docker have it.
    Shares(u64),
    /// `cpu.weight`.
    V2(u64),
}

#[derive(Clone, Copy)]
pub struct Quota {
    pub micros: Bound,
    pub period_micros: u64,
}

impl Quota {
    /// The quota that gives the same share of a CPU with a period of [`PERIOD_MICROS`].
    pub fn in_usual_period(self) -> Bound {
        match self.micros {
            Bound::At(micros) => {
                Bound::At(micros.saturating_mul(PERIOD_MICROS) / self.period_micros.max(1))
            }
            Bound::Unlimited => Bound::Unlimited,
        }
    }
}

/// Formats a quota for each [`PERIOD_MICROS`] as a number of CPUs.
pub fn format_cpus(quota: Bound) -> String {
    quota.format(|micros| format!("{} CPUs", micros as f64 / PERIOD_MICROS as f64))
}

impl Values {
    /// The swap limit to set with a new hard limit. A first hard limit turns swap off, since otherwise
    /// the limit would only slow the job down. Any other swap limit was somebody's choice, and stays.
    pub fn swap_with_new_limit(&self) -> Bound {
        match (self.hard_memory, self.swap) {
            (_, Some(Bound::At(bytes))) => Bound::At(bytes),
            (Some(Bound::At(_)), _) => Bound::Unlimited,
            _ => Bound::At(0),
        }
    }

    /// Describes each limit that differs from `request`.
    pub fn differences(&self, request: &Request) -> Vec<String> {
        let mut differences = Vec::new();
        let weights = self.weight.and_then(|weight| match weight {
            Weight::Shares(found) => Some((found, request.shares()?)),
            Weight::V2(found) => Some((found, request.weight()?)),
        });
        if let Some((found, asked)) = weights
            && found != asked
        {
            differences.push(format!("the CPU weight is {found}, not {asked}"));
        }
        if let Some(found) = self.quota.map(Quota::in_usual_period)
            && let Some(asked) = request.quota()
            && !is_within(found, asked, QUOTA_STEP_MICROS)
        {
            differences.push(format!(
                "the CPU quota is {}, not {}",
                format_cpus(found),
                format_cpus(asked)
            ));
        }
        // Recent kernels accept a v1 soft limit and ignore it, so a missing one is no difference.
        let soft = self.soft_memory.filter(|soft| *soft != Bound::Unlimited);
        for (kind, found) in [("soft", soft), ("hard", self.hard_memory)] {
            // The kernel rounds down to whole pages.
            if let Some(found) = found
                && let Some(asked) = request.memory()
                && !is_within(found, Bound::At(asked), page_size() as u64)
            {
                differences.push(format!(
                    "the {kind} memory limit is {}, not {}",
                    found.format(format_size),
                    format_size(asked)
                ));
            }
        }
        differences
    }
}

fn is_within(found: Bound, asked: Bound, step: u64) -> bool {
    match (found, asked) {
        (Bound::At(found), Bound::At(asked)) => found.abs_diff(asked) < step,
        _ => found == asked,
    }
}
