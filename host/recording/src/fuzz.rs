//! The body of this crate's target in `tests/fuzz`.

use std::io::{Cursor, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use gaugelet_model::snapshot::{Catalogue, Frames};

use crate::allowance::Compressed;
use crate::format::{NAME, VERSION};
use crate::reader::Reader;

pub fn frames(data: &[u8]) {
    let mut reader = reader_of(data);
    while let Ok(Some(frame)) = reader.next_frame() {
        let ended = frame.ended.iter().map(|ended| &ended.workloads);
        for workloads in ended.chain([&frame.snapshot.workloads]) {
            assert!(workloads.is_sorted_by_key(|workload| workload.id));
        }
    }
}

/// Opens a recording that has these lines after its header.
pub(crate) fn reader_of(lines: &[u8]) -> Reader {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    writeln!(encoder, r#"{{"format":"{NAME}","version":{VERSION}}}"#).unwrap();
    encoder.write_all(lines).unwrap();
    let file = encoder.finish().unwrap();
    let size = file.len();
    let bytes = Compressed::new(Cursor::new(file), size);
    Reader::new("fuzz".to_owned(), bytes, Catalogue::default()).unwrap()
}
