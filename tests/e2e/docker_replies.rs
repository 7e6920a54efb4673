//! Replies and streams that fail, hang, end or have no end cost no container its name.

use std::io;
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::thread;

use serde_json::json;

use crate::support::binary::{Daemon, gaugelet, once};
use crate::support::scrape::Scrape;
use crate::support::scripted_engine::{Fault, ScriptedEngine};
use crate::support::{in_namespaces, needs};

const UP: &str = r#"gaugelet_source_up{source="docker"}"#;
const CUT: &str = r#"gaugelet_source_cut_total{source="docker"}"#;

fn health_of(scrape: &Scrape, name: &str) -> Option<f64> {
    scrape.get(&format!("container_health_state{{name=\"{name}\"}}"))
}

/// Only an inspect reply tells of health, so this shows that one has been read.
#[track_caller]
fn until_healthy(daemon: &Daemon, name: &str) -> Scrape {
    daemon.scrape_until(name, |scrape| health_of(scrape, name) == Some(1.0))
}

#[test]
fn a_failed_inspect_is_repeated_and_hung_ones_hold_up_no_other() {
    let engine = ScriptedEngine::new();
    let stuck: Vec<_> = (0..20).map(|index| engine.add(&format!("stuck-{index}"))).collect();
    let daemon = Daemon::start(&engine.arguments());
    for id in &stuck {
        engine.spoil(&format!("/containers/{id}/json"), Fault::Hang);
        engine.send("health_status: healthy", id);
    }
    let unlucky = engine.add("unlucky");
    engine.spoil(&format!("/containers/{unlucky}/json"), Fault::FailOnce);
    engine.send("start", &unlucky);
    let scrape = until_healthy(&daemon, "unlucky");
    assert_eq!(scrape.value(UP), 1.0);
    assert_eq!(scrape.value(r#"container_threads{name="stuck-0"}"#), 1.0);
    daemon.wait_for_log(&format!("cannot inspect container {unlucky}: it answers 500"), 1);
}

#[test]
fn a_container_that_cannot_be_inspected_is_named_by_the_list_or_its_event() {
    let engine = ScriptedEngine::new();
    let add_stuck = |name| {
        let id = engine.add(name);
        engine.change(&id, |reply| reply["Config"]["Labels"]["team"] = "ml".into());
        engine.spoil(&format!("/containers/{id}/json"), Fault::Hang);
        id
    };
    add_stuck("listed");
    let daemon =
        Daemon::start(&[&engine.arguments()[..], &["--set", "containers.labels=team"]].concat());
    engine.send("start", &add_stuck("started"));
    let named = r#"container_threads{image="image:1",container_label_team="ml"}"#;
    let scrape = daemon.scrape_until("both are named", |scrape| scrape.select(named).len() == 2);
    for name in ["listed", "started"] {
        assert_eq!(scrape.value(&format!("container_threads{{name=\"{name}\"}}")), 1.0);
        assert_eq!(health_of(&scrape, name), None);
    }
}

#[test]
fn a_cut_event_stream_is_no_outage_and_loses_no_change() {
    let engine = ScriptedEngine::new();
    let steady = engine.add("steady");
    let ailing = engine.add("ailing");
    let daemon = Daemon::start(&engine.arguments());
    until_healthy(&daemon, "steady");
    let kills = r#"container_oom_events_total{name="steady"}"#;
    for count in [1.0, 2.0] {
        engine.send("oom", &steady);
        daemon.scrape_until("it is counted", |scrape| scrape.get(kills) == Some(count));
        // Events within 250 ms are taken for one kill.
        daemon.fresh_scrape();
    }

    // No event tells of this, as after a restart of the engine.
    engine.change(&ailing, |reply| reply["State"]["Health"]["Status"] = "unhealthy".into());
    engine.cut();
    daemon.scrape_until("the change is found", |scrape| {
        assert_eq!((scrape.value(UP), health_of(scrape, "steady")), (1.0, Some(1.0)));
        health_of(scrape, "ailing") == Some(0.0)
    });
    engine.send("start", &engine.add("later"));
    assert_eq!(until_healthy(&daemon, "later").value(kills), 2.0);
    assert!(!daemon.log().contains("no Docker at"), "{}", daemon.log());
}

#[test]
fn huge_fields_take_bounded_memory_and_cost_no_name() {
    let engine = ScriptedEngine::new();
    engine.add("first");
    let daemon = Daemon::start(&engine.arguments());
    assert_eq!(until_healthy(&daemon, "first").value(CUT), 0.0);
    let before = daemon.peak_memory();

    let huge = engine.add("huge");
    engine.change(&huge, |reply| {
        reply["Args"] = json!(vec![""; 1_000_000]);
        reply["Config"]["Labels"]["a"] = "x".repeat(6_000_000).into();
        (0..10_000).for_each(|key| reply["Config"]["Labels"][format!("b{key}")] = "".into());
    });
    // It comes after the huge one in the list, which is read again when the stream is cut.
    engine.add("neighbour");
    engine.cut();
    until_healthy(&daemon, "neighbour");
    assert!(until_healthy(&daemon, "huge").value(CUT) > 990_000.0);
    let growth = daemon.peak_memory() - before;
    assert!(growth < 40, "it grew by {growth} MiB");
}

#[test]
fn an_event_with_no_end_is_cut_off_and_names_then_come_from_the_list() {
    let engine = ScriptedEngine::new();
    engine.spoil("/events", Fault::Endless);
    let daemon = Daemon::start(&engine.arguments());
    daemon.wait_for_log("it sent over 64 MiB in one reply or event", 1);
    engine.add("later");
    let scrape = until_healthy(&daemon, "later");
    assert_eq!(scrape.value(UP), 1.0);
    assert!(scrape.value(CUT) >= 1.0);
}

#[test]
fn a_log_with_no_end_is_cut_off_and_is_no_outage() {
    let engine = ScriptedEngine::new();
    let id = engine.add("job");
    engine.change(&id, |reply| reply["Config"]["Labels"]["PAI_JOB_NAME"] = "train".into());
    engine.spoil(&format!("/containers/{id}/logs"), Fault::Endless);
    let pai = ["--plugin", "pai", "--set", "pai.dialect=current", "--interval", "200ms"];
    let daemon = Daemon::start(&[&engine.arguments()[..], &pai].concat());
    daemon.scrape_until("it is cut off", |scrape| {
        scrape.get(r#"gaugelet_source_cut_total{source="logs"}"#) > Some(0.0)
            && scrape.value(r#"gaugelet_source_up{source="logs"}"#) == 1.0
    });
}

#[test]
fn a_pods_container_under_docker_has_the_kubelets_restart_count() {
    let engine = ScriptedEngine::new();
    engine.change(&engine.add("app"), |reply| {
        reply["RestartCount"] = 0.into();
        reply["Config"]["Labels"]["annotation.io.kubernetes.container.restartCount"] = "4".into();
    });
    let daemon = Daemon::start(&engine.arguments());
    assert_eq!(until_healthy(&daemon, "app").value("container_restarts_total"), 4.0);
}

#[test]
fn an_engine_is_reached_over_tcp() {
    let engine = ScriptedEngine::new();
    engine.add("web");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("tcp://{}", listener.local_addr().unwrap());
    let socket = engine.tree.path("run/docker.sock");
    thread::spawn(move || {
        for mut client in listener.incoming().map(Result::unwrap) {
            let mut server = UnixStream::connect(&socket).unwrap();
            let mut requests = client.try_clone().unwrap();
            let mut to_server = server.try_clone().unwrap();
            thread::spawn(move || io::copy(&mut requests as &mut dyn io::Read, &mut to_server));
            thread::spawn(move || {
                io::copy(&mut server as &mut dyn io::Read, &mut client)?;
                client.shutdown(std::net::Shutdown::Both)
            });
        }
    });
    let scrape = Scrape::parse(&once(&["--root", engine.tree.root(), "--docker", &url]));
    assert_eq!(scrape.value(r#"container_threads{name="web"}"#), 1.0);
}

#[test]
fn a_docker_host_that_needs_ssh_leaves_the_usual_sockets_in_use() {
    if !needs::root() {
        return;
    }
    let engine = ScriptedEngine::new();
    engine.add("web");
    let mut serve = gaugelet(&["serve", "--listen", "127.0.0.1:0", "--plugin", "containers"]);
    serve.args(["--root", engine.tree.root(), "--nvml", "none"]);
    serve.env("DOCKER_HOST", "ssh://ann@127.0.0.1:1").env("XDG_RUNTIME_DIR", engine.tree.root());
    // This hides the machine's own sockets.
    let daemon = Daemon::spawn(in_namespaces(&["--mount"], "mount -t tmpfs none /var/run", &serve));
    assert_eq!(until_healthy(&daemon, "web").value(UP), 1.0);
    daemon.wait_for_log("DOCKER_HOST is neither a Unix socket nor plain TCP", 1);
}
