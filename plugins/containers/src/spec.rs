//! Limits, times and health.

use gaugelet_sdk::cpu::Shares;
use gaugelet_sdk::{
    Family, Measure, Output, Quantity, Result, Setup, Value, Workload, cpu, machine, memory, tasks,
};

use crate::identity::Identity;
use gaugelet_sdk::families::{Declared, Definition, declare, gauge};

const CPU: &[Definition] = &[
    gauge("container_spec_cpu_period", "The quota's period in microseconds.", cpu::PERIOD_MICROS),
    gauge(
        "container_spec_cpu_quota",
        "CPU microseconds allowed in each period.",
        cpu::QUOTA_MICROS,
    ),
    gauge("container_spec_cpu_weight", "CPU weight on cgroup v2.", cpu::WEIGHT),
];

const ZERO_IF_UNLIMITED: &[Definition] = &[
    gauge(
        "container_spec_memory_limit_bytes",
        "The memory limit, or 0 for none.",
        Quantity::first_of(&[machine::MEMORY.for_root(), memory::LIMIT]),
    ),
    gauge(
        "container_spec_memory_swap_limit_bytes",
        "The limit on swap (on cgroup v1, with memory), or 0 for none.",
        Quantity::first_of(&[
            machine::SWAP.for_root(),
            Quantity::raw("cgroup1.memory:memory.memsw.limit_in_bytes", ""),
            Quantity::raw("cgroup2:memory.swap.max", ""),
        ]),
    ),
    gauge(
        "container_spec_memory_reservation_limit_bytes",
        "Memory that is reclaimed last, or 0 for none.",
        memory::RESERVATION,
    ),
    gauge("container_threads_max", "The limit on threads, or 0 for none.", tasks::THREAD_LIMIT),
];

pub struct Spec {
    cpu: Declared,
    zero_if_unlimited: Declared,
    shares: (Family, Shares),
    boot_time: Measure,
    created: Family,
    started: Family,
    health: Family,
}

impl Spec {
    pub fn new(setup: &mut Setup) -> Result<Spec> {
        Ok(Spec {
            cpu: declare(setup, CPU)?,
            zero_if_unlimited: declare(setup, ZERO_IF_UNLIMITED)?,
            shares: setup.group(|setup| {
                Ok((setup.gauge("container_spec_cpu_shares", "CPU shares.")?, Shares::new(setup)?))
            })?,
            boot_time: setup.measure(&Quantity::raw("machine:info", "boot_time").for_root())?,
            created: setup
                .gauge("container_creation_time_seconds", "When it was created, in Unix time.")?,
            started: setup
                .gauge("container_start_time_seconds", "When it was last started, in Unix time.")?,
            health: setup.gauge(
                "container_health_state",
                "1 if healthy, -1 with no health check, and otherwise 0.",
            )?,
        })
    }

    pub fn report(&self, workload: Workload<'_>, identity: &Identity, output: &mut Output) {
        let labels = &identity.labels;
        for (family, measure) in &self.cpu {
            output.set(*family, labels, workload.get(measure));
        }
        for (family, measure) in &self.zero_if_unlimited {
            // Dashboards and alerts written for cAdvisor test for this zero.
            let limit = workload.value(measure);
            output.set(
                *family,
                labels,
                if limit == Value::Unlimited { Some(0.0) } else { limit.present() },
            );
        }
        output.set(self.shares.0, labels, self.shares.1.of(workload));
        let boot_time = workload.get(&self.boot_time);
        output.set(self.created, labels, boot_time.or(identity.created));
        output.set(self.started, labels, boot_time.or(identity.started));
        output.set(self.health, labels, identity.health);
    }
}
