//! Feeding a parser mutations of sound input, to see that no bytes make it panic.
//!
//! Each test named `fuzz_*` is a target. It makes a few thousand seeded tries, or with
//! `GAUGELET_FUZZ_SECONDS` goes on for that long from a new seed.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

const QUICK_TRIES: u64 = 5000;
const TOKENS: [&str; 20] = [
    "\n",
    " ",
    "\t",
    ":",
    "=",
    "-",
    ",",
    "/",
    "..",
    "\\",
    "\"",
    "(",
    ")",
    "\0",
    "é",
    "max",
    "-1",
    "0-65535",
    "1e999",
    "18446744073709551615",
];

pub fn bytes(seeds: &[&[u8]], mut parse: impl FnMut(&[u8])) {
    let seconds = std::env::var("GAUGELET_FUZZ_SECONDS")
        .ok()
        .map(|seconds| Duration::from_secs(seconds.parse().unwrap()));
    let (mut random, started) =
        (fastrand::Rng::with_seed(seconds.map_or(6, |_| fastrand::u64(..))), Instant::now());
    let mut tries = 0;
    while seconds.map_or(tries < QUICK_TRIES, |seconds| started.elapsed() < seconds) {
        let mut input = random.choice(seeds).unwrap().to_vec();
        for _ in 0..random.usize(1..6) {
            let start = random.usize(..=input.len());
            let end = (start + random.usize(..4) * random.usize(..4)).min(input.len());
            let other = random.choice(seeds).unwrap();
            let piece = match random.u8(..4) {
                0 => vec![random.u8(..)],
                1 => random.choice(TOKENS).unwrap().into(),
                2 => other[random.usize(..=other.len())..].to_vec(),
                _ => Vec::new(),
            };
            input.splice(start..end, piece);
        }
        assert!(
            catch_unwind(AssertUnwindSafe(|| parse(&input))).is_ok(),
            "it panicked on b\"{}\"",
            input.escape_ascii()
        );
        tries += 1;
    }
    eprintln!("{tries} tries");
}

pub fn text(seeds: &[&str], mut parse: impl FnMut(&str)) {
    bytes(&seeds.iter().map(|seed| seed.as_bytes()).collect::<Vec<_>>(), |input| {
        parse(&String::from_utf8_lossy(input))
    });
}
