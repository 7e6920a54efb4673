//! An OOM kill can be counted after it has ended its container.

use std::process::Command;

use crate::support::binary::Daemon;
use crate::support::docker::{Image, engine_url};
use crate::support::jobs::ran;
use crate::support::{eventually, needs, unique_name};

const SMALL: [&str; 4] = ["--memory", "32m", "--memory-swap", "32m"];
const HOG: &str = "exec dd if=/dev/zero of=/dev/null bs=200M";

#[test]
fn a_container_that_no_scrape_saw_is_counted_for_a_while() {
    if !needs::docker() {
        return;
    }
    let (image, name) = (Image::new(), unique_name());
    let daemon = Daemon::start(&[
        "--docker",
        &engine_url(),
        "--plugin",
        "containers",
        "--set",
        "containers.keep_last_seen=5s",
    ]);
    // An engine can miss a kill that comes in the container's first moment.
    let script = format!("sleep 1; {HOG}");
    ran(Command::new("docker")
        .args(["run", "--rm", "--name", &name])
        .args(SMALL)
        .args([&image.0, "/bin/sh", "-c", &script]))
    .expect(137, "");
    let kills = format!("container_oom_events_total{{name=\"{name}\",image=\"{}\"}}", image.0);
    daemon.scrape_until("it is counted", |scrape| scrape.get(&kills) == Some(1.0));
    daemon.scrape_until("it is forgotten", |scrape| scrape.get(&kills).is_none());
}

#[test]
fn a_fatal_kill_adds_to_those_from_before_the_daemon() {
    if !needs::docker() {
        return;
    }
    let image = Image::new();
    let script = format!(
        "[ -e /done ] && exec sleep 600; ({HOG}); ({HOG}); : >/done; until [ -e /go ]; do sleep 0.1; done; {HOG}"
    );
    let container = image.run(&[&SMALL[..], &["--restart", "on-failure"]].concat(), &script);
    let upper = container.inspect("{{.GraphDriver.Data.UpperDir}}");
    eventually("two are killed", || std::fs::metadata(format!("{upper}/done")).ok());
    // So that the engine does not tell of those as recent events.
    std::thread::sleep(std::time::Duration::from_secs(3));
    let daemon = Daemon::start(&["--docker", &engine_url(), "--plugin", "containers"]);
    let kills = container.series("container_oom_events_total");
    assert_eq!(daemon.scrape().value(&kills), 2.0);
    ran(Command::new("docker").args(["exec", &container.id, "sh", "-c", ": >/go"]));
    eventually("it has restarted", || {
        (container.inspect("{{.RestartCount}} {{.State.Status}}") == "1 running").then_some(())
    });
    assert_eq!(daemon.fresh_scrape().value(&kills), 3.0);
}

#[test]
fn the_count_goes_on_through_restarts_in_one_series() {
    if !needs::docker() {
        return;
    }
    let image = Image::new();
    let daemon = Daemon::start(&["--docker", &engine_url(), "--plugin", "containers"]);
    let script = format!(
        "echo >>/lives; [ $(busybox wc -l </lives) = 3 ] && exec sleep 600; sleep 2; {HOG}"
    );
    let container = image.run(&[&SMALL[..], &["--restart", "on-failure"]].concat(), &script);
    let (kills, highest) =
        (container.series("container_oom_events_total"), std::cell::Cell::new(None));
    daemon.scrape_until("it is in its third life", |scrape| {
        assert!(
            scrape.get(&kills) >= highest.replace(scrape.get(&kills).filter(|count| *count > 0.0))
        );
        scrape.get(&container.series("container_restarts_total")) == Some(2.0)
    });
    assert_eq!(daemon.fresh_scrape().value(&kills), 2.0);
}
