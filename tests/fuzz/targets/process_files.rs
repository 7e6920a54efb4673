#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| gaugelet_cgroupfs::fuzz::process_files(data));
