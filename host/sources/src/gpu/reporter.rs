//! Recording each sample or fault in the shared state, the source's health and the log.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use gaugelet_cgroupfs::blocking;

use super::bus::{Address, Bus};
use super::kernel_log::KernelLog;
use super::owners::OriginFinder;
use super::protocol::{Fault, Sample};
use super::shared::Shared;
use super::state::GpuState;

const HIDDEN_PROCESSES: &str = "the driver hides the processes of other pid namespaces, so each workload's use \
    of the GPUs is unknown; run in the host's, as with `--pid host` or `hostPID: true`";
const REFUSAL_REMEDY: &str = "under MIG a container needs NVIDIA_MIG_MONITOR_DEVICES=all and CAP_SYS_ADMIN, \
    and profiling may need CAP_SYS_ADMIN";

pub struct Reporter {
    shared: Arc<Shared>,
    bus: Bus,
    origin_finder: OriginFinder,
    /// The log is opened when the first card appears. This stays `None` if that fails.
    kernel_log: Option<KernelLog>,
    has_tried_kernel_log: bool,
    /// The faults that were present at the last sample.
    faults: Vec<String>,
    warned: BTreeSet<String>,
}

impl Reporter {
    pub fn new(shared: Arc<Shared>) -> Reporter {
        Reporter {
            bus: Bus::default(),
            origin_finder: OriginFinder::new(
                shared.settings.root.join("proc"),
                shared.settings.run_target.clone(),
            ),
            kernel_log: None,
            has_tried_kernel_log: false,
            faults: Vec::new(),
            warned: BTreeSet::new(),
            shared,
        }
    }

    /// `gaugelet run` skips the scan, because cards that its job cannot use do not matter to it.
    pub fn scan_bus(&mut self) {
        if self.shared.settings.run_target.is_none() {
            // A card's file in `/proc/driver` calls into the driver, and hangs when the driver does.
            let _guard = blocking::Guard::new(&self.shared.health);
            self.bus = Bus::scan(&self.shared.settings.root);
        }
    }

    pub fn report_sample(&mut self, mut sample: Sample, duration: Duration) {
        let has_hosts_pids = self.origin_finder.set_origins(&mut sample.cards);
        if !has_hosts_pids && !sample.cards.is_empty() {
            self.warn_once(HIDDEN_PROCESSES.to_owned());
        }
        for what in sample.cards.iter().flat_map(|card| &card.refused) {
            self.warn_once(format!("no permission to read {what}; {REFUSAL_REMEDY}"));
        }
        self.update_state(|state, bus| state.record_sample(sample, bus, has_hosts_pids));
        let state = self.shared.state.lock();
        let faults = state.cards.iter().filter_map(|card| {
            Some(format!("GPU {} is down: {}", card.key(), card.fault.as_ref()?.message))
        });
        let faults = faults.collect();
        self.shared.health.record_read(duration, state.cards.len());
        drop(state);
        self.shared.health.set_up(true);
        self.replace_faults(faults);
        self.shared.first_attempt.finish();
    }

    pub fn report_fault(&mut self, mut fault: Fault) {
        let advice = self.advice_for(&fault);
        let is_first = self.shared.state.lock().driver.is_none();
        if is_first && advice.is_none() && fault.reason == Fault::NO_DRIVER {
            self.log_missing_driver(&fault);
        } else {
            if let Some(advice) = advice {
                fault.message = format!("{}; {advice}", fault.message);
            }
            self.update_state(|state, bus| state.record_fault(&fault, bus));
            self.shared.health.set_up(false);
            self.replace_faults(vec![format!("every GPU is down: {}", fault.message)]);
        }
        self.shared.first_attempt.finish();
    }

    /// Most machines have no driver, so its absence is worth logging only if the operator named a library.
    fn log_missing_driver(&self, fault: &Fault) {
        if self.shared.first_attempt.is_finished() {
            return;
        }
        if self.shared.settings.is_default_library() {
            tracing::debug!("no NVIDIA driver ({})", fault.message);
        } else {
            tracing::info!("no NVIDIA driver ({}); GPUs are read once there is one", fault.message);
        }
    }

    /// For a missing driver, the evidence that this machine should have one, and the remedy.
    fn advice_for(&self, fault: &Fault) -> Option<&'static str> {
        let settings = &self.shared.settings;
        let has_module = || settings.root.join("proc/driver/nvidia/version").exists();
        if fault.reason != Fault::NO_DRIVER {
            None
        } else if fault.lacks_library && !settings.is_default_library() {
            Some("check the path given with --nvml")
        } else if fault.lacks_library && (has_module() || !self.bus.cards.is_empty()) {
            Some("this machine has a card, so provide NVIDIA's library or pass `--nvml none`")
        } else if has_module() {
            Some(
                "the kernel module is loaded, so /dev/nvidia* may be missing: nvidia-persistenced makes them",
            )
        } else if !self.bus.cards.is_empty() {
            Some(
                "a card is on the PCI bus: install the driver, and load it with nvidia-persistenced",
            )
        } else {
            None
        }
    }

    /// Applies `record` and the new XIDs from the kernel's log under one lock, so a collection sees all or none of it.
    fn update_state(&mut self, record: impl FnOnce(&mut GpuState, &Bus)) {
        let logged = self.kernel_log.as_mut().map(KernelLog::new_xids).unwrap_or_default();
        let wants_usage = self.shared.wanted.lock().usage;
        let state = &mut *self.shared.state.lock();
        record(state, &self.bus);
        for xid in logged {
            let card = state.cards.iter().find(|card| Address::of(card) == Some(xid.address));
            if let Some(card) = card {
                state.xids.record_logged(card.key(), xid.code);
            }
        }
        if wants_usage {
            state.close_interval();
        } else {
            state.skip_interval();
        }
        if !self.has_tried_kernel_log && !state.cards.is_empty() {
            self.has_tried_kernel_log = true;
            match KernelLog::open(&self.shared.settings.root) {
                Ok(log) => self.kernel_log = Some(log),
                Err(error) => {
                    tracing::debug!("nvml: XIDs are not read from the kernel's log: {error}")
                }
            }
        }
        // The log shows the XIDs of a card that has no events, so that card's last XID begins at 0 too.
        if self.kernel_log.is_some() {
            for card in state.cards.iter().filter(|card| Address::of(card).is_some()) {
                state.xids.last_codes.entry(card.key()).or_default();
            }
        }
    }

    /// Counts the faults that are present now, and logs what has changed since the last call.
    fn replace_faults(&mut self, faults: Vec<String>) {
        for fault in &faults {
            self.shared.health.count_error(fault);
            if !self.faults.contains(fault) {
                self.warn(fault);
            }
        }
        if faults.is_empty() && !self.faults.is_empty() && self.shared.settings.run_target.is_none()
        {
            tracing::info!("nvml: every GPU is up again");
        }
        self.faults = faults;
    }

    fn warn_once(&mut self, message: String) {
        if !self.warned.contains(&message) {
            self.warn(&message);
            self.warned.insert(message);
        }
    }

    /// Under `gaugelet run`, the log shares stderr with a job that may not use GPUs, so warnings are for debugging only.
    fn warn(&self, message: &str) {
        let settings = &self.shared.settings;
        if settings.run_target.is_some() && settings.is_default_library() {
            tracing::debug!("nvml: {message}");
        } else {
            tracing::warn!("nvml: {message}");
        }
    }
}
