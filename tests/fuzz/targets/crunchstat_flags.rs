#![no_main]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

#[allow(dead_code, reason = "the binary's crate has no library, so its file is compiled here")]
#[path = "../../../host/src/cli/crunchstat/flags.rs"]
mod flags;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let words = data.split(|byte| *byte == b' ').map(|word| OsStr::from_bytes(word).to_owned());
    _ = flags::Flags::parse(words);
});
