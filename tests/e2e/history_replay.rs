//! `--replay history`: running plugins on what a daemon has kept.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use jiff::Timestamp;

use crate::support::binary::{Daemon, collecting, gaugelet};
use crate::support::cgroups::{Cgroup, by_version, read};
use crate::support::guests::{PROBE, TEAM_COST};
use crate::support::history::{Kept, let_rise, let_timer_tick, stop};
use crate::support::jobs::{Nobody, ran};
use crate::support::scrape::Scrape;
use crate::support::tree::Tree;
use crate::support::{assert_near, eventually, needs, stdout_of};

const BURN: &str = "i=0; while [ $i -lt 20000 ]; do i=$((i+1)); done";
/// The cost is then the CPU seconds.
const PRICES: &str = "prices = { cpu_hour = 3600, gib_hour = 0, gpu_hour = 0 }";
const CPU_COST: &str = r#"team_cost_total{resource="cpu"}"#;

fn cpu_seconds(cgroup: &Cgroup) -> f64 {
    let (file, per_second) = by_version((("cpuacct.usage", 1e9), ("cpu.stat", 1e6)));
    let text = read(&cgroup.path, file);
    let count = text.lines().next().unwrap().trim_start_matches("usage_usec ");
    count.parse::<f64>().unwrap() / per_second
}

/// What the probe was told of each ended workload's `key`, without the workloads' numbers.
fn endings(events: &str, key: &str) -> BTreeSet<String> {
    let lines = events.lines().filter(|line| line.starts_with("ended ") && line.contains(key));
    lines.map(|line| line.splitn(3, ' ').last().unwrap().to_owned()).collect()
}

#[test]
fn a_plugin_gives_the_same_on_the_history_of_a_daemon_that_never_loaded_it_as_it_gives_live() {
    if !needs::root() {
        return;
    }
    let (kept, parent) = (Kept::new(), Cgroup::new());
    let filter = format!("workloads.include = [{{ path = '{}/*' }}]\n", parent.path);
    let table = by_version(("cgroup1.memory:memory.stat", "cgroup2:memory.stat"));
    let settings = format!(
        "{filter}[plugins.probe]\nfile = '{}'\nsettings.readings = ['u64 {table} pgfault']\n\
         [plugins.team-cost]\nfile = '{}'\nsettings.{PRICES}",
        *PROBE, *TEAM_COST
    );
    let config = kept.tree.write("plugins.toml", settings);
    let plugins = ["--config", &config, "--plugin", "probe", "--plugin", "team-cost"];
    let live = Daemon::start(&[&plugins[..], &["--interval", "100ms"]].concat());
    let start_keeper = || kept.serve(&filter, &["--plugin", "gpu"]);
    let keeper = start_keeper();
    let tick = |keeper: &Daemon| {
        let_rise(&live, r#"probe_calls_total{reason="timer"}"#);
        let_timer_tick(keeper);
    };
    tick(&keeper);

    let container = |digit: &str| parent.child(&format!("docker-{}.scope", digit.repeat(64)));
    let burn = |cgroup: &Cgroup| stdout_of(&mut cgroup.command(&["sh", "-c", BURN]));
    let [early, lasting, staying] = ["a", "b", "c"].map(container);
    let idle = [&lasting, &staying].map(Cgroup::occupy);
    _ = [&early, &lasting, &staying].map(burn);
    tick(&keeper);
    let mut used = cpu_seconds(&early);
    drop(early);
    stop(keeper);
    // What is used while no daemon runs shows in the counters afterwards.
    burn(&lasting);
    let keeper = start_keeper();
    let late = container("d");
    burn(&late);
    let [lasting_process, _staying_process] = idle;
    drop(lasting_process);
    tick(&keeper);
    used += [&lasting, &late, &staying].map(cpu_seconds).iter().sum::<f64>();
    drop((lasting, late));

    let live_endings = eventually("the live plugin has three endings", || {
        Some(endings(&live.get("/probe"), " pgfault Present(")).filter(|lines| lines.len() == 3)
    });
    tick(&keeper);
    let live_cost = live.scrape().value(CPU_COST);
    assert_near(live_cost, used, 1e-6);
    stop(keeper);
    let replayed = Scrape::parse(&stdout_of(&mut kept.once(&plugins)));
    assert_near(replayed.value(CPU_COST), live_cost, 1e-9);
    let events = stdout_of(kept.once(&plugins).args(["--route", "/probe"]));
    assert_eq!(endings(&events, " pgfault Present("), live_endings);
    assert_eq!(
        events.lines().filter(|line| line.contains(" uid=") && line.starts_with("ended")).count(),
        3
    );
}

#[test]
fn a_range_is_replayed_checked_and_cut_while_the_daemon_runs() {
    let (kept, machine) = (Kept::new(), Tree::v2(&[("job/memory.current", "111\n")]));
    let daemon = kept.serve("", &["--root", machine.root(), "--plugin", "gpu"]);
    let_timer_tick(&daemon);
    let between = Timestamp::now().to_string();
    machine.cgroup_files(&[("job/memory.current", "222\n")]);
    machine.add_cgroup("new", &[("memory.current", "333\n")]);

    let reading = "probe.readings=u64 cgroup2:memory.current";
    let probe = ["--plugin", &PROBE, "--set", reading, "--format", "text"];
    let lines = |range: &[&str]| ran(kept.once(&probe).args(range)).stdout;
    let has_new = |lines: String| lines.contains("/new cgroup2:memory.current Present(333)");
    eventually("it is committed", || has_new(lines(&["--from", "-2h"])).then_some(()));
    let earlier = lines(&["--from", "2h ago", "--to", &between]);
    assert!(earlier.contains("Present(111)") && !earlier.contains("/new"), "{earlier}");
    assert!(!kept.cut(&["--to", &between]).contains("/new") && kept.cut(&[]).contains("/new"));

    let history = ["--replay", "history", "--state-dir", &kept.state_dir, "--to", &between];
    let checked = stdout_of(gaugelet(&["plugin", "check", "containers"]).args(history));
    assert!(checked.contains(&format!("the history in {}, up to 2", kept.state_dir)), "{checked}");
    ran(&mut kept.once(&["--to", "-1d"])).expect(1, "; it goes from 2");
    ran(&mut kept.once(&["--from", "teatime"])).expect(1, "`teatime` is not a time, such as");
    ran(&mut kept.once(&["--from", "-1h", "--to", "-2h"])).expect(1, "before it begins");
}

#[test]
fn a_served_replay_gives_each_ending_once_and_leaves_the_state_directory_as_it_is() {
    let (kept, machine) = (Kept::new(), Tree::v2(&[("job/memory.current", "111\n")]));
    let daemon = kept.serve("", &["--root", machine.root(), "--plugin", "gpu"]);
    let_timer_tick(&daemon);
    machine.unlist_cgroup("job");
    let_timer_tick(&daemon);
    stop(daemon);
    let files = || {
        let entries = fs::read_dir(&kept.state_dir).unwrap().map(|entry| entry.unwrap().path());
        // SQLite's readers take their locks in the shared-memory file.
        let kept = entries.filter(|path| !path.to_str().unwrap().ends_with("-shm"));
        let contents = kept.map(|path| (fs::read(&path).unwrap(), path));
        contents.filter(|(bytes, _)| !bytes.is_empty()).collect::<BTreeSet<_>>()
    };
    let before = files();

    let plugins = ["--plugin", &PROBE, "--plugin", &TEAM_COST];
    let replay = kept.serve("", &[&["--replay", "history"], &plugins[..]].concat());
    eventually("the replay ends", || {
        replay.scrape();
        replay.log().contains("the recording has ended").then_some(())
    });
    replay.fresh_scrape();
    let events = replay.get("/probe");
    let is_ending = |line: &&str| line.starts_with("ended") && line.ends_with("path=/job");
    assert_eq!(events.lines().filter(is_ending).count(), 1, "{events}");
    stop(replay);
    assert!(files() == before);
}

#[test]
fn the_history_is_found_by_flag_config_or_default_and_a_file_of_its_name_by_path() {
    let (kept, machine) = (Kept::new(), Tree::v2(&[]));
    let once = |flags: &[&str]| collecting(&["once", "--plugin", "gpu"], flags);
    ran(&mut kept.once(&[])).expect(1, &format!("there is no history in {};", kept.state_dir));
    ran(&mut once(&["--from", "-1h", "--state-dir", "none"])).expect(1, "directory is `none`");
    stop(kept.serve("", &["--root", machine.root(), "--plugin", "gpu"]));

    let label = format!("the history in {}", kept.state_dir);
    let config = kept.tree.write("reader.toml", "state_dir = 'state'");
    assert!(stdout_of(&mut once(&["--replay", "history", "--config", &config])).contains(&label));
    let by_default = stdout_of(once(&["--from", "-1h"]).env("STATE_DIRECTORY", &kept.state_dir));
    assert!(by_default.contains("gaugelet_replay_info"));

    kept.cut(&["--label", "a file"]);
    fs::rename(kept.tree.path("cut"), kept.tree.path("history")).unwrap();
    let replay = |name| {
        stdout_of(once(&["--replay", name, "--config", &config]).current_dir(kept.tree.root()))
    };
    assert!(replay("history").contains(&label) && replay("./history").contains("a file"));

    if needs::root() {
        fs::set_permissions(kept.tree.root(), fs::Permissions::from_mode(0o755)).unwrap();
        let (nobody, cgroup) = (Nobody::new(), Cgroup::new());
        let flags = ["once", "--replay", "history", "--state-dir", &kept.state_dir];
        ran(&mut nobody.gaugelet(&cgroup, &flags)).expect(1, "for its owner alone, so try sudo");
    }
}
