//! Filesystems' sizes and containers' layers, against `df` and `du`.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::process::Command;

use rustix::fs::{major, minor};
use serde_json::json;

use crate::support::binary::{Daemon, collecting};
use crate::support::docker::{Image, docker, engine_url};
use crate::support::machine::Machine;
use crate::support::tree::Tree;
use crate::support::{eventually, in_namespaces, needs, stdout_of};

/// The size, the inodes and the device.
fn df(path: &str) -> (f64, f64, String) {
    let said =
        stdout_of(Command::new("df").args(["--block-size=1", "--output=size,itotal,source", path]));
    let words: Vec<_> = said.lines().last().unwrap().split_whitespace().collect();
    (words[0].parse().unwrap(), words[1].parse().unwrap(), words[2].to_owned())
}

fn du(path: &str) -> f64 {
    let said = stdout_of(Command::new("du").args(["-sx", "--block-size=1", path]));
    said.split('\t').next().unwrap().parse().unwrap()
}

/// As a mount table has it.
fn device_number(tree: &Tree) -> String {
    let device = fs::metadata(tree.root()).unwrap().dev();
    format!("{}:{}", major(device), minor(device))
}

/// Its one container, `web`, has this layer.
fn machine_with_layer(upper: &str) -> Machine {
    let machine = Machine::with_containers(vec![
        json!({"Name": "web", "GraphDriver": {"Data": {"UpperDir": upper}}}),
    ]);
    let mount = format!("1 0 {} / / rw - ext4 first rw\n", device_number(&machine.tree));
    machine.tree.write("proc/1/mountinfo", mount);
    machine
}

#[test]
fn a_filesystem_is_measured_only_where_it_really_is() {
    let tree = Tree::v2(&[]);
    ["unseen", "visible-here"].iter().for_each(|name| fs::create_dir(tree.path(name)).unwrap());
    symlink("/nowhere", tree.path("moved")).unwrap();
    let here = device_number(&tree);
    let mounts = [
        "1 0 4000:1 / / rw - ext4 hosts-root rw".to_owned(),
        "2 1 4000:2 / /unseen rw - xfs late rw".to_owned(),
        format!("3 1 {here} / /moved rw - ext4 visible rw"),
        format!("4 1 {here} / /visible-here rw - ext4 visible rw"),
    ];
    tree.write("proc/1/mountinfo", mounts.join("\n"));
    let daemon = Daemon::start(&["--root", tree.root()]);
    // They are measured in the order of their names, so the others are done by then.
    let visible = r#"container_fs_limit_bytes{device="visible"}"#;
    daemon.scrape_until("it is measured", |scrape| scrape.get(visible).is_some());
    let scrape = daemon.fresh_scrape();
    assert_eq!(scrape.value("container_fs_limit_bytes"), df(tree.root()).0);
    assert_eq!(scrape.value(r#"gaugelet_source_errors_total{source="disk"}"#), 0.0);
}

#[test]
fn deep_directories_hide_nothing_of_a_layer() {
    let machine = machine_with_layer("/upper");
    let mut directory = machine.tree.path("upper");
    for depth in 0..400 {
        // Entries on both sides of the way down, in whatever order they are listed.
        for name in ["a", "z", &depth.to_string()] {
            fs::create_dir_all(directory.join(name)).unwrap();
        }
        fs::write(directory.join("file"), [1; 5000]).unwrap();
        directory.push(["a", "z"][depth % 2]);
    }
    let serve = collecting(&["serve", "--listen", "127.0.0.1:0"], &machine.arguments(&[]));
    let daemon = Daemon::spawn(in_namespaces(&[], "ulimit -n 256", &serve));
    let usage = r#"container_fs_usage_bytes{name="web"}"#;
    let scrape = daemon.scrape_until("it is measured", |scrape| scrape.get(usage).is_some());
    assert_eq!(scrape.value(usage), du(&format!("{}/upper", machine.tree.root())));
}

#[test]
fn a_layer_that_a_link_puts_on_another_disk_has_that_device() {
    if !needs::root() {
        return;
    }
    let machine = machine_with_layer("/containerd/upper");
    symlink("/data/containerd", machine.tree.path("containerd")).unwrap();
    let script = format!(
        "cd {}; mkdir data; mount -t tmpfs -o size=8m none data; mkdir -p data/containerd/upper
         echo \"2 1 $(mountpoint -d data) / /data rw - xfs second rw\" >>proc/1/mountinfo",
        machine.tree.root()
    );
    let serve = collecting(&["serve", "--listen", "127.0.0.1:0"], &machine.arguments(&[]));
    let daemon = Daemon::spawn(in_namespaces(&["--mount"], &script, &serve));
    let size = r#"container_fs_limit_bytes{name="web"}"#;
    let scrape = daemon.scrape_until("it is measured", |scrape| scrape.get(size).is_some());
    scrape
        .expect(r#"name="web",device="second""#, &[("container_fs_limit_bytes", Some(8388608.0))]);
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
    let used = du(&upper);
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
    let good = format!("2 0 {} / /good rw - ext4 disk rw", device_number(&tree));
    tree.write("proc/1/mountinfo", format!("1 0 0:1 / /dead rw - nfs4 archive:/home rw\n{good}\n"));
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
