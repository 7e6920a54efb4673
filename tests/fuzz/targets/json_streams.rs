#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| gaugelet_sources::fuzz::json_streams(data));
