//! XID errors: dcgm-exporter's gauge of the last one, and counters, on which an alert can clear.

use gaugelet_sdk::{Family, Output, Reading, Result, Setup, Snapshot};

use crate::cards::CardMap;
use crate::fields;
use crate::xid_messages::message;

pub struct Xids {
    last_code: Reading<u64>,
    card: Reading<str>,
    code: Reading<str>,
    count: Reading<f64>,
    time: Reading<f64>,
    last: Family,
    of_card: Family,
    of_code: Family,
    timestamp: Family,
}

impl Xids {
    pub fn new(setup: &mut Setup) -> Result<Xids> {
        Ok(Xids {
            last_code: setup.reading("gpu:devices", "last_xid")?,
            card: setup.reading("gpu:xids", "gpu")?,
            code: setup.reading("gpu:xids", "code")?,
            count: setup.reading("gpu:xids", "count")?,
            time: setup.reading("gpu:xids", "last_unix_seconds")?,
            last: setup.gauge(fields::XID_ERRORS, "The last XID code, or 0.")?,
            of_card: setup
                .counter("gpu_xids_total", "XID errors of any code. It is 0 before the first.")?,
            of_code: setup.counter("gpu_xid_errors_total", "XID errors since Gaugelet started.")?,
            timestamp: setup.gauge(
                "gpu_xid_last_timestamp_seconds",
                "When that XID was last seen, in Unix time.",
            )?,
        })
    }

    pub fn report(&self, snapshot: &Snapshot, cards: &CardMap<'_>, output: &mut Output) {
        for (uuid, card) in cards {
            let mut total = 0.0;
            let rows = snapshot.machine().rows(&self.card);
            for row in rows.filter(|row| row.get(&self.card) == Some(*uuid)) {
                let labels = card.labels.with(&[("xid", row.get(&self.code).unwrap_or_default())]);
                output.set(self.of_code, &labels, row.get(&self.count));
                output.set(self.timestamp, &labels, row.get(&self.time));
                total += row.get(&self.count).unwrap_or(0.0);
            }
            // Without it, the card has no way to report an XID.
            let Some(code) = card.row.get(&self.last_code) else { continue };
            output.set(self.of_card, &card.labels, total);
            let about = [("err_code", &*code.to_string()), ("err_msg", message(code))];
            for labels in &card.held {
                output.set(self.last, &labels.with(&about), code as f64);
            }
        }
    }
}
