#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| gaugelet_sources::fuzz::cgroup_paths(data));
