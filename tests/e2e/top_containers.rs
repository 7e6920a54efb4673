//! What `top` shows of real containers that are in trouble, or on the host's network.

use std::process::Command;

use serde_json::Value;

use crate::support::binary::{Daemon, gaugelet};
use crate::support::docker::{Image, engine_url};
use crate::support::jobs::ran;
use crate::support::terminal::Terminal;
use crate::support::tree::Tree;
use crate::support::{eventually, needs, stdout_of, unique_name};
use crate::top::only_containers_of;

const SMALL: [&str; 6] = ["--memory", "32m", "--memory-swap", "32m", "--network", "none"];
/// An engine can miss a kill that comes in the container's first moment.
const HOG: &str = "sleep 1; exec dd if=/dev/zero of=/dev/null bs=200M";

fn serve(image: &Image, files: &Tree) -> Daemon {
    let config = only_containers_of(image, files);
    Daemon::start(&["--docker", &engine_url(), "--plugin", "containers", "--config", &config])
}

fn rows_named(daemon: &Daemon, name: &str) -> Vec<Value> {
    let usage = daemon.json("/api/v1/usage");
    usage["workloads"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|row| row["name"] == name)
        .cloned()
        .collect()
}

#[test]
fn one_that_was_oom_killed_before_anybody_looked_is_listed_and_one_in_a_loop_is_marked() {
    if !needs::docker() {
        return;
    }
    let (image, files) = (Image::new(), Tree::empty());
    let daemon = serve(&image, &files);
    let well = image.run(&SMALL, "exec sleep 600");
    let script =
        format!("echo >>/lives; [ $(busybox wc -l </lives) = 3 ] && exec sleep 600; {HOG}");
    let looping = image.run(&[&SMALL[..], &["--restart", "on-failure"]].concat(), &script);
    let gone = unique_name();
    let mut run = Command::new("docker");
    run.args(["run", "--rm", "--name", &gone]).args(SMALL).args([&image.0, "/bin/sh", "-c", HOG]);
    ran(&mut run).expect(137, "");
    let kills = format!("container_oom_events_total{{name=\"{gone}\"}}");
    daemon.scrape_until("a collection has had the event", |scrape| scrape.get(&kills).is_some());

    let [row] = &rows_named(&daemon, &gone)[..] else { panic!("it needs one row") };
    assert_eq!(row["status"]["ended"], true);
    assert_eq!(row["figures"], serde_json::json!({"oom_kills": 1.0}));
    eventually("the other is in its third life", || {
        let rows = rows_named(&daemon, &looping.name);
        let is_third =
            |row: &Value| row["status"]["restarts"] == 2 && row["figures"]["oom_kills"] == 2.0;
        (rows.len() == 1 && is_third(&rows[0]) && rows[0]["status"]["ended"] == false).then_some(())
    });
    let piped = stdout_of(&mut gaugelet(&["top", &daemon.address]));
    for (name, status) in
        [(&gone, "OOM:1,ended"), (&looping.name, "OOM:2,restarts:2"), (&well.name, "-")]
    {
        let is_it = |line: &str| line.split_whitespace().rev().take(2).eq([name.as_str(), status]);
        assert!(piped.lines().any(is_it), "{piped}");
    }
    assert!(daemon.get("/?filter=ended").contains(&format!("1 in trouble: {gone} (OOM:1 ended)")));

    let Some(terminal) = Terminal::running(&gaugelet(&["top", &daemon.address]), 200) else {
        return;
    };
    let screen = terminal.until_text("2 in trouble: ");
    assert!(screen.iter().any(|line| line.starts_with(&gone) && line.contains("OOM:1 ended")));
    terminal.press(&["/", "e", "n", "d", "e", "d", "Enter", "Enter"]);
    terminal.until_text("OOM kills 1");
}

#[test]
fn one_on_the_hosts_network_has_its_own_traffic() {
    if !needs::docker() {
        return;
    }
    let (image, files) = (Image::new(), Tree::empty());
    let sink = image.run(&[], "exec busybox nc -ll -p 9000 -e /bin/dd of=/dev/null");
    let address = sink.inspect("{{.NetworkSettings.IPAddress}}");
    let stream = "while head -c 100000 /dev/zero; do sleep 0.1; done";
    let script = format!("while sleep 0.1; do {stream} | busybox nc {address} 9000; done");
    let sender = image.run(&["--network", "host"], &script);
    let quiet = image.run(&["--network", "host"], "exec sleep 600");
    let daemon = serve(&image, &files);
    let rates = |name: &str| {
        let row = rows_named(&daemon, name).pop()?;
        let rate = |key: &str| row["figures"][key].as_f64();
        rate("sent_bytes_per_second").zip(rate("received_bytes_per_second"))
    };
    // All that it receives is acknowledgements.
    eventually("what it sends is counted", || {
        rates(&sender.name).filter(|(sent, received)| *received > 0.0 && *sent > 10.0 * received)
    });
    assert_eq!(eventually("the other is counted", || rates(&quiet.name)), (0.0, 0.0));
}
