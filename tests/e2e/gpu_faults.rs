//! Whatever the driver does, its series say so, nothing freezes, and it comes back by itself.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::binary::Daemon;
use crate::support::nvml::{Driver, card};
use crate::support::scrape::{Scrape, Series};
use crate::support::tree::Tree;
use crate::support::{eventually, has_ended, needs, unique_name};

fn children(daemon: &Daemon) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap();
    let lists =
        threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("children")).ok());
    lists.flat_map(|list| list.split_whitespace().map(str::to_owned).collect::<Vec<_>>()).collect()
}

fn until(daemon: &Daemon, selector: &str, value: f64) -> Scrape {
    daemon.scrape_until(selector, |scrape| {
        assert!(children(daemon).len() <= 1);
        scrape.get(selector) == Some(value)
    })
}

fn serve(driver: &Driver, tree: &Tree) -> Daemon {
    driver.serve(&[
        "--root",
        tree.root(),
        "--config",
        &tree.write("config.toml", "nvml_deadline = '2s'"),
    ])
}

#[test]
fn a_lost_card_is_down_while_the_other_reports_and_its_xids_are_counted() {
    let healthy = card("GPU-a", 0, json!({"xids": []}));
    let (tree, driver) = (
        Tree::v2(&[]),
        Driver::with_cards(&[healthy.clone(), card("GPU-b", 1, json!({"xids": []}))]),
    );
    let daemon = serve(&driver, &tree);
    driver.set_cards(&[healthy.clone(), card("GPU-b", 1, json!({"xids": [31, 31, 62, 45]}))]);
    until(&daemon, r#"DCGM_FI_DEV_XID_ERRORS{UUID="GPU-b",err_code="45"}"#, 45.0);

    let xids = json!([31, 31, 62, 45, 79]);
    driver.set_cards(&[healthy.clone(), card("GPU-b", 1, json!({"xids": xids, "error": 15}))]);
    let lost =
        until(&daemon, r#"gpu_up{UUID="GPU-b",gpu="1",modelName="Test GPU",reason="lost"}"#, 0.0);
    assert_eq!(
        lost.select("DCGM_FI_DEV_GPU_TEMP")
            .iter()
            .map(|series| &series.labels["UUID"])
            .collect::<Vec<_>>(),
        ["GPU-a"]
    );
    assert_eq!(lost.value("gpu_driver_up"), 1.0);

    // Only a new process is sure to find a card that has come back.
    let first = children(&daemon);
    eventually("the child is replaced", || (children(&daemon) != first).then_some(()));
    driver.set_cards(&[healthy, card("GPU-b", 1, json!({"xids": xids}))]);
    let back = until(&daemon, r#"gpu_up{UUID="GPU-b"}"#, 1.0);
    let counts: Vec<_> = back
        .select("gpu_xid_errors_total")
        .iter()
        .map(|series| (series.labels["xid"].as_str(), series.value))
        .collect();
    assert_eq!(counts, [("31", 2.0), ("45", 1.0), ("62", 1.0), ("79", 1.0)]);
    assert_eq!(daemon.log().matches("GPU GPU-b is down").count(), 1, "{}", daemon.log());
}

#[test]
fn a_call_that_never_returns_costs_only_the_gpus_series() {
    let (tree, driver) = (
        Tree::v2(&[("job/memory.current", "0\n")]),
        Driver::with_cards(&[card("GPU-a", 0, json!({}))]),
    );
    let daemon = serve(&driver, &tree);
    driver.set_cards(&[card("GPU-a", 0, json!({"hang": true}))]);
    let mut written = 0;
    let hung = eventually("the hang is noticed", || {
        written += 1;
        tree.cgroup_files(&[("job/memory.current", &written.to_string())]);
        let scrape = daemon.fresh_scrape();
        assert_eq!(scrape.value("container_memory_usage_bytes"), f64::from(written));
        assert!(
            scrape
                .select(r#"gaugelet_plugin_errors_total{reason="late"}"#)
                .iter()
                .all(|series| series.value == 0.0)
        );
        scrape.get(r#"gpu_up{UUID="GPU-a",reason="hung"}"#).is_some().then_some(scrape)
    });
    assert!(written > 1, "cgroups were read while the call hung");
    hung.expect("", &[("DCGM_FI_DEV_GPU_TEMP", None), ("gpu_driver_up", Some(0.0))]);
    assert_eq!(hung.value(r#"gaugelet_source_up{source="nvml"}"#), 0.0);

    driver.set_cards(&[card("GPU-a", 0, json!({"temperature": 55}))]);
    until(&daemon, "DCGM_FI_DEV_GPU_TEMP", 55.0);

    driver
        .set(&json!({"hang": true, "driver": "550.54.15", "cards": [card("GPU-a", 0, json!({}))]}));
    until(&daemon, r#"gpu_driver_up{reason="hung"}"#, 0.0);
    let first = children(&daemon);
    // The next child hangs as it starts NVML, so it never sees its stdin close.
    let child = eventually("a new child hangs", || {
        let child = children(&daemon).pop()?;
        let pid = child.parse().unwrap();
        (!first.contains(&child) && driver.has_hung(pid)).then_some(pid)
    });
    daemon.stop(Signal::KILL);
    eventually("the child dies with the daemon", || has_ended(child).then_some(()));
}

/// v1's freezer holds a process beyond SIGKILL, as a stuck driver does. Other machines have nothing like it.
#[test]
fn a_child_that_cannot_be_killed_gets_no_successor_until_it_ends() {
    let freezer = Path::new("/sys/fs/cgroup/freezer");
    if !needs::root() || !needs::optional(freezer.is_dir(), "the v1 freezer") {
        return;
    }
    struct Frozen(std::path::PathBuf);
    impl Drop for Frozen {
        fn drop(&mut self) {
            fs::write(self.0.join("freezer.state"), "THAWED").unwrap();
            eventually("the cgroup is empty", || fs::remove_dir(&self.0).ok());
        }
    }
    let (tree, driver) = (Tree::v2(&[]), Driver::with_cards(&[card("GPU-a", 0, json!({}))]));
    let kernel_log = tree.write("dev/kmsg", "");
    let daemon = serve(&driver, &tree);
    // The card has no events, so the log is its only way to report an XID.
    until(&daemon, "gpu_xids_total", 0.0);
    let (stuck, frozen) = (children(&daemon), Frozen(freezer.join(unique_name())));
    fs::create_dir(&frozen.0).unwrap();
    fs::write(frozen.0.join("cgroup.procs"), &stuck[0]).unwrap();
    fs::write(frozen.0.join("freezer.state"), "FROZEN").unwrap();
    until(&daemon, r#"gpu_driver_up{reason="hung"}"#, 0.0);
    eventually("the daemon has tried to kill the child", || {
        has_pending_kill(&stuck[0]).then_some(())
    });

    // Each XID that is counted shows that the supervisor has run again, and so has had the chance to
    // start a successor. It would wait a second before it did.
    let killed_at = Instant::now();
    let mut log = fs::File::options().append(true).open(kernel_log).unwrap();
    // A code that is repeated at once is counted once, so each record has a new code.
    let mut code = 100;
    while code < 105 || killed_at.elapsed() < Duration::from_secs(3) {
        code += 1;
        let record =
            format!("4,{code},99,-;NVRM: Xid (PCI:0000:00:00): {code}, pid=1, name=a, text\n");
        log.write_all(record.as_bytes()).unwrap();
        until(&daemon, &format!("gpu_xid_errors_total{{xid=\"{code}\"}}"), 1.0);
        assert_eq!(children(&daemon), stuck);
    }
    drop(frozen);
    until(&daemon, "gpu_driver_up", 1.0);
    assert_ne!(children(&daemon), stuck);
}

fn has_pending_kill(pid: &str) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let pending = status.lines().find_map(|line| line.strip_prefix("ShdPnd:")).unwrap();
    u64::from_str_radix(pending.trim(), 16).unwrap() & (1 << (libc::SIGKILL - 1)) != 0
}

#[test]
fn a_driver_may_arrive_late_be_upgraded_and_crash() {
    let cards = [card("GPU-a", 0, json!({}))];
    let (tree, driver) = (Tree::v2(&[]), Driver::with_cards(&[]));
    driver.set(&json!({"error": 9}));
    let daemon = serve(&driver, &tree);
    let absent = daemon.scrape();
    assert_eq!(
        (absent.get("gpu_driver_up"), absent.get(r#"gaugelet_source_up{source="nvml"}"#)),
        (None, None)
    );
    assert_eq!(daemon.warnings(), [""; 0]);

    for (version, fault, reason) in [
        ("550.1", json!({"error": 18}), "version_mismatch"),
        ("560.2", json!({"crash": true}), "crashed"),
    ] {
        driver.set(&json!({"driver": version, "cards": cards}));
        until(
            &daemon,
            &format!("DCGM_FI_DEV_GPU_TEMP{{DCGM_FI_DRIVER_VERSION=\"{version}\"}}"),
            30.0,
        );
        driver.set(
            &json!({"driver": version, "cards": cards})
                .as_object()
                .unwrap()
                .clone()
                .into_iter()
                .chain(fault.as_object().unwrap().clone())
                .collect(),
        );
        assert_eq!(
            until(&daemon, &format!("gpu_driver_up{{reason=\"{reason}\"}}"), 0.0)
                .get("DCGM_FI_DEV_GPU_TEMP"),
            None
        );
    }
}

#[test]
fn no_child_runs_unless_a_plugin_wants_gpus() {
    let tree = Tree::v2(&[]);
    let driver = Driver::with_cards(&[card("GPU-a", 0, json!({}))]);
    for (plugin, count) in [("containers", 0), ("gpu", 1)] {
        assert_eq!(
            children(&driver.serve(&["--root", tree.root(), "--plugin", plugin])).len(),
            count
        );
    }
}

/// The kernel kills the child when the thread that started it ends, and a push can make Tokio end a worker.
#[test]
fn the_child_of_a_daemon_that_pushes_belongs_to_no_tokio_thread() {
    let tree = Tree::v2(&[]);
    let driver = Driver::with_cards(&[card("GPU-a", 0, json!({}))]);
    let textfile = format!("{}/a.prom", tree.root());
    let daemon = driver.serve(&["--root", tree.root(), "--plugin", "gpu", "--textfile", &textfile]);
    until(&daemon, "gpu_up", 1.0);
    let threads = fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap().flatten();
    let parents = threads.filter_map(|thread| {
        let read = |file| fs::read_to_string(thread.path().join(file)).ok();
        read("children").filter(|list| !list.is_empty()).and(read("comm"))
    });
    assert_eq!(parents.collect::<Vec<_>>(), ["nvml\n"]);
}

#[test]
fn the_driver_is_let_go_when_no_plugin_wants_it_and_taken_again_when_one_does() {
    let tree = Tree::v2(&[]);
    let driver = Driver::with_cards(&[card("GPU-a", 0, json!({}))]);
    let configure = |is_on: bool| {
        let text = format!("plugins.pai.enabled = false\nplugins.gpu.enabled = {is_on}");
        tree.write("config.toml", text)
    };
    let daemon = driver.serve(&["--root", tree.root(), "--config", &configure(true)]);
    let is_pinned = || {
        let processes = children(&daemon).into_iter().chain([daemon.pid().to_string()]);
        let files = processes.flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd"))).flatten();
        let mut targets = files.flatten().filter_map(|file| fs::read_link(file.path()).ok());
        targets.any(|target| target == driver.pinned_path())
    };
    until(&daemon, "gpu_up", 1.0);
    assert!(is_pinned());
    configure(false);
    daemon.signal(Signal::HUP);
    eventually("the driver is let go", || (!is_pinned()).then_some(()));
    configure(true);
    daemon.signal(Signal::HUP);
    until(&daemon, "gpu_up", 1.0);
}

#[test]
fn a_hung_card_has_its_xid_counted_and_leaves_the_other_up() {
    let tree = Tree::v2(&[]);
    let cards = |healthy: Value, other: Value| [card("GPU-a", 0, healthy), card("GPU-b", 1, other)];
    let driver = Driver::with_cards(&cards(json!({}), json!({"xids": []})));
    let config = tree.write("config.toml", "nvml_deadline = '4s'");
    let daemon = driver.serve(&["--root", tree.root(), "--config", &config]);
    let before = until(&daemon, r#"gpu_xids_total{UUID="GPU-b"}"#, 0.0);
    assert_eq!(before.get(r#"gpu_xids_total{UUID="GPU-a"}"#), None, "it has no events");

    driver.set_cards(&cards(json!({}), json!({"xids": [], "hang": true})));
    until(&daemon, r#"gpu_up{UUID="GPU-b",reason="hung"}"#, 0.0);
    driver.set_cards(&cards(json!({"temperature": 61}), json!({"xids": [120], "hang": true})));
    until(&daemon, r#"DCGM_FI_DEV_GPU_TEMP{UUID="GPU-a"}"#, 61.0);
    until(&daemon, r#"gpu_xids_total{UUID="GPU-b"}"#, 1.0)
        .expect(r#"UUID="GPU-b",err_msg="GSP Error""#, &[("DCGM_FI_DEV_XID_ERRORS", Some(120.0))]);
    driver.set_cards(&cards(json!({}), json!({"xids": [120]})));
    until(&daemon, r#"gpu_up{UUID="GPU-b"}"#, 1.0);
}

#[test]
fn an_xid_in_the_kernels_log_counts_once_with_or_without_its_event() {
    let tree = Tree::v2(&[]);
    let record = |priority: u32, code: u32| {
        format!("{priority},7,99,-;NVRM: Xid (PCI:0000:03:00): {code}, pid=1, name=a, some text\n")
    };
    let log = tree.write("dev/kmsg", record(4, 13));
    let driver = Driver::with_cards(&[card("GPU-a", 3, json!({"xids": []}))]);
    let daemon = driver.serve(&["--root", tree.root(), "--plugin", "gpu"]);
    until(&daemon, "gpu_xids_total", 0.0);
    // The first is of the facility that programs write to.
    let records = [record(12, 48), record(4, 79), record(4, 119)].concat();
    fs::File::options().append(true).open(log).unwrap().write_all(records.as_bytes()).unwrap();
    driver.set_cards(&[card("GPU-a", 3, json!({"xids": [119, 31]}))]);
    let scrape = daemon.scrape_until("both sources are read", |scrape| {
        ["79", "31"]
            .iter()
            .all(|code| scrape.get(&format!("gpu_xid_errors_total{{xid=\"{code}\"}}")).is_some())
    });
    assert_eq!(scrape.value("gpu_xids_total"), 3.0, "{}", scrape.text);
}

#[test]
fn the_search_for_a_lost_card_leaves_no_gap_in_the_others_profiling() {
    let cards =
        [card("GPU-a", 0, json!({"gpm": {"1": 90.0}})), card("GPU-b", 1, json!({"error": 15}))];
    let tree = Tree::v2(&[]);
    let driver = Driver::with_cards(&[]);
    driver.set(&json!({"driver": "550.1", "cards": cards, "start_ms": 300}));
    let daemon = driver.serve(&["--root", tree.root(), "--plugin", "gpu"]);
    let has_temperature = |temperature| {
        daemon.scrape_until("the healthy card is read", |scrape| {
            let now = scrape.get("DCGM_FI_DEV_GPU_TEMP");
            assert_eq!(scrape.get("DCGM_FI_PROF_GR_ENGINE_ACTIVE"), now.and(Some(0.9)));
            now == Some(temperature)
        })
    };
    has_temperature(30.0);
    let first = children(&daemon);
    eventually("the child is replaced", || (children(&daemon) != first).then_some(()));
    let warmer = card("GPU-a", 0, json!({"gpm": {"1": 90.0}, "temperature": 31}));
    driver.set_cards(&[warmer, cards[1].clone()]);
    has_temperature(31.0);
}

fn add_pci_device(tree: &Tree, bus: u32, class: &str, driver: &str) {
    let device = format!("sys/bus/pci/devices/0000:0{bus}:00.0");
    tree.write(&format!("{device}/vendor"), "0x10de\n");
    tree.write(&format!("{device}/class"), format!("{class}\n"));
    if !driver.is_empty() {
        let link = tree.path(&format!("{device}/driver"));
        std::os::unix::fs::symlink(format!("../../drivers/{driver}"), link).unwrap();
    }
}

#[test]
fn a_card_on_the_bus_is_down_from_the_start_unless_it_is_meant_for_another() {
    let tree = Tree::v2(&[]);
    add_pci_device(&tree, 1, "0x030200", "nvidia");
    add_pci_device(&tree, 2, "0x030200", "");
    add_pci_device(&tree, 3, "0x030200", "vfio-pci");
    add_pci_device(&tree, 4, "0x068000", "");
    let arguments = ["--root", tree.root(), "--plugin", "gpu"];
    let states = |scrape: &Scrape| {
        let state = |series: &&Series| {
            let reason = series.labels.get("reason").map_or("up", String::as_str);
            format!("{} {reason}", series.labels["pci_bus_id"])
        };
        scrape.select("gpu_up").iter().map(state).collect::<Vec<_>>()
    };
    let driver = Driver::with_cards(&[card("GPU-a", 1, json!({}))]);
    assert_eq!(
        states(&driver.once(&arguments)),
        ["00000000:01:00.0 up", "00000000:02:00.0 missing"]
    );

    driver.set_cards(&[card("GPU-a", 1, json!({})), card("GPU-b", 2, json!({"error": 999}))]);
    assert_eq!(states(&driver.once(&arguments)), ["00000000:01:00.0 up", "00000000:02:00.0 error"]);

    driver.set(&json!({"error": 9}));
    let scrape = driver.once(&arguments);
    assert_eq!(scrape.value(r#"gpu_driver_up{reason="no_driver"}"#), 0.0);
    assert_eq!(states(&scrape), ["00000000:01:00.0 no_driver", "00000000:02:00.0 no_driver"]);

    // A container sees every card in sysfs, and the device files of only its own.
    tree.write("proc/driver/nvidia/gpus/0000:01:00.0/information", "Device Minor: \t 250\n");
    driver.set_cards(&[card("GPU-b", 2, json!({}))]);
    assert_eq!(states(&driver.once(&arguments)), ["00000000:02:00.0 up"]);

    // A hung driver blocks the reading of that file.
    tree.fifo("proc/driver/nvidia/gpus/0000:02:00.0/information");
    until(&driver.serve(&arguments), r#"gpu_up{UUID="GPU-b"}"#, 1.0);
}

#[test]
fn a_card_that_is_passed_to_a_virtual_machine_is_forgotten() {
    let tree = Tree::v2(&[]);
    let cards = [card("GPU-a", 1, json!({})), card("GPU-b", 2, json!({}))];
    let driver = Driver::with_cards(&cards);
    let daemon = driver.serve(&["--root", tree.root(), "--plugin", "gpu"]);
    until(&daemon, r#"gpu_up{UUID="GPU-b"}"#, 1.0);
    add_pci_device(&tree, 2, "0x030200", "vfio-pci");
    driver.set_cards(&cards[..1]);
    daemon.scrape_until("one card is left", |scrape| scrape.select("gpu_up").len() == 1);
}

#[test]
fn a_wrong_library_path_or_a_module_without_its_device_files_is_down_and_says_why() {
    let tree = Tree::v2(&[]);
    let mut driver = Driver::with_cards(&[]);
    driver.set(&json!({"error": 9}));
    let is_down_with = |driver: &Driver, remedy: &str| {
        let arguments = ["--root", tree.root(), "--plugin", "gpu"];
        let output = driver.command(&["once"], "200ms", &arguments).output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(log.contains("WARN") && log.contains(remedy), "{log}");
        let scrape = Scrape::parse(&String::from_utf8(output.stdout).unwrap());
        assert_eq!(scrape.value(r#"gpu_driver_up{reason="no_driver"}"#), 0.0);
    };
    let library = std::mem::replace(&mut driver.library, "/no/such/libnvidia-ml.so.1".to_owned());
    is_down_with(&driver, "--nvml");
    driver.library = library;
    tree.write("proc/driver/nvidia/version", "NVRM version: 590.48.01\n");
    is_down_with(&driver, "nvidia-persistenced");
}
