//! A plugin that misbehaves as its settings say. It is written against the WIT alone, so it can do
//! what the SDK would not allow.
#![cfg(target_family = "wasm")]
#![allow(unsafe_code, reason = "generated bindings, and the manifest's section")]

use std::hint::black_box;
use std::sync::OnceLock;

use exports::gaugelet::plugin::guest::{Collection, Guest, Response};
use gaugelet::plugin::logging::{Level, log};
use gaugelet::plugin::metrics::{declare_counter, define_labels, emit};
use gaugelet::plugin::readings;

wit_bindgen::generate!({ path: ["../../../wit", "wit"], world: "test:rogue/rogue", generate_all });

const TEXT: &[u8] = include_bytes!("../plugin.toml");
#[used]
#[unsafe(link_section = "gaugelet:manifest")]
static MANIFEST: [u8; TEXT.len()] = *TEXT.first_chunk().unwrap();

static SETTINGS: OnceLock<serde_json::Value> = OnceLock::new();

fn setting(key: &str) -> &'static str {
    SETTINGS.get().unwrap()[key].as_str().unwrap()
}

fn label(slot: u32, pairs: &[(&str, &str)]) {
    define_labels(
        slot,
        &pairs
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .collect::<Vec<_>>(),
    );
}

fn recurse(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX { 0 } else { black_box(recurse(depth + 1)) + 1 }
}

fn misbehave(now: &str) -> Result<(), String> {
    if setting("when") != now {
        return Ok(());
    }
    match setting("act") {
        "loop" => loop {
            black_box(());
        },
        "allocate" => loop {
            black_box(vec![1u8; 1 << 20].leak());
        },
        "flood-log" => loop {
            log(Level::Debug, "");
        },
        "flood-stdout" => loop {
            wasi::cli::stdout::get_stdout().blocking_write_and_flush(&[b' '; 4096]).unwrap();
        },
        "sleep" => wasi::clocks::monotonic_clock::subscribe_duration(3_600_000_000_000).block(),
        "recurse" => drop(black_box(recurse(0))),
        "panic" => panic!(),
        "error" => return Err("the price list is empty".to_owned()),
        "many-series" => emit(0, &vec![0; 1_000_000], &vec![1.0; 1_000_000]),
        "huge-labels" => {
            label(1, &[("text", &"x".repeat(1 << 20))]);
            emit(0, &[1; 1000], &[1.0; 1000]);
        }
        "wrong-lengths" => emit(0, &[0, 0], &[1.0]),
        "unknown-column" => drop(readings::read_u64(7)),
        "bad-series" => {
            label(1, &[("no good", "x")]);
            label(2, &[("b", "2"), ("a", "1")]);
            label(3, &[("a", "1"), ("c", ""), ("b", "2")]);
            label(4, &[("sign", "minus")]);
            emit(0, &[1, 2, 3, 4, 99], &[1.0, 2.0, 3.0, -4.0, 5.0]);
        }
        "talk" => {
            log(Level::Warn, "one\n2026-01-01T00:00:00.000Z ERROR forged \u{1b}[2J");
            let line = format!("{} variables\n", wasi::cli::environment::get_environment().len());
            wasi::cli::stdout::get_stdout().blocking_write_and_flush(line.as_bytes()).unwrap();
        }
        _ => {}
    }
    Ok(())
}

struct Rogue;

impl Guest for Rogue {
    fn configure(settings: String) -> Result<(), String> {
        SETTINGS.set(serde_json::from_str(&settings).unwrap()).unwrap();
        declare_counter(setting("family"), "")?;
        label(0, &[]);
        misbehave("configure")
    }

    fn collect(_: Collection) -> Result<(), String> {
        emit(0, &[0], &[1.0]);
        misbehave("collect")
    }

    fn respond(path: String, _: String) -> Response {
        if path == "/rogue" {
            misbehave("route").unwrap();
        }
        let content_type = if setting("act") == "bad-header" {
            "text/html\r\nSet-Cookie: a=b"
        } else {
            "text/html"
        };
        Response {
            status: 200,
            content_type: content_type.to_owned(),
            body: b"<script>alert(1)</script>".to_vec(),
        }
    }
}

export!(Rogue);
