#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| gaugelet_history::fuzz::blocks(data));
