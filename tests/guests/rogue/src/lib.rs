//! A plugin that misbehaves as its settings say. It is written against the WIT alone, so it can do
//! what the SDK would not allow.
#![cfg(target_family = "wasm")]
#![allow(unsafe_code, reason = "generated bindings, the manifest's section, and misuse of handles")]

use std::collections::BTreeMap;
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use exports::gaugelet::plugin::guest::{Collection, Guest, Response};
use gaugelet::plugin::logging::{Level, log};
use gaugelet::plugin::metrics::{
    declare_counter, declare_histogram, define_labels, emit, emit_line,
};
use gaugelet::plugin::{readings, state};
use wasi::clocks::monotonic_clock;
use wasi::sockets::network::IpAddressFamily;

wit_bindgen::generate!({ path: ["../../../wit", "wit"], world: "test:rogue/rogue", generate_all });

const TEXT: &[u8] = include_bytes!("../plugin.toml");
#[used]
#[unsafe(link_section = "gaugelet:manifest")]
static MANIFEST: [u8; TEXT.len()] = *TEXT.first_chunk().unwrap();

static SETTINGS: OnceLock<serde_json::Value> = OnceLock::new();

/// What an act carries from one call to the next.
static KEPT: AtomicU64 = AtomicU64::new(0);

/// This runs when it is instantiated, before any setting comes, so a test patches the word.
#[unsafe(no_mangle)]
extern "C" fn _initialize() {
    while black_box(b"at start: rest").ends_with(b"spin") {}
}

fn report(what: &str, value: f64) {
    label(1, &[("got", what)]);
    emit(0, &[1], &[value]);
}

/// Adds one to the saved count, and reports that.
fn count() {
    let count = state::load().map_or(0, |saved| u64::from_le_bytes(saved.try_into().unwrap())) + 1;
    state::save(&count.to_le_bytes());
    report("count", count as f64);
}

/// Counts each path's endings in its saved state. The cgroups that it sees say when to fail.
fn count_endings() -> Result<(), String> {
    static PATHS: Mutex<BTreeMap<u64, String>> = Mutex::new(BTreeMap::new());
    let mut paths = PATHS.lock().unwrap();
    let changes = readings::workload_changes();
    for id in changes.added {
        let path = readings::attributes(id).into_iter().find(|(name, _)| name == "path").unwrap().1;
        assert!(paths.insert(id, path).is_none(), "a known workload was added");
    }
    let ended: Vec<_> = changes.ended.iter().map(|id| paths.remove(id).unwrap()).collect();
    let is_live = |wanted: &str| paths.values().any(|path| path == wanted);
    assert!(!is_live("/trap"));
    if is_live("/error") || ended.iter().any(|path| path == "/poison") {
        return Err(format!("it failed with {} endings", ended.len()));
    }
    let saved = state::load().unwrap_or(b"{}".to_vec());
    let mut counts: BTreeMap<String, f64> = serde_json::from_slice(&saved).unwrap();
    for path in ended {
        emit_line("data", &"x".repeat(10_000));
        emit_line("notice", &format!("{path} has ended"));
        *counts.entry(path).or_default() += 1.0;
    }
    state::save(&serde_json::to_vec(&counts).unwrap());
    counts.iter().for_each(|(path, count)| report(path, *count));
    Ok(())
}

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
        "sleep" => monotonic_clock::subscribe_duration(3_600_000_000_000).block(),
        "recurse" => drop(black_box(recurse(0))),
        "panic" => panic!(),
        "error" => return Err("the price list is empty".to_owned()),
        "many-series" => emit(0, &vec![0; 1_600_000], &vec![1.0; 1_600_000]),
        "reserve" if KEPT.swap(1, Relaxed) == 0 => {
            let mebibytes = SETTINGS.get().unwrap()["mebibytes"].as_u64().unwrap() as usize;
            std::mem::forget(black_box(Vec::<u8>::with_capacity(mebibytes << 20)));
        }
        "many-columns" => {
            for column in 0..4096 {
                readings::subscribe(&format!("cgroup2:file{}", column % 64), &column.to_string())?;
            }
        }
        "hoard" => {
            black_box(vec![1u8; 200 << 20].leak());
            let text = "x".repeat(1 << 20);
            (1..=240).for_each(|slot| label(slot, &[("text", &text)]));
        }
        "chatter" => (0..50).for_each(|_| log(Level::Info, &"x".repeat(1000))),
        "notices" => (0..50).for_each(|_| emit_line("notice", &"x".repeat(100_000))),
        "save-much" => {
            let mut blob = vec![0; 1 << 20];
            blob[0] = KEPT.fetch_add(1, Relaxed) as u8 + 1;
            state::save(&blob);
        }
        "nap" => {
            monotonic_clock::subscribe_duration(700_000_000).block();
            count();
        }
        "histogram" => drop(declare_histogram("node", "", &[1.0])?),
        "huge-labels" => {
            label(1, &[("text", &"x".repeat(1 << 20))]);
            emit(0, &[1; 1000], &[1.0; 1000]);
        }
        "new-labels" => {
            (0..1000).for_each(|_| report(&KEPT.fetch_add(1, Relaxed).to_string(), 1.0))
        }
        "huge-message" => log(Level::Warn, &"x".repeat(8 << 20)),
        "huge-state" => state::save(&vec![0; 9 << 20]),
        "aliased-strings" => {
            let pair = ("text".to_owned(), "x".repeat(1 << 20));
            // SAFETY: the copies are leaked, so the one allocation is freed once.
            let copies: Vec<_> = (0..10_000).map(|_| unsafe { std::ptr::read(&pair) }).collect();
            define_labels(1, copies.leak());
        }
        "many-handles" => loop {
            std::mem::forget(monotonic_clock::subscribe_duration(0));
        },
        "stale-handle" => {
            let number = monotonic_clock::subscribe_duration(0).handle();
            // SAFETY: none. It has been dropped, which is the point.
            unsafe { wasi::io::poll::Pollable::from_handle(number) }.block();
        }
        "stale-workload" => {
            KEPT.fetch_max(
                readings::workload_changes().added.into_iter().max().unwrap_or(0),
                Relaxed,
            );
            readings::attributes(KEPT.load(Relaxed));
        }
        "reach-out" => {
            readings::subscribe_attributes("env.*");
            let changes = readings::workload_changes();
            let attributes = changes
                .added
                .iter()
                .chain(&changes.changed)
                .flat_map(|id| readings::attributes(*id));
            KEPT.fetch_add(
                attributes.filter(|(name, _)| name.starts_with("env.")).count() as u64,
                Relaxed,
            );
            report("variables", KEPT.load(Relaxed) as f64);
            report("directories", wasi::filesystem::preopens::get_directories().len() as f64);
            report(
                "sockets",
                wasi::sockets::tcp_create_socket::create_tcp_socket(IpAddressFamily::Ipv4)
                    .is_ok()
                    .into(),
            );
        }
        "dice" => {
            report("random", (wasi::random::random::get_random_u64() >> 12) as f64);
            report("clock", monotonic_clock::now() as f64);
        }
        "twice" => emit(0, &[0], &[2.0]),
        "count" => count(),
        "count-endings" => count_endings()?,
        "count-and-trap" => {
            count();
            assert!(KEPT.fetch_add(1, Relaxed) < 2);
        }
        "unknown-keys" => {
            for (table, key) in [
                ("cgroup2:memory.stat", "inactive_fil"),
                ("cgroup2:memory.curent", ""),
                ("cgroup2:memory.stat", "anon"),
            ] {
                readings::subscribe(table, key)?;
            }
            drop(declare_counter("no good", ""));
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
