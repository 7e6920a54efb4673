//! Filesystems' sizes and containers' layers, against `df` and `du`.

use std::fs;
use std::process::Command;

use crate::support::binary::{Daemon, collecting};
use crate::support::docker::{Image, docker, engine_url};
use crate::support::tree::Tree;
use crate::support::{eventually, in_namespaces, needs, stdout_of};

/// The size, the inodes and the device.
fn df(path: &str) -> (f64, f64, String) {
    let said =
        stdout_of(Command::new("df").args(["--block-size=1", "--output=size,itotal,source", path]));
    let words: Vec<_> = said.lines().last().unwrap().split_whitespace().collect();
    (words[0].parse().unwrap(), words[1].parse().unwrap(), words[2].to_owned())
}

#[test]
fn a_containers_layer_is_measured_as_du_does_and_no_link_is_followed() {
    if !needs::docker() {
        return;
    }
    let image = Image::new();
    let script = "dd if=/dev/urandom of=/data bs=1M count=8; busybox ln /data /again; busybox ln -s /usr /out; echo >/done; exec sleep 600";
    let writer = image.run(&[], script);
    let upper = writer.inspect("{{.GraphDriver.Data.UpperDir}}");
    eventually("it has written", || {
        fs::metadata(format!("{upper}/done")).ok().filter(|done| done.len() > 0)
    });
    let used: f64 = stdout_of(Command::new("du").args(["-sx", "--block-size=1", &upper]))
        .split('\t')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    assert!((8.0..9.0).contains(&(used / 1048576.0)));

    let daemon = Daemon::start(&["--docker", &engine_url()]);
    let scrape = daemon.scrape_until("it is measured", |scrape| {
        scrape.get(&writer.series("container_fs_usage_bytes")).is_some()
    });
    let (size, inodes, device) = df(&upper);
    assert_eq!(scrape.value(&writer.series("container_fs_usage_bytes")), used);
    for owner in [writer.label(), "id=\"/\"".to_owned()] {
        scrape.expect(
            &format!("{owner},device=\"{device}\""),
            &[
                ("container_fs_limit_bytes", Some(size)),
                ("container_fs_inodes_total", Some(inodes)),
            ],
        );
    }
}

#[test]
fn a_layer_that_cannot_be_read_whole_has_no_size() {
    if !needs::docker() {
        return;
    }
    let image = Image::new();
    let [closed, open] = ["700", "755"].map(|mode| {
        let container = image.run(&[], "exec sleep 600");
        let script = format!("busybox mkdir -m {mode} /d; echo >/d/f; busybox chown 1000 /d");
        docker(&["exec", &container.id, "/bin/sh", "-c", &script]);
        container
    });
    let serve = collecting(&["serve", "--listen", "127.0.0.1:0"], &["--docker", &engine_url()]);
    let script = r#"set -- setpriv --bounding-set -dac_override,-dac_read_search "$@""#;
    let daemon = Daemon::spawn(in_namespaces(&[], script, &serve));
    daemon.scrape_until("the other is measured", |scrape| {
        scrape.get(&open.series("container_fs_usage_bytes")).is_some()
    });
    assert_eq!(daemon.fresh_scrape().get(&closed.series("container_fs_usage_bytes")), None);
}

#[test]
fn a_dead_mount_costs_only_its_own_series() {
    if !needs::root() || !needs::programs(&["/dev/fuse"]) {
        return;
    }
    let tree = Tree::v2(&[("a/memory.current", "1\n")]);
    ["dead", "good"].iter().for_each(|name| fs::create_dir(tree.path(name)).unwrap());
    tree.write(
        "proc/1/mountinfo",
        "1 0 0:1 / /dead rw - nfs4 archive:/home rw\n2 0 8:1 / /good rw - ext4 disk rw\n",
    );
    // Nothing ever reads the requests from this descriptor.
    let mount = format!(
        "exec 9<>/dev/fuse; mount -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 dead {}/dead",
        tree.root()
    );
    let serve = collecting(&["serve", "--listen", "127.0.0.1:0"], &["--root", tree.root()]);
    let daemon = Daemon::spawn(in_namespaces(&["--mount"], &mount, &serve));
    let scrape = daemon.scrape_until("it is told of", |scrape| {
        assert_eq!(scrape.value("container_memory_usage_bytes"), 1.0);
        scrape.get(r#"gaugelet_source_errors_total{source="disk"}"#) > Some(0.0)
    });
    assert_eq!(scrape.value("container_fs_limit_bytes"), df(tree.root()).0);
    daemon.wait_for_log("archive:/home does not answer", 1);
}
