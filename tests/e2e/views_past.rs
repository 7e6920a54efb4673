//! The past in `top` and on the page: OOM kills after a restart, gaps, and replays.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::support::binary::{Daemon, collecting, gaugelet};
use crate::support::browser::Browser;
use crate::support::docker::{Image, docker, engine_url};
use crate::support::history::{Kept, let_timer_tick, stop};
use crate::support::jobs::ran;
use crate::support::terminal::Terminal;
use crate::support::tree::Tree;
use crate::support::{eventually, needs, stdout_of};

const SMALL: [&str; 6] = ["--memory", "32m", "--memory-swap", "32m", "--network", "none"];
/// It takes each step when the test makes a file. `tail` holds a whole line, and this one has no end.
/// The last step is a leap, since a container that creeps up to its limit can thrash there for minutes.
const LEAK: &str = "\
    await() { until [ -e /steps/$1 ]; do sleep 0.1; done; }; \
    await grow; { head -c 10000000 /dev/zero; echo grown >&2; sleep 600; } | busybox tail -n 1 & \
    await leap; exec dd if=/dev/zero of=/dev/null bs=200M";

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

fn row_named(usage: &Value, name: &str) -> Option<Value> {
    usage["workloads"].as_array()?.iter().find(|row| row["name"] == name).cloned()
}

/// The screen as one line, since a sentence can wrap anywhere.
fn joined(screen: &[String]) -> String {
    screen.join(" ")
}

#[test]
fn after_a_restart_both_find_an_oom_kill_and_say_why() {
    if !needs::docker() {
        return;
    }
    let (image, kept) = (Image::new(), Kept::new());
    let config = format!("workloads.include = [{{ image = {:?} }}]", image.0);
    let serve = || kept.serve(&config, &["--docker", &engine_url(), "--plugin", "containers"]);
    let first = serve();
    let _well = image.run(&SMALL, "exec sleep 600");
    let steps = Tree::empty();
    let leaky =
        image.run(&[&SMALL[..], &["-v", &format!("{}:/steps", steps.root())]].concat(), LEAK);
    first.scrape_until("it is seen", |scrape| {
        scrape.get(&leaky.series("container_memory_working_set_bytes")).is_some()
    });
    // A chart has at most one reading for each second.
    let let_chart_advance = || {
        std::thread::sleep(Duration::from_secs(1));
        let_timer_tick(&first);
    };
    let_chart_advance();
    steps.write("grow", "");
    eventually("it has grown", || leaky.log().contains("grown").then_some(()));
    let_chart_advance();
    let began = now();
    steps.write("leap", "");
    assert_eq!(docker(&["wait", &leaky.id]), "137");
    let killed_by = now();
    let uid = eventually("its ending is known", || {
        let row = row_named(&first.json("/api/v1/usage"), &leaky.name)?;
        (row["status"]["exit_reason"] == "oom").then(|| row["uid"].as_str().unwrap().to_owned())
    });
    let_timer_tick(&first);
    stop(first);
    let name = leaky.name.clone();
    drop(leaky);

    let daemon = serve();
    let detail = daemon.json(&format!("/api/v1/usage/{uid}"));
    let time = detail["oom"]["time"].as_f64().unwrap();
    assert!((began..killed_by).contains(&time), "{time} is not within {began}..{killed_by}");
    let memory = detail["figures"]["memory_bytes"].as_array().unwrap();
    let memory: Vec<_> = memory.iter().filter_map(Value::as_f64).collect();
    assert!(memory.iter().any(|bytes| *bytes > memory[0] + 4e6), "{memory:?}");
    let why = detail["oom"]["text"].as_str().unwrap();
    // Without a final reading, the limit is known but is not known to have been reached.
    let is_final = why.contains("after it reached its own memory limit of 32.0 MiB");
    assert!(is_final || why.contains("Its own memory limit was 32.0 MiB"), "{why}");
    let said = ["OOM-killed at ", "32.0 MiB", "Its memory grew from ", "Its largest process was "];
    assert!(said.iter().all(|part| why.contains(part)), "{why}");

    if let Some(browser) = Browser::start() {
        browser.call("url", json!({"url": format!("http://{}/", daemon.address)}));
        assert_eq!(browser.texts("#workloads bdi")[0], name);
        assert!(browser.texts(".sick .ending")[0].starts_with("OOM-killed at "));
        browser
            .call("url", json!({"url": browser.evaluate("document.querySelector('.why').href")}));
        assert!(said.iter().all(|part| browser.texts("#why")[0].contains(part)));
        let drawn = |selector: &str, measure: &str| {
            let element = format!("document.querySelector('[data-chart=Memory] {selector}')");
            browser.evaluate(&format!("{element}.getBBox().{measure}")).as_f64().unwrap()
        };
        // The chart is 200 high, and goes up to 40 MiB.
        assert_eq!([drawn("path.limit", "y"), drawn("path.limit", "height")], [40.0, 0.0]);
        assert!(drawn("path.first", "height") > 20.0 && drawn(".kill line", "height") > 0.0);
        assert_eq!(browser.call("se/log", json!({"type": "browser"})), json!([]));
    }

    let alone = ["--state-dir", &kept.state_dir, "--config", &kept.tree.write("top.toml", &config)];
    for top in [gaugelet(&["top", &daemon.address]), collecting(&["top"], &alone)] {
        let Some(terminal) = Terminal::running(&top, 80) else { return };
        let screen = terminal.until_text("OOM-killed at ");
        assert!(screen[1].contains(&name) && screen[3].contains("OOM:1 ended"), "{screen:#?}");
        terminal.press(&["Enter"]);
        terminal.until("it says why, with a chart", |screen| {
            // What is beside the mark on the time axis depends on the clock.
            screen.iter().any(|line| line.contains('└') && line.contains('X'))
                && said.iter().chain(&["╌╌╌", "40M┤"]).all(|part| joined(screen).contains(part))
        });
    }
}

#[test]
fn a_container_that_no_tick_saw_is_explained_by_its_final_reading() {
    if !needs::docker() {
        return;
    }
    let (image, kept) = (Image::new(), Kept::new());
    let config = format!("workloads.include = [{{ image = {:?} }}]", image.0);
    let config = kept.tree.write("config.toml", config);
    let own = ["--state-dir", &kept.state_dir, "--config", &config, "--interval", "1h"];
    let serve = || Daemon::start(&[&own[..], &["--docker", &engine_url()]].concat());
    let first = serve();
    // The final reading is a race, which a loaded machine can lose.
    let hog = "sleep 0.5; exec dd if=/dev/zero of=/dev/null bs=200M";
    let hogs = [(); 3].map(|()| image.run(&SMALL, hog));
    for hog in &hogs {
        assert_eq!(docker(&["wait", &hog.id]), "137");
    }
    stop(first);

    let daemon = serve();
    let details = hogs.each_ref().map(|hog| daemon.json(&format!("/api/v1/usage/{}", hog.name)));
    let texts = details.each_ref().map(|detail| detail["oom"]["text"].as_str().unwrap_or_default());
    let said = ["its own memory limit of 32.0 MiB", "no reading in that time", "peak was 32.0 MiB"];
    assert!(texts.iter().any(|text| said.iter().all(|part| text.contains(part))), "{texts:#?}");
}

#[test]
fn both_step_through_time_and_show_the_daemons_absence_as_a_gap() {
    let tree = Tree::v2(&[("a.service/memory.stat", "inactive_file 0\n")]);
    let set_memory = |mebibytes: u64| {
        tree.write("sys/fs/cgroup/a.service/memory.current", format!("{}\n", mebibytes << 20))
    };
    let kept = Kept::new();
    let serve = || kept.serve("", &["--root", tree.root(), "--plugin", "containers"]);
    set_memory(3);
    let first = serve();
    let_timer_tick(&first);
    let early = format!("{:.3}", now());
    let_timer_tick(&first);
    stop(first);
    let stopped = now();
    // A pause is a gap only if it is over 3 s, and over 2.5 ticks, which a loaded machine draws out.
    eventually("the gap is long enough", || (now() > stopped + 5.0).then_some(()));
    let absent = format!("{:.3}", stopped + 4.0);
    set_memory(7);
    let daemon = serve();
    let_timer_tick(&daemon);

    let memory_at = |at: &str| {
        let usage = daemon.json(&format!("/api/v1/usage?at={at}"));
        row_named(&usage, "a.service").map(|row| row["figures"]["memory_bytes"].as_f64().unwrap())
    };
    assert_eq!([&early, &absent, "now"].map(memory_at), [Some(3145728.0), None, Some(7340032.0)]);
    let uid = row_named(&daemon.json("/api/v1/usage"), "a.service").unwrap()["uid"].take();
    let detail = daemon.json(&format!("/api/v1/usage/{}", uid.as_str().unwrap()));
    let levels = detail["figures"]["memory_bytes"].as_array().unwrap();
    let across_the_gap = [json!(3145728.0), Value::Null, json!(7340032.0)];
    assert!(levels.windows(3).any(|three| three == across_the_gap), "{levels:?}");
    for bad in ["/?at=teatime", "/api/v1/usage?at=teatime", "/api/v1/usage/1?span=999d"] {
        assert_eq!(daemon.request(bad, &[]).status, 400, "{bad}");
    }
    assert_eq!(daemon.request("/?workload=nobody", &[]).status, 404);

    let replay = |flags: &[&str]| {
        let top = ["top", "--replay", "history", "--state-dir", &kept.state_dir];
        gaugelet(&[&top, flags].concat())
    };
    assert!(stdout_of(&mut replay(&["--to", &early])).contains(" 3.0M "));
    assert!(stdout_of(&mut replay(&["--from", "-1h"])).contains(" 3.0M "));
    assert!(stdout_of(&mut replay(&[])).contains(" 7.0M "));
    ran(&mut replay(&["--to", &absent])).expect(1, "nothing was recorded at this time");
    ran(&mut replay(&["--to", "-1h"])).expect(1, "nothing was recorded before");

    if let Some(browser) = Browser::start() {
        let without_scripts =
            json!({"cmd": "Emulation.setScriptExecutionDisabled", "params": {"value": true}});
        browser.call("goog/cdp/execute", without_scripts);
        browser.call("url", json!({"url": format!("http://{}/", daemon.address)}));
        assert!(browser.texts("#moment b")[0].starts_with("Now: "));
        // WebDriver's code for the Enter key.
        browser.type_into("[name=go]", &format!("{early}\u{e007}"));
        eventually("the past is shown", || browser.texts(".past #moment b").pop());
        assert_eq!(browser.texts("#workloads td.number")[2].trim(), "3.0M");
        let link = "[...document.links].find(link => link.text == 'now').href";
        browser.call("url", json!({"url": browser.evaluate(link)}));
        assert_eq!(browser.texts("#workloads td.number")[2].trim(), "7.0M");
    }

    let Some(terminal) = Terminal::running(&gaugelet(&["top", &daemon.address]), 80) else {
        return;
    };
    let until = |moment: &str, text: &str| {
        terminal
            .until(text, |screen| screen[0].starts_with(moment) && joined(screen).contains(text))
    };
    until("Now: ", "7.0M");
    terminal.press(&["t", "tea", "Enter"]);
    until("Now: ", "`tea` is not a time");
    terminal.press(&["Escape"]);
    until("Now: ", "q quit");
    terminal.press(&["t", &absent, "Enter"]);
    until("Past: ", "nothing was recorded");
    terminal.press(&["{"]);
    until("Past: ", "3.0M");
    terminal.press(&["]", "]", "n"]);
    until("Now: ", "7.0M");
    terminal.press(&["Enter"]);
    until("Now: ", "░░░");
}

#[test]
fn top_takes_a_recording_and_says_why_it_has_no_history() {
    let piped = stdout_of(&mut gaugelet(&["top", "--replay", "demo"]));
    let busiest: Vec<_> = piped.lines().nth(1).unwrap().split_whitespace().collect();
    assert!(busiest[0].ends_with('%') && busiest[0] != "0%", "{piped}");
    let Some(terminal) = Terminal::running(&gaugelet(&["top", "--replay", "demo"]), 100) else {
        return;
    };
    assert!(terminal.until_text("A replay: Demo: ")[0].starts_with("Past: "));
    terminal.press(&["["]);
    terminal.until_text("n: the end");
    terminal.press(&["Enter"]);
    terminal.until_text("working set");

    let tree = Tree::v2(&[("a.service/cgroup.procs", "")]);
    let daemon = Kept::new().serve("history = false", &["--root", tree.root()]);
    assert!(daemon.get("/").contains("No history: it is switched off"));
}
