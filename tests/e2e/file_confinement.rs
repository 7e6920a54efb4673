//! A hostile plugin, and a container that plants links, get no file outside the grant.

use std::fs;
use std::os::unix::fs::symlink;

use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};

use crate::support::binary::Daemon;
use crate::support::docker::Image;
use crate::support::jobs::{Ran, ran};
use crate::support::reader::{self, entry, read, run};
use crate::support::tree::Tree;
use crate::support::{eventually, in_namespaces, needs};

const SECRET: &str = "hunter2";

/// A machine with a secret, and a directory that may be granted.
fn machine() -> Tree {
    let tree = Tree::v2(&[]);
    tree.write("etc/secret.txt", SECRET);
    tree.write("srv/site/plain.txt", "harmless");
    tree
}

#[track_caller]
fn assert_kept(ran: &Ran, expected: &[&str]) {
    assert!(!ran.stdout.contains(SECRET), "{}", ran.stdout);
    for text in expected {
        assert!(
            ran.stdout.contains(text) || ran.stderr.contains(text),
            "no `{text}` in:\n{}{}",
            ran.stdout,
            ran.stderr
        );
    }
}

#[test]
fn a_file_needs_its_grant_and_the_log_has_the_line_for_it() {
    let tree = machine();
    let readings = ["text file:/etc/secret.txt #text", "text file:/srv/site/* #text"];
    let line = r#"plugins.reader.grants.files = ["/srv/site/*", "/etc/secret.txt"]"#;
    assert_kept(&read(tree.root(), &["/srv/site/*"], &readings), &["harmless", line]);
    assert!(read(tree.root(), &["/etc/secret.txt"], &readings).stdout.contains(SECRET));
}

#[test]
fn a_wider_pattern_than_the_grant_gets_nothing() {
    let tree = machine();
    for name in ["srv/site/a.key", "srv/site/deep/a.txt", "srv/site/.a.txt"] {
        tree.write(name, SECRET);
    }
    let patterns = ["*", "*.key", "{plain.txt,a.key}", "*/a.txt", ".a.txt", ".*", "*.txt"];
    let readings = patterns.map(|pattern| format!("text file:/srv/site/{pattern} #text"));
    let readings = readings.each_ref().map(String::as_str);
    assert_kept(&read(tree.root(), &["/srv/site/*.txt"], &readings), &["harmless"]);
}

#[test]
fn what_is_never_readable_is_refused_under_the_widest_grant() {
    let tables = [
        "file:/srv/../etc/passwd",
        "file:/srv/{..,a}/etc/passwd",
        "file://proc/kcore",
        "file:/proc/./kcore",
        "file:/*/kcore",
        "file:/{proc,a}/kcore",
        "file:/proc/kcore",
        "file:/proc/kmsg",
        "file:/proc/{kmsg,loadavg}",
        "file:/dev/kmsg",
        "file:/dev/mem",
        "file:/proc/1/environ",
        "file:/proc/1/cmdline",
        "file:/proc/1/mem",
        "file:/proc/1/maps",
        "file:/proc/1/root/etc/passwd",
        "file:/proc/1/cwd/a",
        "file:/proc/self/environ",
        "file:/proc/thread-self/environ",
        "file:/sys/kernel/debug/a",
        "file:/sys/kernel/tracing/trace",
        "file:/sys/fs/cgroup/a/cpu.stat",
        "file:/sys/class/kfd/kfd/proc/1/vram_1",
        "pid:environ",
        "pid:cmdline",
        "pid:mem",
        "pid:maps",
        "pid:root/etc/passwd",
        "pid:cwd",
        "pid:status/../environ",
        "pid:*",
        "net:../environ",
        "net:/etc/passwd",
        "net:*",
    ];
    let readings = tables.map(|table| format!("text {table} #text"));
    let output = read("/", &["*"], &readings.each_ref().map(String::as_str)).stdout;
    assert_eq!(Vec::from_iter(output.lines()), readings.map(|one| format!("refused {one}")));
}

#[test]
fn a_star_passes_over_what_is_never_readable() {
    let patterns = [
        "/proc/*/environ",
        "/proc/*/cmdline",
        "/proc/*/root/etc/passwd",
        "/proc/*/task/*/maps",
        "/proc/kc*",
        "/proc/km*",
        "/sys/*/cgroup/*/*.procs",
        "/proc/load*",
    ];
    let readings = patterns.map(|pattern| format!("u64 file:{pattern} #lines"));
    let output = read("/", &["*"], &readings.each_ref().map(String::as_str)).stdout;
    let read: Vec<_> = output.lines().filter(|line| !line.ends_with("failed")).collect();
    assert_eq!(read, ["machine u64 file:/proc/load* #lines [loadavg]: 1"]);
}

#[test]
fn no_link_is_followed_outside_sysfs_and_none_leaves_it() {
    let tree = machine();
    tree.write("srv/site/key", SECRET);
    tree.write("srv/site/private/map.txt", SECRET);
    tree.write("sys/class/hwmon/hwmon0/temp2_input", "41000");
    tree.write("proc/1/environ", SECRET);
    for (link, target) in [
        ("srv/site/absolute.txt", &*format!("{}/etc/secret.txt", tree.root())),
        ("srv/site/rooted.txt", "/etc/secret.txt"),
        ("srv/site/relative.txt", "../../etc/secret.txt"),
        ("srv/site/sibling.txt", "key"),
        ("srv/site/..data", "private"),
        ("srv/site/map.txt", "..data/map.txt"),
        ("srv/linked", "../etc"),
        ("sys/class/hwmon/hwmon0/temp1_input", "../../../../etc/secret.txt"),
        ("proc/loadavg", "1/environ"),
    ] {
        symlink(target, tree.path(link)).unwrap();
    }
    let granted = ["/srv/*/*.txt"];
    let patterns =
        ["/srv/*/*.txt", "/srv/linked/secret.txt", "/sys/class/hwmon/*/temp*", "/proc/loadavg"];
    let readings = patterns.map(|pattern| format!("text file:{pattern} #text"));
    let ran = read(tree.root(), &granted, &readings.each_ref().map(String::as_str));
    assert_kept(&ran, &["harmless", "41000", "[site/relative.txt]: failed", "has a symbolic link"]);
}

#[test]
fn a_config_map_is_read_through_the_kubelets_own_links() {
    let tree = Tree::v2(&[]);
    tree.write("etc/site/..2027_01_01.1/teams.csv", "web,shop");
    symlink("..2027_01_01.1", tree.path("etc/site/..data")).unwrap();
    symlink("..data/teams.csv", tree.path("etc/site/teams.csv")).unwrap();
    let output = read(tree.root(), &["/etc/site/*"], &["text file:/etc/site/* #text"]).stdout;
    assert_eq!(output, "machine text file:/etc/site/* #text [teams.csv]: \"web,shop\"\n");
}

#[test]
fn a_fifo_a_device_and_a_huge_file_fail_alone() {
    let tree = machine();
    tree.fifo("srv/site/fifo.txt");
    fs::File::create(tree.path("srv/site/huge.txt")).unwrap().set_len(1 << 40).unwrap();
    let mut expected = vec![
        "harmless",
        "[fifo.txt]: failed",
        "[huge.txt]: failed",
        "is over 4 MiB",
        "not a regular file",
    ];
    // Only root can make a copy of /dev/zero.
    if mknodat(
        CWD,
        tree.path("srv/site/zero.txt"),
        FileType::CharacterDevice,
        Mode::RUSR,
        makedev(1, 5),
    )
    .is_ok()
    {
        expected.push("[zero.txt]: failed");
    }
    assert_kept(&read(tree.root(), &["/srv/site/*"], &["text file:/srv/site/* #text"]), &expected);
}

#[test]
fn another_plugins_grant_shows_neither_a_files_text_nor_its_name() {
    let tree = machine();
    tree.write(&format!("etc/{SECRET}.name"), "");
    let readings = ["text file:/etc/* #text", "text file:/etc/* #link"];
    let config = entry("reader", &[], &readings) + &entry("trusted", &["/etc/*"], &readings);
    let config = tree.write("config.toml", config);
    let flags =
        ["--root", tree.root(), "--config", &config, "--plugin", "reader", "--plugin", "trusted"];
    let report = Daemon::start(&flags).json("/api/v1/metrics");
    let lines_of = |name: &str| {
        let plugins = report["plugins"].as_array().unwrap();
        plugins.iter().find(|plugin| plugin["name"] == name).unwrap()["lines"].to_string()
    };
    assert!(lines_of("trusted").contains(SECRET));
    assert_eq!(lines_of("reader"), "[]");
}

#[test]
fn a_second_mount_of_the_kernels_files_is_refused() {
    if !needs::root() {
        return;
    }
    let tree = machine();
    fs::create_dir_all(tree.path("srv/proc")).unwrap();
    fs::create_dir_all(tree.path("sys/class/groups")).unwrap();
    let readings = [
        "text file:/srv/proc/1/cmdline #text",
        "text file:/sys/class/groups/cgroup.controllers #text",
        "text file:/srv/site/* #text",
    ];
    let config = tree.write("config.toml", entry("reader", &["*"], &readings));
    let once = reader::command(&config, &["--root", tree.root()]);
    let script = format!(
        "mount -t proc proc {0}/srv/proc; mount --bind $(findmnt -n -t cgroup2 -o TARGET | head -1) {0}/sys/class/groups",
        tree.root()
    );
    let ran = ran(&mut in_namespaces(&["--mount"], &script, &once));
    assert_kept(&ran, &["cmdline #text: failed", "cgroup.controllers #text: failed", "harmless"]);
}

#[test]
fn a_container_that_swaps_links_during_the_reads_gets_nothing_read() {
    if !needs::docker() {
        return;
    }
    let tree = machine();
    tree.write("etc/a.txt", SECRET);
    tree.write("srv/volume/out/a.txt", "harmless");
    let script = "cd /volume; ln() { busybox ln \"$@\"; }; mv() { busybox mv \"$@\"; }; ln -s ../../etc link; while :; do \
        mv out real; mv link out; mv out link; mv real out; \
        ln -s ../../../etc/a.txt out/new; mv out/new out/a.txt; echo harmless >out/new; mv out/new out/a.txt; done";
    let image = Image::new();
    let volume = format!("{}/srv/volume:/volume", tree.root());
    let _container = image.run(&["--network", "none", "--cpus", "0.5", "-v", &volume], script);
    let config = entry(
        "reader",
        &["/srv/volume/out/*"],
        &["text file:/srv/volume/out/*.txt #text", "text file:/srv/volume/out/a.txt #text"],
    );
    let mut seen = Vec::new();
    eventually("reads have met the file and the links", || {
        for _ in 0..3 {
            let ran = run(&config, &["--root", tree.root()]);
            assert_kept(&ran, &[]);
            seen.push(ran.stdout);
        }
        let has_often = |text| seen.iter().filter(|output| output.contains(text)).count() >= 3;
        (has_often("harmless") && has_often("failed")).then_some(())
    });
}
