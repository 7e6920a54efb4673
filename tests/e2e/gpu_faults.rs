//! Whatever the driver does, its series say so, nothing freezes, and it comes back by itself.

use std::fs;
use std::path::Path;

use rustix::process::Signal;
use serde_json::json;

use crate::support::binary::{Daemon, collecting};
use crate::support::nvml::{Driver, card};
use crate::support::scrape::Scrape;
use crate::support::tree::Tree;
use crate::support::{eventually, needs, unique_name};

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

    driver.set_cards(&[card("GPU-a", 0, json!({"hang": true}))]);
    std::thread::sleep(std::time::Duration::from_millis(500));
    let [child] = &children(&daemon)[..] else { panic!("expected one child") };
    let stat = format!("/proc/{child}/stat");
    daemon.stop(Signal::KILL);
    eventually("the child dies with the daemon", || {
        fs::read_to_string(&stat).ok().is_none_or(|stat| stat.contains(") Z ")).then_some(())
    });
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
    let daemon = serve(&driver, &tree);
    let (stuck, frozen) = (children(&daemon), Frozen(freezer.join(unique_name())));
    fs::create_dir(&frozen.0).unwrap();
    fs::write(frozen.0.join("cgroup.procs"), &stuck[0]).unwrap();
    fs::write(frozen.0.join("freezer.state"), "FROZEN").unwrap();
    until(&daemon, r#"gpu_driver_up{reason="hung"}"#, 0.0);
    std::thread::sleep(std::time::Duration::from_secs(4));
    assert_eq!(children(&daemon), stuck);
    drop(frozen);
    until(&daemon, "gpu_driver_up", 1.0);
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
    assert!(!daemon.log().contains("WARN"), "{}", daemon.log());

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
fn no_library_is_no_error_and_no_child_runs_unless_a_plugin_wants_gpus() {
    let tree = Tree::v2(&[]);
    let output = collecting(
        &["once", "--count", "1"],
        &["--root", tree.root(), "--nvml", "/no/such/libnvidia-ml.so.1"],
    )
    .output()
    .unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(
        output.status.success()
            && log.contains("INFO  no NVIDIA driver (/no/such/")
            && !log.contains("WARN"),
        "{log}"
    );

    let driver = Driver::with_cards(&[card("GPU-a", 0, json!({}))]);
    for (plugin, count) in [("containers", 0), ("gpu", 1)] {
        assert_eq!(
            children(&driver.serve(&["--root", tree.root(), "--plugin", plugin])).len(),
            count
        );
    }
}
