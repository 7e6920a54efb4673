//! `gaugelet top` in a real terminal, and the figures behind it.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::binary::{Daemon, collecting, gaugelet};
use crate::support::certificates::Authority;
use crate::support::docker::{Image, engine_url};
use crate::support::jobs::{BURN, ran};
use crate::support::nvml::{Driver, MIB, card};
use crate::support::terminal::Terminal;
use crate::support::tree::Tree;
use crate::support::{eventually, needs, stdout_of};

/// The Nth uses N MiB.
fn units(names: &[String]) -> Tree {
    let tree = Tree::v2(&[("plain/cgroup.procs", "")]);
    for (index, name) in names.iter().enumerate() {
        let memory = format!("{}\n", (index + 1) << 20);
        let files = [
            ("memory.current", &*memory),
            ("memory.stat", "inactive_file 0\n"),
            ("memory.max", "1073741824\n"),
        ];
        tree.add_cgroup(&format!("{name}.service"), &files);
    }
    tree
}

/// A config that keeps a daemon from counting the traffic of other tests' containers.
pub fn only_containers_of(image: &Image, files: &Tree) -> String {
    files.write("config.toml", format!("workloads.include = [{{ image = {:?} }}]", image.0))
}

/// The first word of each of the table's rows.
fn names(screen: &[String]) -> Vec<&str> {
    screen.iter().skip(3).take(20).filter_map(|line| line.split_whitespace().next()).collect()
}

#[test]
fn alone_it_sorts_filters_shows_a_history_and_gives_the_terminal_back() {
    let tree = units(&["web", "x\x1b]2;owned\x07", "db"].map(str::to_owned));
    let Some(terminal) = Terminal::running(&collecting(&["top"], &["--root", tree.root()]), 80)
    else {
        return;
    };
    let hostile = r"x\u{1b}]2;owned\u{7}.service";
    let screen = terminal.until_text("3 of 5 workloads, by cpu");
    assert!(screen[1].starts_with("No history: "), "{screen:#?}");
    assert_eq!(
        screen[2].split_whitespace().collect::<Vec<_>>(),
        ["Name", "CPU", "Throttled", "Memory", "Pressure", "Read/s", "Write/s", "Rx/s", "GPU"]
    );
    assert_eq!(
        screen[3].split_whitespace().take(5).collect::<Vec<_>>(),
        ["db.service", "-", "-", "3.0M", "-"]
    );
    assert!(!stdout_of(&mut terminal.tmux(&["display", "-p", "#{pane_title}"])).contains("owned"));

    stdout_of(&mut terminal.tmux(&["resize-window", "-x", "160"]));
    terminal.press(&["Right", "Right"]);
    terminal
        .until("memory decides", |screen| names(screen) == ["db.service", hostile, "web.service"]);
    terminal.press(&["r"]);
    terminal.until("the smallest is first", |screen| {
        names(screen) == ["web.service", hostile, "db.service"]
    });
    terminal.press(&["a", "/", "P", "l", "a", "Enter"]);
    terminal.until("it is filtered", |screen| names(screen) == ["/plain"]);

    terminal.press(&["Escape"]);
    terminal.until_text("5 of 5");
    terminal.press(&["Enter"]);
    terminal.until_text("unit · Memory limit 1.0G");
    terminal.until_text("working set 1.0M");
    for (mebibytes, shown) in [(64, "working set 64.0M"), (8, "working set 8.0M, max 64.0M")] {
        std::fs::write(
            tree.path("sys/fs/cgroup/web.service/memory.current"),
            format!("{}\n", mebibytes << 20),
        )
        .unwrap();
        terminal.until_text(shown);
    }
    terminal.until_text("╌╌╌");
    tree.remove_cgroup("web.service");
    terminal.until_text("unit · ended at ");

    stdout_of(&mut terminal.tmux(&["resize-window", "-x", "9", "-y", "3"]));
    terminal.press(&["Enter"]);
    terminal.until("the keys still fit", |screen| {
        screen.last().is_some_and(|keys| keys.ends_with('↑'))
    });
    stdout_of(&mut terminal.tmux(&["resize-window", "-x", "160", "-y", "40"]));
    terminal.until_text("Enter detail");
    terminal.press(&["q"]);
    terminal.until_text("ended with 0");
    assert!(terminal.until_text("icanon").concat().contains("isig icanon"));
}

#[test]
fn against_a_daemon_it_logs_in_scrolls_a_crowd_and_says_when_the_daemon_is_gone() {
    let (tree, authority) = (
        units(&(0..300).map(|number| format!("u{number:03}")).collect::<Vec<_>>()),
        Authority::new(),
    );
    let token = authority.tree.write("token", "t0ken\n");
    let daemon = Daemon::start(&[
        "--root",
        tree.root(),
        "--plugin",
        "containers",
        "--web-config",
        &authority.web_config(""),
        "--bearer-token-file",
        &token,
    ]);
    let url = format!("https://{}", daemon.address);
    let top = |more: &[&str]| {
        gaugelet(
            &[&["top", &url, "--sort", "memory", "--ca-file", &authority.certificate], more]
                .concat(),
        )
    };
    ran(&mut top(&[])).expect(1, "answers 401 Unauthorized");
    ran(&mut gaugelet(&["top", &daemon.address])).expect(1, "this port speaks HTTPS");
    ran(&mut top(&["--root", "/"])).expect(2, "cannot be used with");
    let marked_as_ca = Authority::new();
    let own = "tls_server_config: {cert_file: ca.crt, key_file: ca.key}";
    let other = Daemon::start(&[
        "--root",
        tree.root(),
        "--plugin",
        "summary",
        "--web-config",
        &marked_as_ca.tree.write("web.yml", own),
    ]);
    let address = format!("https://{}", other.address);
    ran(&mut gaugelet(&["top", &address, "--ca-file", &marked_as_ca.certificate]))
        .expect(1, "CA:FALSE");
    let piped = stdout_of(&mut top(&["--bearer-token-file", &token, "--filter", "u00"]));
    assert_eq!(piped.lines().count(), 11, "{piped}");
    assert_eq!(
        piped.lines().nth(1).unwrap().split_whitespace().collect::<Vec<_>>().join(" "),
        "- - 10.0M - - - - - - - unit - u009.service"
    );

    let Some(terminal) = Terminal::running(&top(&["--bearer-token-file", &token]), 120) else {
        return;
    };
    terminal.until("the largest is first", |screen| names(screen).first() == Some(&"u299.service"));
    terminal.press(&["End"]);
    terminal.until("the smallest is last", |screen| names(screen).get(19) == Some(&"u000.service"));
    terminal.press(&["PageUp", "Up", "Enter"]);
    assert!(terminal.until_text("working set 22.0M")[2].starts_with("u021.service "));
    terminal.press(&["Escape"]);
    terminal.until_text("Enter detail");
    daemon.signal(Signal::STOP);
    // A capture can catch a frame half drawn, so the message and the empty table are awaited together.
    let until_only = |message: &str| {
        terminal.until(message, |screen| {
            screen.iter().any(|line| line.contains(message)) && names(screen).is_empty()
        })
    };
    until_only("no answer for 5s");
    daemon.signal(Signal::CONT);
    terminal.until_text("u021.service");
    daemon.stop(Signal::TERM);
    until_only("Connection refused");
    terminal.press(&["C-c"]);
    terminal.until_text("ended with 0");
}

#[test]
fn the_figures_of_a_real_container_are_those_that_it_was_set_up_for() {
    if !needs::docker() {
        return;
    }
    let image = Image::new();
    let burner = image.run(&["--cpus", "0.1", "--memory", "32m"], BURN);
    let sharer = image.run(&["--network", &format!("container:{}", burner.id)], "exec sleep 600");
    let pid: u32 = burner.inspect("{{.State.Pid}}").parse().unwrap();
    let processes = json!({"processes": [{"pid": pid, "memory": 100 * MIB, "percent": 40}]});
    let driver = Driver::with_cards(&[card("GPU-a", 0, processes)]);
    let files = Tree::empty();
    let config = only_containers_of(&image, &files);
    let daemon =
        driver.serve(&["--docker", &engine_url(), "--plugin", "summary", "--config", &config]);
    let figures = |name: &str| {
        let mut usage = daemon.json("/api/v1/usage");
        let row =
            usage["workloads"].as_array_mut().unwrap().iter_mut().find(|row| row["name"] == name);
        row.unwrap()["figures"].take()
    };
    let is_within = |figure: &Value, least, most| {
        figure.as_f64().is_some_and(|value| (least..=most).contains(&value))
    };
    let seen = eventually("it is at its quota", || {
        Some(figures(&burner.name)).filter(|all| {
            is_within(&all["cpus"], 0.08, 0.12)
                && is_within(&all["throttled_ratio"], 0.8, 1.0)
                && all["gpus"] == 0.4
        })
    });
    assert_eq!(
        json!([seen["cpu_limit_cpus"], seen["memory_limit_bytes"], seen["gpu_memory_bytes"]]),
        json!([0.1, 33554432.0, 104857600.0])
    );

    // 100 pings a second, each of 1,000 bytes and 42 of headers.
    let mut ping = Command::new("/bin/busybox");
    ping.args([
        "ping",
        "-q",
        "-i",
        "0.01",
        "-s",
        "1000",
        &burner.inspect("{{.NetworkSettings.IPAddress}}"),
    ]);
    let _ping =
        crate::support::binary::Running(ping.stdout(std::process::Stdio::null()).spawn().unwrap());
    eventually("the traffic shows", || {
        is_within(&figures(&burner.name)["received_bytes_per_second"], 50_000.0, 110_000.0)
            .then_some(())
    });
    let other = figures(&sharer.name);
    assert!(
        ["received_bytes_per_second", "throttled_ratio", "gpus"]
            .iter()
            .all(|key| other[key].is_null()),
        "{other}"
    );
    // Looking adds nothing to what is scraped.
    assert!(!daemon.get("/metrics").contains("summary_now_"));
}

#[test]
fn block_io_is_a_rate_and_a_reset_is_no_figure() {
    let tree = Tree::v2(&[("a.service/io.stat", "8:0 rbytes=0 wbytes=9000000 rios=0 wios=1\n")]);
    let daemon = Daemon::start(&["--root", tree.root(), "--plugin", "containers"]);
    let id = daemon.json("/api/v1/usage")["workloads"][1]["id"].clone();
    std::fs::write(
        tree.path("sys/fs/cgroup/a.service/io.stat"),
        "8:0 rbytes=8000000 wbytes=0 rios=1 wios=0\n",
    )
    .unwrap();
    let (history, at) = eventually("it has read", || {
        let history = daemon.json(&format!("/api/v1/usage/{id}"));
        let at = history["figures"]["read_bytes_per_second"]
            .as_array()?
            .iter()
            .position(|rate| rate.as_f64() > Some(0.0))?;
        Some((history, at))
    });
    let gap = history["seconds_ago"][at - 1].as_f64().unwrap()
        - history["seconds_ago"][at].as_f64().unwrap();
    crate::support::assert_near(
        history["figures"]["read_bytes_per_second"][at].as_f64().unwrap() * gap,
        8e6,
        0.5,
    );
    assert_eq!(
        history["figures"]["written_bytes_per_second"].as_array().unwrap()[at - 1..=at],
        [json!(0.0), Value::Null]
    );
    assert_eq!(daemon.request("/api/v1/usage/99", &[]).status, 404);
}

#[test]
fn pressure_is_that_of_the_resource_most_waited_for() {
    let waited = |micros: u64| format!("some avg10=0.00 avg60=0.00 avg300=0.00 total={micros}\n");
    let files = ["cpu", "memory", "io"].map(|resource| format!("a.service/{resource}.pressure"));
    let nothing = waited(0);
    let tree = Tree::v2(&files.each_ref().map(|file| (file.as_str(), nothing.as_str())));
    let daemon = Daemon::start(&["--root", tree.root(), "--plugin", "containers"]);
    let figures = || daemon.json("/api/v1/usage")["workloads"][1]["figures"].take();
    assert_eq!(figures()["pressure_ratio"], 0.0);
    let mut micros = 0;
    let seen = eventually("it waits for memory", || {
        micros += 10_000;
        std::fs::write(tree.path(&format!("sys/fs/cgroup/{}", files[1])), waited(micros)).unwrap();
        Some(figures()).filter(|all| all["memory_pressure_ratio"].as_f64() > Some(0.0))
    });
    assert_eq!(seen["pressure_ratio"], seen["memory_pressure_ratio"]);
    assert!(seen["pressure_ratio"].as_f64() < Some(1.0), "{seen}");
    assert_eq!([&seen["cpu_pressure_ratio"], &seen["io_pressure_ratio"]], [0.0, 0.0]);

    // It takes the place of an empty column, on a terminal that is too narrow for all.
    let Some(terminal) = Terminal::running(&gaugelet(&["top", &daemon.address]), 80) else {
        return;
    };
    assert!(terminal.until_text("a.service")[2].contains(" Memory Pressure "));
}

#[test]
fn a_slurm_jobs_row_has_the_gpu_use_and_the_processes_of_its_steps() {
    let job = "system.slice/slurmstepd.scope/job_123";
    let tree = Tree::v2(&[(&format!("{job}/cgroup.procs"), "")]);
    for (pid, step, name, pages) in [(5001, "0", "train", 900), (5002, "batch", "a\x1b[2J<b>", 7)] {
        let task = format!("{job}/step_{step}/user/task_0");
        tree.add_cgroup(&task, &[("cgroup.procs", &format!("{pid}\n"))]);
        tree.write(&format!("proc/{pid}/cgroup"), format!("0::/{task}\n"));
        tree.write(&format!("proc/{pid}/cmdline"), "train\0--token=hunter2\0");
        // The 24th field is the resident size.
        let stat = format!("{pid} ({name}) S {}{pages} {}\n", "1 ".repeat(20), "1 ".repeat(28));
        tree.write(&format!("proc/{pid}/stat"), stat);
    }
    let processes = json!([
        {"pid": 5001, "memory": 200 * MIB, "percent": 50},
        {"pid": 5002, "memory": 100 * MIB, "percent": 25},
    ]);
    let busy = json!({"processes": processes, "utilization": [75, 0]});
    let driver = Driver::with_cards(&[card("GPU-a", 0, busy)]);
    let daemon = driver.serve(&["--root", tree.root(), "--plugin", "containers", "--no-history"]);
    let row = eventually("the job has its GPU use", || {
        let usage = daemon.json("/api/v1/usage");
        let row = usage["workloads"].as_array()?.iter().find(|row| row["kind"] == "job")?;
        (row["figures"]["gpus"] == 0.75).then(|| row.clone())
    });
    assert_eq!(row["figures"]["gpu_memory_bytes"], (300 * MIB) as f64);
    assert!(!daemon.get("/api/v1/sources").contains("\"process\""), "nobody has asked for them");

    let page_size = rustix::param::page_size();
    let listed = eventually("its processes are listed", || {
        let history = daemon.json(&format!("/api/v1/usage/{}", row["id"]));
        Some(history["processes"].clone()).filter(|processes| !processes.is_null())
    });
    let largest = json!([
        {"pid": 5001, "name": "train", "rss_bytes": 900 * page_size},
        {"pid": 5002, "name": "a\x1b[2J<b>", "rss_bytes": 7 * page_size},
    ]);
    let on_gpus = json!([
        {"pid": 5001, "name": "train", "memory_bytes": 200 * MIB, "gpus": 0.5},
        {"pid": 5002, "name": "a\x1b[2J<b>", "memory_bytes": 100 * MIB, "gpus": 0.25},
    ]);
    assert_eq!([&listed["largest"], &listed["on_gpus"]], [&largest, &on_gpus]);
    let page = daemon.get(&format!("/?workload={}", row["id"]));
    for part in
        ["used 75.0%", "held 300M", "2 processes", "<bdi>train</bdi>", r"a\u{1b}[2J&lt;b&gt;"]
    {
        assert!(page.contains(part), "no {part} in {page}");
    }
    assert!(!page.contains("hunter2"));

    let Some(terminal) = Terminal::running(&gaugelet(&["top", &daemon.address]), 100) else {
        return;
    };
    terminal.until("the job's row has it", |screen| {
        screen.iter().any(|line| line.starts_with("job 123") && line.ends_with("75.0%    300M"))
    });
    terminal.press(&["Home", "Enter"]);
    terminal.until_text("[GPU]");
    terminal.press(&["Down", "Down"]);
    let screen = terminal.until_text("5001  50.0%     200M train").concat();
    assert!(screen.contains("2 processes") && screen.contains(r"a\u{1b}[2J<b>"), "{screen}");
}
