//! Counting XID errors, which NVML's events and the kernel's log may both report.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gaugelet_model::snapshot::unix_nanos;

/// Reports of one XID within this time can be one fault. A fault can write several lines to the log, and the log is
/// read up to a period and a timeout after the fault's event.
const SAME_FAULT_WINDOW: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub struct Xids {
    /// The counts, by card and code.
    pub counts: BTreeMap<(String, u64), XidCount>,
    /// Each card's last code. It is 0 for a card that can report XIDs and has had none.
    pub last_codes: BTreeMap<String, u64>,
}

#[derive(Clone, Default)]
pub struct XidCount {
    pub count: u64,
    pub last_unix_seconds: u64,
    counted_at: Option<Instant>,
    /// Whether the last XID was counted from the log, and its event has not arrived yet.
    awaits_event: bool,
}

impl XidCount {
    fn is_recent(&self) -> bool {
        self.counted_at.is_some_and(|time| time.elapsed() < SAME_FAULT_WINDOW)
    }

    fn add_one(&mut self) {
        self.count += 1;
        self.last_unix_seconds = unix_nanos() / 1_000_000_000;
        self.counted_at = Some(Instant::now());
    }
}

impl Xids {
    pub fn record_event(&mut self, card: String, code: u64) {
        let xid = self.counts.entry((card.clone(), code)).or_default();
        let was_counted_from_log = xid.awaits_event && xid.is_recent();
        xid.awaits_event = false;
        if !was_counted_from_log {
            xid.add_one();
            self.last_codes.insert(card, code);
        }
    }

    pub fn record_logged(&mut self, card: String, code: u64) {
        let xid = self.counts.entry((card.clone(), code)).or_default();
        if !xid.is_recent() {
            xid.add_one();
            xid.awaits_event = true;
            self.last_codes.insert(card, code);
        }
    }
}
