#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| gaugelet_recording::fuzz::frames(data));
