//! Traffic of real containers on the host's network, across a veth to a namespace of the test's.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::os::fd::AsRawFd;
use std::process::Command;
use std::thread;

use rustix::process::Signal;

use crate::support::binary::{BINARY, Daemon};
use crate::support::docker::{Container, Image, docker, engine_url};
use crate::support::guests::PROBE;
use crate::support::scrape::Scrape;
use crate::support::{assert_has_lines, assert_near, eventually, needs, stdout_of, unique_name};

const PORT: u16 = 9000;

/// A namespace that swallows whatever is sent to `PORT`, over TCP or UDP.
struct Sink {
    namespace: String,
    link: String,
    addresses: [String; 2],
    _udp: UdpSocket,
}

impl Sink {
    /// `slot` keeps apart the tests of one run, and the pid keeps apart runs.
    fn new(slot: u32) -> Sink {
        let (namespace, number) = (unique_name(), std::process::id() % 250);
        let link = format!("glt{}-{slot}", std::process::id());
        // Ranges reserved for benchmarks and for private use.
        let address = |host: u32| {
            [
                format!("198.18.{number}.{}", slot * 4 + host),
                format!("fd67:6c74:{number}:{slot}::{host}"),
            ]
        };
        let ip = |arguments: String| stdout_of(Command::new("ip").args(arguments.split(' ')));
        ip(format!("netns add {namespace}"));
        ip(format!("link add {link} type veth peer name sink netns {namespace}"));
        for (prefix, device, [v4, v6]) in [
            (String::new(), link.as_str(), address(1)),
            (format!("-n {namespace} "), "sink", address(2)),
        ] {
            ip(format!("{prefix}address add {v4}/30 dev {device}"));
            ip(format!("{prefix}address add {v6}/64 dev {device} nodad"));
            ip(format!("{prefix}link set {device} up"));
        }
        let handle = File::open(format!("/run/netns/{namespace}")).unwrap();
        let (tcp, udp) = thread::spawn(move || {
            #[allow(unsafe_code, reason = "std cannot enter a namespace")]
            // SAFETY: it takes two numbers, and moves only this short-lived thread.
            let entered = unsafe { libc::setns(handle.as_raw_fd(), libc::CLONE_NEWNET) };
            assert_eq!(entered, 0);
            (TcpListener::bind(("::", PORT)).unwrap(), UdpSocket::bind(("::", PORT)).unwrap())
        })
        .join()
        .unwrap();
        thread::spawn(move || {
            tcp.incoming().for_each(|stream| drop(stream.unwrap().read_to_end(&mut Vec::new())))
        });
        Sink { namespace, link, addresses: address(2), _udp: udp }
    }

    /// By the kernel's count on the veth.
    fn packets_received(&self) -> f64 {
        let file = format!("/sys/class/net/{}/statistics/tx_packets", self.link);
        fs::read_to_string(file).unwrap().trim().parse().unwrap()
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        // The listener's thread keeps the namespace itself alive until the run ends.
        stdout_of(Command::new("ip").args(["-n", &self.namespace, "link", "delete", "sink"]));
        stdout_of(Command::new("ip").args(["netns", "delete", &self.namespace]));
    }
}

fn job(image: &Image) -> Container<'_> {
    let name = unique_name();
    image.run_as(
        &name,
        &["--network", "host", "-e", &format!("PAI_JOB_NAME={name}")],
        "exec sleep 600",
    )
}

fn pai(dialect: &str, interval: &str) -> Daemon {
    Daemon::start(&[
        "--docker",
        &engine_url(),
        "--plugin",
        "pai",
        "--interval",
        interval,
        "--set",
        &format!("pai.dialect={dialect}"),
    ])
}

fn series(family: &str, job: &Container<'_>) -> String {
    format!("{family}{{job_name=\"{}\"}}", job.name)
}

#[test]
fn two_jobs_are_each_charged_their_own_short_connections() {
    if !needs::docker() {
        return;
    }
    let (image, sinks) = (Image::new(), [Sink::new(0), Sink::new(2)]);
    let jobs = [job(&image), job(&image)];
    let totals = pai("dlts", "200ms");
    totals.scrape_until("both are counted", |scrape| {
        jobs.iter().all(|job| scrape.get(&series("task_net_out_byte", job)) == Some(0.0))
    });
    let rates = pai("current", "20s");

    let connections = [60, 150];
    thread::scope(|scope| {
        // One sends over IPv4, and the other over IPv6.
        let addresses = [&sinks[0].addresses[0], &sinks[1].addresses[1]];
        for ((job, count), address) in jobs.iter().zip(connections).zip(addresses) {
            let script = format!(
                "for i in $(busybox seq {count}); do head -c 200000 /dev/zero | busybox nc {address} {PORT} || exit 1; done"
            );
            scope.spawn(move || docker(&["exec", &job.id, "sh", "-c", &script]));
        }
    });
    let rates = rates.scrape_until("the timer has ticked again", |scrape| {
        scrape.get(&series("task_net_out_byte", &jobs[0])).is_some()
    });
    let totals = totals.scrape();
    for index in [0, 1] {
        let (job, payload) = (&jobs[index], f64::from(connections[index]) * 200_000.0);
        let sent = totals.value(&series("task_net_out_byte", job));
        // TCP's header is 32 bytes with timestamps, IPv4's 20 and IPv6's 40.
        assert_near(sent, payload + sinks[index].packets_received() * [52.0, 72.0][index], 0.02);
        assert!((1.0..payload * 0.1).contains(&totals.value(&series("task_net_in_byte", job))));
        assert_near(rates.value(&series("task_net_out_byte", job)), sent / 20.0, 0.1);
    }
}

#[test]
fn udp_is_counted_to_the_byte_and_loopback_apart() {
    if !needs::docker() {
        return;
    }
    let (image, sink) = (Image::new(), Sink::new(1));
    let job = job(&image);
    let readings = "probe.readings=u64 network:traffic tx_bytes,u64 network:traffic tx_packets,u64 network:traffic loopback_tx_bytes,u64 network:traffic loopback_rx_bytes,u64 network:traffic loopback_rx_packets";
    let daemon = Daemon::start(&[
        "--docker",
        &engine_url(),
        "--plugin",
        "pai",
        "--plugin",
        &PROBE,
        "--set",
        readings,
    ]);
    let lines = || {
        let document = daemon.json("/api/v1/metrics/probe");
        let texts = document["plugins"][0]["lines"]
            .as_array()
            .unwrap()
            .iter()
            .map(|line| line["text"].as_str().unwrap().split_once(' ').unwrap());
        texts
            .filter(|(path, _)| path.contains(&job.id))
            .map(|(_, text)| format!("{text}\n"))
            .collect::<String>()
    };
    eventually("it is counted", || lines().contains("tx_bytes Present(0)").then_some(()));

    // busybox sends no UDP, so bash does, from a cgroup beneath the container's.
    let child = job.v2_cgroup().join("sender");
    fs::create_dir(&child).unwrap();
    let send = |address: &str, port: u16, count: u32| {
        let script = format!(
            "echo $$ >{}/cgroup.procs; dd if=/dev/zero bs=1000 count={count} status=none >/dev/udp/{address}/{port}",
            child.display()
        );
        stdout_of(Command::new("bash").args(["-c", &script]));
    };
    let local = UdpSocket::bind("127.0.0.1:0").unwrap();
    send(&sink.addresses[0], PORT, 10);
    send(&sink.addresses[1], PORT, 20);
    send("127.0.0.1", local.local_addr().unwrap().port(), 5);
    fs::remove_dir(child).unwrap();
    (0..5).for_each(|_| assert_eq!(local.recv(&mut [0; 2000]).unwrap(), 1000));

    crate::support::binary::let_collection_age();
    // UDP's header is 8 bytes, IPv4's 20 and IPv6's 40.
    assert_has_lines(
        &lines(),
        &[
            &format!("network:traffic tx_bytes Present({})", 10 * 1028 + 20 * 1048),
            "network:traffic tx_packets Present(30)",
            &format!("network:traffic loopback_tx_bytes Present({})", 5 * 1028),
            "network:traffic loopback_rx_bytes Present(0)",
        ],
    );
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let script = format!("busybox nc 127.0.0.1 {} >/dev/null", server.local_addr().unwrap().port());
    thread::spawn(move || server.accept().unwrap().0.write_all(&[0; 50_000]).unwrap());
    docker(&["exec", &job.id, "sh", "-c", &script]);
    crate::support::binary::let_collection_age();
    let lines = lines();
    let [bytes, packets] = ["bytes", "packets"].map(|unit| {
        let (_, rest) = lines.split_once(&format!("loopback_rx_{unit} Present(")).unwrap();
        rest.split_once(')').unwrap().0.parse::<f64>().unwrap()
    });
    // The number of packets varies, and each has 52 bytes of headers.
    assert_near(bytes, 50_000.0 + packets * 52.0, 0.05);
}

/// The ids of the eBPF programs that a process has attached.
fn attached_by(daemon: &Daemon) -> Vec<u32> {
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", daemon.pid())).unwrap();
    let links = descriptors
        .filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok())
        .filter(|info| info.contains("link_type:"));
    links
        .map(|info| {
            info.split_once("prog_id:")
                .unwrap()
                .1
                .split_whitespace()
                .next()
                .unwrap()
                .parse()
                .unwrap()
        })
        .collect()
}

fn is_loaded(program: u32) -> bool {
    const PROG_GET_FD_BY_ID: i32 = 13;
    #[allow(unsafe_code, reason = "std does not wrap bpf(2)")]
    // SAFETY: the kernel reads the twelve bytes given, and the descriptor that it returns is ours to close.
    unsafe {
        let descriptor =
            libc::syscall(libc::SYS_bpf, PROG_GET_FD_BY_ID, [program, 0, 0].as_ptr(), 12);
        descriptor >= 0 && libc::close(descriptor as i32) == 0
    }
}

#[test]
fn nothing_stays_attached_after_an_exit_or_a_kill() {
    if !needs::docker() {
        return;
    }
    let image = Image::new();
    let job = job(&image);
    for signal in [Signal::TERM, Signal::KILL] {
        let daemon = pai("dlts", "200ms");
        daemon.scrape_until("it is counted", |scrape| {
            scrape.get(&series("task_net_in_byte", &job)).is_some()
        });
        let programs = attached_by(&daemon);
        assert!(programs.len() >= 2 && programs.iter().all(|program| is_loaded(*program)));
        daemon.stop(signal);
        eventually("the kernel has freed them", || {
            (!programs.iter().any(|program| is_loaded(*program))).then_some(())
        });
    }
}

#[test]
fn where_ebpf_is_not_allowed_the_series_are_absent_and_the_log_says_why() {
    if !needs::docker() {
        return;
    }
    let image = Image::new();
    let job = job(&image);
    let mut command = Command::new("setpriv");
    command.args([
        "--bounding-set=-bpf,-sys_admin,-net_admin",
        BINARY,
        "once",
        "--cache-dir",
        "none",
        "--nvml",
        "none",
        "--plugin",
        "pai",
    ]);
    let output =
        command.args(["--docker", &engine_url(), "--set", "pai.dialect=dlts"]).output().unwrap();
    let (scrape, log) = (
        Scrape::parse(&String::from_utf8(output.stdout).unwrap()),
        String::from_utf8(output.stderr).unwrap(),
    );
    assert!(
        scrape.get(&series("task_mem_usage_byte", &job)).is_some()
            && scrape.get(&series("task_net_in_byte", &job)).is_none()
    );
    assert_eq!(scrape.value(r#"gaugelet_source_up{source="traffic"}"#), 0.0);
    assert_eq!(log.matches("host-network traffic is not counted: Operation not permitted (os error 1); eBPF needs root").count(), 1, "{log}");
}
