//! The body of this crate's target in `tests/fuzz`.

use std::sync::Arc;

use crate::codec::Decoder;

/// Takes `data` for a frame before compression. It is applied twice, so that its steps find rows.
pub fn blocks(data: &[u8]) {
    let mut decoder = Decoder::new(Arc::default()).unwrap();
    for _ in 0..2 {
        if decoder.apply(data).is_err() {
            return;
        }
        drop(decoder.endings());
        if let Ok(snapshot) = decoder.snapshot() {
            assert!(snapshot.workloads.is_sorted_by_key(|workload| workload.id));
            assert!(snapshot.tables.values().all(|table| table.workloads().is_sorted()));
        }
    }
}
