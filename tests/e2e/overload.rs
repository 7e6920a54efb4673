//! The daemon keeps serving beside a log that nobody reads, and clients that stall or guess passwords.

use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;

use crate::support::binary::{Daemon, Running, collecting, let_collection_age, request};
use crate::support::certificates::{PASSWORD, PASSWORD_HASH};
use crate::support::guests::ROGUE;
use crate::support::jobs::{Anywhere, Reports};
use crate::support::scrape::Scrape;
use crate::support::tree::{Tree, fixture};
use crate::support::{eventually, in_namespaces, own_address};

/// A pipe that takes nothing more until it is read.
fn full_pipe() -> (PipeReader, PipeWriter) {
    let (reader, writer) = io::pipe().unwrap();
    let mut filler = writer.try_clone().unwrap();
    thread::spawn(move || filler.write_all(&vec![b'\n'; 2 << 20]));
    // The kernel fills a pipe in one go, before a reader can look.
    eventually("it is full", || (rustix::io::ioctl_fionread(&reader).unwrap() > 0).then_some(()));
    (reader, writer)
}

fn read_until(pipe: PipeReader, text: &str) {
    assert!(BufReader::new(pipe).lines().any(|line| line.unwrap().contains(text)), "no `{text}`");
}

fn exit_code(process: &mut Running) -> Option<i32> {
    eventually("it exits", || process.0.try_wait().unwrap()).code()
}

fn send(daemon: &Daemon, text: &str) -> TcpStream {
    let mut client = TcpStream::connect(&daemon.address).unwrap();
    // The daemon may hang up first.
    _ = client.write_all(text.as_bytes());
    client
}

/// Returns once the answer has begun, and reads none of it.
fn stall_on(daemon: &Daemon, path: &str) -> TcpStream {
    let client = send(daemon, &format!("GET {path} HTTP/1.1\r\nConnection: close\r\n\r\n"));
    client.peek(&mut [0]).unwrap();
    client
}

fn rest_of(mut client: TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    _ = client.read_to_end(&mut bytes);
    bytes
}

/// Its scrape is far larger than a socket's buffers.
fn large_machine() -> Tree {
    let tree = Tree::v2(&[]);
    for number in 0..1000 {
        let stat = "usage_usec 3\nuser_usec 2\nsystem_usec 1\n";
        let name = format!("{number:0200}.service");
        tree.add_cgroup(&name, &[("cpu.stat", stat), ("memory.current", "1\n")]);
    }
    tree
}

fn evicted(scrape: &Scrape, reason: &str) -> f64 {
    scrape.value(&format!("gaugelet_http_evicted_total{{reason=\"{reason}\"}}"))
}

#[test]
fn a_full_log_pipe_stops_neither_scrapes_nor_the_exit() {
    for is_read_later in [false, true] {
        let (reader, writer) = full_pipe();
        let address = own_address();
        let flags = ["--listen", &address, "--root", &fixture("v2"), "--plugin", "containers"];
        let mut daemon = Running(collecting(&["serve"], &flags).stderr(writer).spawn().unwrap());
        eventually("it is scraped", || {
            let body = request(&format!("http://{address}/metrics"), &[]).ok()?.body;
            Scrape::parse(str::from_utf8(&body).unwrap()).get("container_spec_cpu_quota")
        });
        if is_read_later {
            read_until(reader, "serving containers");
        }
        daemon.signal(Signal::TERM);
        assert_eq!(exit_code(&mut daemon), Some(0));
    }
}

#[test]
fn a_finished_run_waits_for_a_slow_reader_unless_it_is_told_to_stop() {
    for is_read_later in [false, true] {
        let (reader, writer) = full_pipe();
        let reports = Reports::new();
        let place = Anywhere::new();
        let arguments = reports.run(&["--name", "the-job"], "exit 3");
        let mut run = Running(place.gaugelet(&arguments).stderr(writer).spawn().unwrap());
        eventually("the job is over", || {
            std::fs::read(&reports.summary).ok().filter(|summary| !summary.is_empty())
        });
        if is_read_later {
            // Longer than a daemon's exit waits.
            thread::sleep(Duration::from_millis(2500));
            read_until(reader, "the-job");
        } else {
            run.signal(Signal::TERM);
        }
        assert_eq!(exit_code(&mut run), Some(3));
    }
}

#[test]
fn unfinished_requests_with_huge_headers_take_little_memory() {
    let daemon = Daemon::start(&["--root", &fixture("v2"), "--plugin", "containers"]);
    let before = daemon.peak_memory();
    let unfinished = format!("GET /metrics HTTP/1.1\r\nX-Long: {}", "a".repeat(400_000));
    let _crowd: Vec<_> = (0..200).map(|_| send(&daemon, &unfinished)).collect();
    assert_eq!(daemon.fresh_scrape().value("container_spec_cpu_quota"), 10_000.0);
    assert!(daemon.peak_memory() < before + 32);
    assert_eq!(daemon.request("/metrics", &[("cookie", &"a".repeat(30_000))]).status, 200);
}

#[test]
fn silent_clients_make_room_before_a_scrape_that_is_under_way() {
    let tree = large_machine();
    let flags = ["--listen", "127.0.0.1:0", "--root", tree.root(), "--plugin", "containers"];
    // That leaves 32 connections.
    let daemon =
        Daemon::spawn(in_namespaces(&[], "ulimit -n 128", &collecting(&["serve"], &flags)));
    let scraper = stall_on(&daemon, "/metrics");
    let _crowd: Vec<_> = (0..80).map(|_| send(&daemon, "")).collect();
    daemon.scrape_until("most are closed", |scrape| evicted(scrape, "connections") >= 49.0);
    assert!(rest_of(scraper).ends_with(b"\r\n0\r\n\r\n"));
}

#[test]
fn clients_that_read_nothing_are_cut_off_when_their_answers_add_up() {
    let tree = large_machine();
    let daemon = Daemon::start(&["--root", tree.root(), "--plugin", "containers"]);
    let mut stalled = Vec::new();
    eventually("one is cut off", || {
        // Each of these is a body of its own.
        stalled.extend((0..8).map(|_| stall_on(&daemon, "/api/v1/workloads")));
        let_collection_age();
        stalled.push(stall_on(&daemon, "/api/v1/metrics"));
        stalled.push(stall_on(&daemon, "/api/v1/metrics/containers"));
        (evicted(&daemon.scrape(), "memory") > 0.0).then_some(())
    });
    assert_eq!(daemon.json("/api/v1/metrics")["plugins"][0]["name"], "containers");
    let is_whole = |answer: Vec<u8>| answer.ends_with(b"]}}") || answer.ends_with(b"}]");
    let whole: Vec<_> = stalled.into_iter().map(rest_of).map(is_whole).collect();
    assert!(whole.contains(&false) && whole.contains(&true), "{whole:?}");
}

#[test]
fn a_scrape_is_answered_within_the_timeout_that_it_announces() {
    let tree = Tree::v2(&[]);
    let config = format!(
        "request_deadline = '1h'\n[plugins.rogue]\nfile = '{}'\nlimits.route_time = '1h'\nsettings = {{ act = 'sleep', when = 'route' }}",
        *ROGUE
    );
    let config = tree.write("config.toml", config);
    let daemon = Daemon::start(&["--root", tree.root(), "--config", &config, "--plugin", "rogue"]);
    let timeout = [("x-prometheus-scrape-timeout-seconds", "1.000000")];
    // The route takes the plugin's thread for an hour.
    let scrape = eventually("the plugin is late", || {
        assert_eq!(daemon.request("/rogue", &timeout).status, 503);
        let body = daemon.request("/metrics", &timeout).body;
        let scrape = Scrape::parse(str::from_utf8(&body).unwrap());
        (scrape.value("gaugelet_plugin_up") == 0.0).then_some(scrape)
    });
    assert!(scrape.value("gaugelet_plugin_errors_total{reason=\"late\"}") >= 1.0);
    assert_eq!(scrape.value("gaugelet_plugin_series"), 0.0);
    assert_eq!(daemon.json("/api/v1/plugins")[0]["up"], true, "it is down for others too");
}

#[test]
fn guessers_delay_neither_a_new_scraper_nor_a_known_one_after_a_rotation() {
    let tree = Tree::v2(&[]);
    let with_cost = |cost: &str| PASSWORD_HASH.replace("$04$", &format!("${cost}$"));
    let users = format!(
        "basic_auth_users: {{alice: {PASSWORD_HASH}, slow: {}, endless: {}}}",
        with_cost("11"),
        with_cost("31")
    );
    let users = tree.write("web.yml", users);
    let tokens = tree.write("tokens", "first");
    let access = ["--web-config", &users, "--bearer-token-file", &tokens];
    let daemon =
        Daemon::start(&[&["--root", tree.root(), "--plugin", "containers"], &access[..]].concat());
    let basic = |pair: String| format!("Basic {}", BASE64_STANDARD.encode(pair));
    let guess = |pair| {
        send(&daemon, &format!("GET /metrics HTTP/1.1\r\nAuthorization: {}\r\n\r\n", basic(pair)))
    };
    let scrape = || {
        daemon.request("/metrics", &[("authorization", &basic(format!("alice:{PASSWORD}")))]).status
    };

    let guessers: Vec<_> = (0..100).map(|number| guess(format!("slow:{number}"))).collect();
    assert_eq!(scrape(), 200);
    guessers.iter().for_each(|guesser| guesser.set_nonblocking(true).unwrap());
    let waiting = guessers.iter().filter(|guesser| guesser.peek(&mut [0]).is_err()).count();
    assert!(waiting > 10, "{waiting}");
    drop(guessers);

    let _endless = guess("endless:guess".to_owned());
    tree.write("tokens", "second");
    daemon.wait_for_log("TLS and authentication are reloaded", 1);
    assert_eq!(scrape(), 200);
}
