//! Putting each sample or fault into the state, the source's health and the log.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::Shared;
use super::bus::{Address, Bus};
use super::kernel_log::KernelLog;
use super::owners::Locator;
use super::protocol::{Fault, Sample};
use super::state::State;
use gaugelet_cgroupfs::blocking;

const HIDDEN_PROCESSES: &str = "the driver hides the processes of other pid namespaces, so each workload's use \
    of the GPUs is unknown; run in the host's, as with `--pid host` or `hostPID: true`";
const REFUSAL_REMEDY: &str = "under MIG a container needs NVIDIA_MIG_MONITOR_DEVICES=all and CAP_SYS_ADMIN, \
    and profiling may need CAP_SYS_ADMIN";

pub struct Reporter {
    shared: Arc<Shared>,
    bus: Bus,
    locator: Locator,
    /// `None` until there is a card, and `None` inside if the log cannot be read.
    kernel_log: Option<Option<KernelLog>>,
    /// The faults that stood at the last sample.
    faults: Vec<String>,
    warned: BTreeSet<String>,
}

impl Reporter {
    pub fn new(shared: Arc<Shared>) -> Reporter {
        Reporter {
            bus: Bus::default(),
            locator: Locator::new(shared.settings.root.join("proc"), shared.settings.watch.clone()),
            kernel_log: None,
            faults: Vec::new(),
            warned: BTreeSet::new(),
            shared,
        }
    }

    /// A watched job has no interest in cards that it cannot use.
    pub fn scan_bus(&mut self) {
        if self.shared.settings.watch.is_none() {
            // A card's file in `/proc/driver` calls into the driver, and hangs when that does.
            let _guard = blocking::Guard::new(&self.shared.health);
            self.bus = Bus::scan(&self.shared.settings.root);
        }
    }

    pub fn sample(&mut self, mut sample: Sample, took: Duration) {
        let has_hosts_pids = self.locator.locate(&mut sample.cards);
        if !has_hosts_pids && !sample.cards.is_empty() {
            self.warn_once(HIDDEN_PROCESSES.to_owned());
        }
        for what in sample.cards.iter().flat_map(|card| &card.refused) {
            self.warn_once(format!("no permission to read {what}; {REFUSAL_REMEDY}"));
        }
        self.update(|state, bus| state.record_sample(sample, bus, has_hosts_pids));
        let state = self.shared.state.lock();
        let faults = state.cards.iter().filter_map(|card| {
            Some(format!("GPU {} is down: {}", card.key(), card.fault.as_ref()?.message))
        });
        let faults = faults.collect();
        self.shared.health.record_read(took, state.cards.len());
        drop(state);
        self.shared.health.set_up(true);
        self.replace_faults(faults);
        self.shared.tried.send_replace(true);
    }

    pub fn fault(&mut self, mut fault: Fault) {
        let cause = self.cause_of(&fault);
        let is_first = self.shared.state.lock().driver.is_none();
        if is_first && cause.is_none() && fault.reason == Fault::NO_DRIVER {
            self.note_absence(&fault);
        } else {
            fault.message.extend(cause.map(|cause| format!("; {cause}")));
            self.update(|state, bus| state.record_fault(&fault, bus));
            self.shared.health.set_up(false);
            self.replace_faults(vec![format!("every GPU is down: {}", fault.message)]);
        }
        self.shared.tried.send_replace(true);
    }

    /// Most machines have no driver, so that is worth saying only to someone who named a library.
    fn note_absence(&self, fault: &Fault) {
        if *self.shared.tried.borrow() {
            return;
        }
        if self.shared.settings.is_default_library() {
            tracing::debug!("no NVIDIA driver ({})", fault.message);
        } else {
            tracing::info!("no NVIDIA driver ({}); GPUs are read once there is one", fault.message);
        }
    }

    /// Why a driver that is not there should be, and what to do.
    fn cause_of(&self, fault: &Fault) -> Option<&'static str> {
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

    /// Records the news with all that goes with it, in one step for the collections.
    fn update(&mut self, record: impl FnOnce(&mut State, &Bus)) {
        let logged = self.kernel_log.iter_mut().flatten().flat_map(KernelLog::new_xids);
        let logged: Vec<_> = logged.collect();
        let wants_usage = self.shared.wanted.lock().usage;
        let mut state = self.shared.state.lock();
        record(&mut state, &self.bus);
        for xid in logged {
            let card = state.cards.iter().find(|card| Address::of(card) == Some(xid.address));
            if let Some(key) = card.map(|card| card.key()) {
                state.xids.record_logged(key, xid.code);
            }
        }
        match wants_usage {
            true => state.close_interval(),
            false => state.skip_interval(),
        }
        if self.kernel_log.is_none() && !state.cards.is_empty() {
            let opened = KernelLog::open(&self.shared.settings.root).inspect_err(|error| {
                tracing::debug!("nvml: XIDs are not read from the kernel's log: {error}");
            });
            self.kernel_log = Some(opened.ok());
        }
        // The log can tell of a card that has no events, so that card's count begins at 0 too.
        if matches!(self.kernel_log, Some(Some(_))) {
            let State { cards, xids, .. } = &mut *state;
            for card in cards.iter().filter(|card| Address::of(card).is_some()) {
                xids.last_codes.entry(card.key()).or_default();
            }
        }
    }

    /// Counts the faults that stand now, and logs what has changed since the last ones.
    fn replace_faults(&mut self, faults: Vec<String>) {
        for fault in &faults {
            self.shared.health.count_error(fault);
            if !self.faults.contains(fault) {
                self.warn(fault);
            }
        }
        if faults.is_empty() && !self.faults.is_empty() && self.shared.settings.watch.is_none() {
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

    /// A watched job shares its stderr with the log, and may have nothing to do with GPUs.
    fn warn(&self, message: &str) {
        let settings = &self.shared.settings;
        if settings.watch.is_some() && settings.is_default_library() {
            tracing::debug!("nvml: {message}");
        } else {
            tracing::warn!("nvml: {message}");
        }
    }
}
