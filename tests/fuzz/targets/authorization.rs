#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| gaugelet_outputs::fuzz::authorization(data));
