//! Which samples reach a receiver that is slow, choosy, down or behind a proxy, and in what requests.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;

use crate::push_faults::{dropped, pushing};
use crate::support::binary::{Daemon, collecting};
use crate::support::certificates::Authority;
use crate::support::jobs::ran;
use crate::support::receiver_double::{Pushed, ReceiverDouble, Sample};
use crate::support::tree::Tree;
use crate::support::{eventually, needs, repository, stdout_of};

const MEMORY: &str = "container_memory_usage_bytes";

fn machine(names: impl IntoIterator<Item = impl AsRef<str>>) -> Tree {
    let tree = Tree::v2(&[]);
    for name in names {
        tree.add_cgroup(name.as_ref(), &[("memory.current", "1\n")]);
    }
    tree
}

fn ids(pushed: &Pushed) -> BTreeSet<String> {
    let samples = pushed.samples().into_iter().filter(|one| one.labels["__name__"] == MEMORY);
    samples.map(|sample| sample.labels["id"].clone()).collect()
}

/// Each series' times, which must rise, as Prometheus demands.
#[derive(Default)]
struct Stored(HashMap<String, Vec<i64>>);

impl Stored {
    fn take(&mut self, pushed: Pushed) {
        for Sample { labels, unix_millis, .. } in pushed.answer("204", b"").samples() {
            let id = labels.get("id").filter(|_| labels["__name__"] == MEMORY);
            let times = self.0.entry(id.cloned().unwrap_or(format!("{labels:?}"))).or_default();
            assert!(times.last() < Some(&unix_millis), "out of order: {labels:?}");
            times.push(unix_millis);
        }
    }

    fn count(&self, id: &str) -> usize {
        self.0.get(id).map_or(0, Vec::len)
    }
}

#[test]
fn a_slow_receiver_gets_a_share_of_every_workload() {
    let receiver = ReceiverDouble::new();
    let tree = machine((0..40).map(|number| format!("a-long-name-{number}")));
    // Only one batch of each push fits.
    let entry = format!("remote_write = '{}'\nbatch = 30\nqueue = '1'", receiver.url);
    let _daemon = pushing(&tree, &entry, &["--push-interval", "50ms"]);
    let mut seen = BTreeSet::new();
    eventually("each has arrived", || {
        let pushed = receiver.next();
        thread::sleep(Duration::from_millis(60));
        seen.extend(ids(&pushed.answer("200", b"")));
        (seen.len() == 40).then_some(())
    });
}

#[test]
fn a_batch_that_always_fails_is_dropped_and_holds_up_no_other() {
    let receiver = ReceiverDouble::new();
    let tree = machine(["the-bad-one", "the-good-one"]);
    let daemon = pushing(&tree, &format!("remote_write = '{}'\nbatch = 1", receiver.url), &[]);
    let mut stored = Stored::default();
    let mut refused = BTreeSet::new();
    while stored.count("/the-good-one") < 4 {
        let pushed = receiver.next();
        if ids(&pushed).contains("/the-bad-one") {
            refused.insert(pushed.answer("500", b"").body);
        } else {
            stored.take(pushed);
        }
    }
    let scrape = daemon.scrape();
    assert!((3.0..=refused.len() as f64).contains(&dropped(&scrape, "rejected")));
    assert_eq!(dropped(&scrape, "queue_full"), 0.0);
    daemon.wait_for_log("to one batch and not to others; those are dropped", 1);
}

/// The front end of this receiver is up, so it takes a request with no samples.
#[test]
fn a_receiver_that_can_store_nothing_loses_nothing_and_gets_it_in_order() {
    let receiver = ReceiverDouble::new();
    let tree = machine(["job"]);
    let daemon = pushing(&tree, &format!("remote_write = '{}'", receiver.url), &[]);
    let mut refused = BTreeSet::new();
    while refused.len() < 2 {
        let pushed = receiver.next();
        let time = pushed.samples().first().map(|sample| sample.unix_millis);
        pushed.answer(if time.is_some() { "500" } else { "204" }, b"");
        refused.extend(time);
    }
    let mut stored = Stored::default();
    while stored.count("/job") < 5 {
        stored.take(receiver.next());
    }
    assert!(refused.iter().all(|time| stored.0["/job"].contains(time)));
    let scrape = daemon.scrape();
    assert_eq!([dropped(&scrape, "rejected"), dropped(&scrape, "queue_full")], [0.0; 2]);
}

#[test]
fn no_request_is_larger_than_its_bound() {
    let names: Vec<_> = (0..30).map(|number| format!("{number:0200}")).collect();
    let tree = machine(&names);
    for key in ["remote_write", "otlp"] {
        let receiver = ReceiverDouble::new();
        let entry = format!("{key} = '{}'\nbatch_bytes = '4KiB'", receiver.url);
        let _daemon = pushing(&tree, &entry, &["--push-label", "rack=r1"]);
        let mut missing = names.clone();
        while !missing.is_empty() {
            let body = receiver.next().answer("200", b"").decompressed();
            assert!(body.len() <= 4096, "{key}: {}", body.len());
            missing.retain(|name| !String::from_utf8_lossy(&body).contains(name));
        }
    }
}

#[test]
fn the_last_request_marks_every_series_stale_and_up_among_them() {
    let receiver = ReceiverDouble::new();
    let tree = machine(["job"]);
    let flags = ["--root", tree.root(), "--remote-write", &receiver.url, "--push-interval", "1h"];
    let daemon = Daemon::start(&[&flags[..], &["--plugin", "containers"]].concat());
    let first = receiver.next().answer("200", b"").samples();
    let up = first.iter().find(|sample| sample.labels["__name__"] == "up").unwrap();
    assert_eq!((up.value, up.labels["job"].as_str()), (1.0, "gaugelet"));

    daemon.signal(Signal::TERM);
    let [last, markers] = [(); 2].map(|()| receiver.next().answer("200", b"").samples());
    let series = |samples: &[Sample]| -> BTreeSet<_> {
        samples.iter().map(|sample| sample.labels.clone()).collect()
    };
    assert_eq!(series(&last), series(&markers));
    assert!(markers.iter().all(|marker| marker.value.to_bits() == 0x7ff0_0000_0000_0002));
    assert!(markers[0].unix_millis > last[0].unix_millis);
}

#[test]
fn by_otlp_only_a_new_workloads_counters_have_a_known_start() {
    let Some(python) = needs::client("grpc/bin/python") else { return };
    let receiver = ReceiverDouble::new();
    let tree = machine(["old"]);
    let _daemon = pushing(&tree, &format!("otlp = '{}'", receiver.url), &[]);
    let decode = |pushed: &Pushed| -> Value {
        let mut command = Command::new(&python);
        command.arg(repository().join("tests/rigs/otlp.py"));
        command.args(["decode", &tree.write("request", &pushed.body)]);
        serde_json::from_str(&stdout_of(&mut command)).unwrap()
    };
    // The first point of a series, as its start and its time.
    let first_point = |family: &str, id: &str| loop {
        let pushed = receiver.next().answer("200", b"");
        let text = String::from_utf8_lossy(&pushed.decompressed()).into_owned();
        if !text.contains(family) || !text.contains(id) {
            continue;
        }
        let metrics = decode(&pushed);
        let mut points = metrics[family]["sum"]["dataPoints"].as_array().unwrap().iter();
        if let Some(point) = points.find(|point| point["attributes"]["id"] == id) {
            let time = |key: &str| point[key].as_str().unwrap().parse::<u64>().unwrap();
            break [time("startTimeUnixNano"), time("timeUnixNano")];
        }
    };
    let cpu = "container_cpu_usage_seconds_total";
    while !String::from_utf8_lossy(&receiver.next().answer("200", b"").decompressed())
        .contains("/old")
    {}

    // It has counted since before the daemon, and only its series is new.
    tree.write("sys/fs/cgroup/old/cpu.stat", "usage_usec 900000000\n");
    let [start, before] = first_point(cpu, "/old");
    assert_eq!(start, before);

    tree.add_cgroup("new", &[("cpu.stat", "usage_usec 3000000\n")]);
    let [start, time] = first_point(cpu, "/new");
    assert!(before <= start && start < time, "{before} {start} {time}");
}

#[test]
fn a_proxy_is_used_where_it_is_named_and_never_the_environments() {
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy_url = format!("http://{}", proxy.local_addr().unwrap());
    let [behind, direct] = [(); 2].map(|()| ReceiverDouble::new());
    let tree = machine(["job"]);
    tree.write("password", "open sesame\n");
    let config = format!(
        "push.interval = '1h'\npush.to.direct.otlp = '{}'\n[push.to.behind]\notlp = '{}'\nproxy = '{proxy_url}'\nproxy_username = 'Aladdin'\nproxy_password_file = 'password'",
        direct.url, behind.url
    );
    let config = tree.write("config.toml", config);
    let flags = ["--root", tree.root(), "--config", &config, "--plugin", "containers"];
    let mut command = collecting(&["serve", "--listen", "127.0.0.1:0"], &flags);
    command.envs(["ALL_PROXY", "HTTP_PROXY", "http_proxy"].map(|name| (name, &proxy_url)));
    command.envs([("NO_PROXY", ""), ("no_proxy", "")]);
    let daemon = Daemon::spawn(command);
    direct.next().answer("200", b"");

    let (mut client, _) = proxy.accept().unwrap();
    let lines = BufReader::new(&client).lines().map(Result::unwrap);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let target = behind.url.trim_start_matches("http://");
    assert_eq!(head[0], format!("CONNECT {target} HTTP/1.1"));
    // The example of RFC 7617.
    assert!(head.contains(&"Proxy-Authorization: Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==".to_owned()));
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
    let server = TcpStream::connect(target).unwrap();
    for (from, to) in [(&client, &server), (&server, &client)] {
        let mut from = from.try_clone().unwrap();
        let mut to = to.try_clone().unwrap();
        thread::spawn(move || io::copy(&mut from, &mut to));
    }
    assert!(!behind.next().answer("200", b"").headers.contains_key("proxy-authorization"));
    daemon.scrape_until("it is taken", |scrape| {
        scrape.get("gaugelet_push_up{destination=\"behind\"}") == Some(1.0)
    });
}

/// A proxy that opens tunnels to loopback for the user of RFC 7617's example.
struct TunnelProxy {
    address: String,
    /// The target of each tunnel that was opened.
    targets: Arc<Mutex<Vec<String>>>,
}

impl TunnelProxy {
    fn start() -> TunnelProxy {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let proxy = TunnelProxy { address, targets: Arc::default() };
        let targets = proxy.targets.clone();
        thread::spawn(move || {
            for client in listener.incoming() {
                TunnelProxy::serve(client.unwrap(), &targets);
            }
        });
        proxy
    }

    fn serve(mut client: TcpStream, targets: &Mutex<Vec<String>>) {
        let lines = BufReader::new(&client).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let is_logged_in =
            head.iter().filter_map(|line| line.split_once(": ")).any(|(name, value)| {
                name.eq_ignore_ascii_case("proxy-authorization")
                    && value == "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="
            });
        if !is_logged_in {
            return drop(client.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n"));
        }
        let target = head[0].strip_prefix("CONNECT ").unwrap().trim_end_matches(" HTTP/1.1");
        assert!(target.starts_with("127."), "{target}");
        targets.lock().unwrap().push(target.to_owned());
        let server = TcpStream::connect(target).unwrap();
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        for (from, to) in [(&client, &server), (&server, &client)] {
            let mut from = from.try_clone().unwrap();
            let mut to = to.try_clone().unwrap();
            thread::spawn(move || io::copy(&mut from, &mut to));
        }
    }

    fn targets(&self) -> BTreeSet<String> {
        self.targets.lock().unwrap().iter().cloned().collect()
    }
}

#[test]
fn a_proxy_tunnels_http_and_https_and_its_refusal_loses_nothing() {
    let proxy = TunnelProxy::start();
    let tree = machine(["job"]);
    let plain = ReceiverDouble::new();
    // A daemon serves as the TLS receiver, since a plugin's route answers a POST.
    let authority = Authority::new();
    let web_config = authority.web_config("");
    let secure = Daemon::start(&[
        "--root",
        tree.root(),
        "--plugin",
        "mesos-stats",
        "--web-config",
        &web_config,
    ]);
    tree.write("password", "hunter2\n");
    let through = format!(
        "proxy = 'http://{}'\nproxy_username = 'Aladdin'\nproxy_password_file = 'password'",
        proxy.address
    );
    let entries = format!(
        "otlp = '{}'\n{through}\n[push.to.secure]\notlp = 'https://{}/monitor/statistics'\nca_file = '{}'\n{through}",
        plain.url, secure.address, authority.certificate
    );
    let daemon = pushing(&tree, &entries, &["--push-interval", "1h"]);
    let refusal = format!("through http://{}: tunnel error: proxy authorization", proxy.address);
    daemon.wait_for_log(&refusal, 2);
    assert!(!(daemon.log() + &daemon.get("/")).contains("hunter2"));

    tree.write("password", "open sesame\n");
    let pushed = plain.next().answer("200", b"");
    let plain_address = plain.url.trim_start_matches("http://");
    assert_eq!([&pushed.target, &pushed.headers["host"]], ["/v1/metrics", plain_address]);
    assert!(String::from_utf8_lossy(&pushed.decompressed()).contains("/job"));
    daemon.scrape_until("the first push has arrived over TLS", |scrape| {
        scrape.value("gaugelet_push_sent_samples_total{destination=\"secure\"}") > 0.0
    });
    assert_eq!(proxy.targets(), [plain_address.to_owned(), secure.address.clone()].into());
}

#[test]
fn the_environments_proxy_is_used_only_by_a_destination_that_asks_for_it() {
    let proxy = TunnelProxy::start();
    let tree = machine(["job"]);
    let asking = ReceiverDouble::new();
    let direct = ReceiverDouble::new();
    let config = format!(
        "push.interval = '1h'\npush.to.direct.otlp = '{}'\n[push.to.asking]\notlp = '{}'\nproxy_from_environment = true",
        direct.url, asking.url
    );
    let config = tree.write("config.toml", config);
    let serve = |http_proxy: &str, no_proxy: &str| {
        let flags = ["--root", tree.root(), "--config", &config, "--plugin", "containers"];
        let mut command = collecting(&["serve", "--listen", "127.0.0.1:0"], &flags);
        command.envs([("HTTP_PROXY", http_proxy), ("NO_PROXY", no_proxy), ("no_proxy", "")]);
        command
    };
    let url = format!("http://Aladdin:open%20sesame@{}", proxy.address);
    let tunnelled = asking.url.trim_start_matches("http://").to_owned();
    for (no_proxy, expected) in [("127.0.0.1", BTreeSet::new()), ("", [tunnelled].into())] {
        let daemon = Daemon::spawn(serve(&url, no_proxy));
        let _unanswered = [direct.next(), asking.next()];
        assert_eq!(proxy.targets(), expected);
        daemon.stop(Signal::KILL);
    }
    let said = ran(&mut serve("socks5://me:hunter2@127.0.0.1:1", ""))
        .expect(1, "`HTTP_PROXY`: expected http://HOST:PORT");
    assert!(!said.stderr.contains("hunter2"));
}

#[test]
fn a_receiver_that_is_silent_or_has_no_tls_is_named_as_such() {
    let tree = machine(["job"]);
    let silent = ReceiverDouble::new();
    let plain = Daemon::start(&["--root", tree.root(), "--plugin", "containers"]);
    let authority = Authority::new();
    let entries = format!(
        "otlp = '{}'\ntimeout = '300ms'\n[push.to.plain]\notlp = 'https://{}'\nca_file = '{}'",
        silent.url, plain.address, authority.certificate
    );
    let daemon = pushing(&tree, &entries, &[]);
    daemon.wait_for_log(": no answer within 300ms; it is tried again", 1);
    daemon.wait_for_log(": it does not speak TLS; it is tried again", 1);
}
