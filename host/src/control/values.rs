//! The limits in force, and how they differ from those asked for.

use gaugelet_manifest::units::format_size;
use rustix::param::page_size;

use super::request::{Bound, PERIOD_MICROS, Request};

/// systemd rounds a quota up to a whole percent of a CPU.
const QUOTA_STEP_MICROS: u64 = PERIOD_MICROS / 100;

/// `None` where there is no controller for one.
#[derive(Default)]
pub struct Values {
    pub weight: Option<Weight>,
    pub quota: Option<Quota>,
    pub soft_memory: Option<Bound>,
    pub hard_memory: Option<Bound>,
    /// The swap that it may use on top of the hard limit.
    pub swap: Option<Bound>,
}

#[derive(Clone, Copy)]
pub enum Weight {
    /// As v1 and Docker count it.
    Shares(u64),
    V2(u64),
}

#[derive(Clone, Copy)]
pub struct Quota {
    pub micros: Bound,
    pub period_micros: u64,
}

impl Quota {
    /// The same share of a CPU, in each [`PERIOD_MICROS`].
    pub fn in_usual_period(self) -> Bound {
        match self.micros {
            Bound::At(micros) => {
                Bound::At(micros.saturating_mul(PERIOD_MICROS) / self.period_micros.max(1))
            }
            Bound::Unlimited => Bound::Unlimited,
        }
    }
}

/// `quota` is for each [`PERIOD_MICROS`].
pub fn spell_cpus(quota: Bound) -> String {
    quota.format_number("none", |micros| format!("{} CPUs", micros as f64 / PERIOD_MICROS as f64))
}

impl Values {
    /// The swap that goes with a new hard limit. A first limit gets none, or it would only slow the
    /// job down. Any other allowance is somebody's choice, and stays.
    pub fn swap_with_new_limit(&self) -> Bound {
        match (self.hard_memory, self.swap) {
            (_, Some(Bound::At(bytes))) => Bound::At(bytes),
            (Some(Bound::At(_)), _) => Bound::Unlimited,
            _ => Bound::At(0),
        }
    }

    /// A phrase for each of these that is not as `request` has it.
    pub fn differences(&self, request: &Request) -> Vec<String> {
        let mut differences = Vec::new();
        let weights = self.weight.and_then(|weight| match weight {
            Weight::Shares(found) => Some((found, request.shares()?)),
            Weight::V2(found) => Some((found, request.weight()?)),
        });
        if let Some((found, asked)) = weights.filter(|(found, asked)| found != asked) {
            differences.push(format!("the CPU weight is {found}, not {asked}"));
        }
        if let Some((found, asked)) = self.quota.map(Quota::in_usual_period).zip(request.quota())
            && !is_within(found, asked, QUOTA_STEP_MICROS)
        {
            differences.push(format!(
                "the CPU quota is {}, not {}",
                spell_cpus(found),
                spell_cpus(asked)
            ));
        }
        // Recent kernels take a v1 soft limit and forget it, which leaves the hard one to do the work.
        let soft = self.soft_memory.filter(|soft| *soft != Bound::Unlimited);
        for (kind, found) in [("soft", soft), ("hard", self.hard_memory)] {
            // The kernel rounds down to whole pages.
            if let Some((found, asked)) = found.zip(request.memory())
                && !is_within(found, Bound::At(asked), page_size() as u64)
            {
                differences.push(format!(
                    "the {kind} memory limit is {}, not {}",
                    found.format_number("none", format_size),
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
