//! XID errors: dcgm-exporter's gauge of the last one, and a counter for each code, on which an alert can clear.

use gaugelet_sdk::{Family, Output, Reading, Result, Setup, Snapshot};

use crate::cards::CardMap;

/// The codes that operators meet most: <https://docs.nvidia.com/deploy/xid-errors/>
const MESSAGES: [(u64, &str); 14] = [
    (0, "No Error"),
    (13, "Graphics Engine Exception"),
    (31, "GPU memory page fault"),
    (43, "GPU stopped processing"),
    (45, "Preemptive cleanup"),
    (48, "Double Bit ECC Error"),
    (62, "Internal micro-controller halt"),
    (63, "ECC page retirement or row remapping"),
    (64, "ECC page retirement or row remapping failure"),
    (74, "NVLINK Error"),
    (79, "GPU has fallen off the bus"),
    (94, "Contained ECC error"),
    (95, "Uncontained ECC error"),
    (119, "GSP RPC Timeout"),
];

pub struct Xids {
    last: (Family, Reading<u64>),
    card: Reading<str>,
    code: Reading<str>,
    by_code: [(Family, Reading<f64>); 2],
}

impl Xids {
    pub fn new(setup: &mut Setup) -> Result<Xids> {
        Ok(Xids {
            last: (
                setup.gauge("DCGM_FI_DEV_XID_ERRORS", "The last XID code, or 0.")?,
                setup.reading("gpu:devices", "last_xid")?,
            ),
            card: setup.reading("gpu:xids", "gpu")?,
            code: setup.reading("gpu:xids", "code")?,
            by_code: [
                (
                    setup.counter("gpu_xid_errors_total", "XID errors since Gaugelet started.")?,
                    setup.reading("gpu:xids", "count")?,
                ),
                (
                    setup.gauge(
                        "gpu_xid_last_timestamp_seconds",
                        "When that XID was last seen, in Unix time.",
                    )?,
                    setup.reading("gpu:xids", "last_unix_seconds")?,
                ),
            ],
        })
    }

    pub fn report(&self, snapshot: &Snapshot, cards: &CardMap<'_>, output: &mut Output) {
        for card in cards.values() {
            let Some(code) = card.row.get(&self.last.1) else { continue };
            let message = MESSAGES
                .iter()
                .find(|(known, _)| *known == code)
                .map_or("Unknown Error", |(_, message)| message);
            output.set(
                self.last.0,
                &card.labels.with(&[("err_code", &code.to_string()), ("err_msg", message)]),
                code as f64,
            );
        }
        for row in snapshot.machine().rows(&self.card) {
            let Some(card) = row.get(&self.card).and_then(|uuid| cards.get(uuid)) else { continue };
            let labels = card.labels.with(&[("xid", row.get(&self.code).unwrap_or_default())]);
            for (family, reading) in &self.by_code {
                output.set(*family, &labels, row.get(reading));
            }
        }
    }
}
