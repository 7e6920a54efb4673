#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| gaugelet_cgroupfs::fuzz::cgroup_files(data));
