#![no_main]

use gaugelet_manifest::{Manifest, units};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let text = String::from_utf8_lossy(data);
    _ = Manifest::parse(&text);
    _ = units::parse_duration(&text);
    _ = units::parse_size(&text);
});
