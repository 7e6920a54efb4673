#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| gaugelet_sandbox::fuzz::plugin_files(data));
