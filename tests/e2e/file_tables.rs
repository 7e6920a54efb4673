//! Files as tables: of the machine, of namespaces and of processes, live and stored.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::support::binary::{collecting, gaugelet};
use crate::support::docker::{Image, engine_url};
use crate::support::guests::{CONFORMANCE, build};
use crate::support::history::{Kept, let_timer_tick, stop};
use crate::support::jobs::ran;
use crate::support::reader::{self, entry, read, run};
use crate::support::tree::Tree;
use crate::support::{assert_has_lines, eventually, in_namespaces, needs, stdout_of};

const LOAD: &str = "0.21 0.37 0.39 1/719 19737\n";

#[test]
fn a_pattern_gives_a_row_for_each_match_with_its_text_link_and_time() {
    let tree = Tree::v2(&[]);
    tree.write("sys/devices/pci0/net/eth0/mtu", "1500\n");
    tree.write("sys/class/net/lo/mtu", "65536\n");
    tree.write("sys/class/net/bonding_masters", "\n");
    symlink("../../devices/pci0/net/eth0", tree.path("sys/class/net/eth0")).unwrap();
    let file = tree.write("etc/teams.conf", "\u{feff}web = shop\r\ndb = 7\r\n");
    stdout_of(Command::new("touch").args(["-d", "@1700000000", &file]));
    let readings = [
        "u64 file:/sys/class/net/*/mtu",
        "text file:/sys/class/net/* #link",
        "text file:/etc/teams.conf web",
        "u64 file:/etc/teams.conf #modified",
    ];
    let output = read(tree.root(), &["/sys/class/net/*", "/etc/teams.conf"], &readings).stdout;
    let expected = [
        "machine u64 file:/sys/class/net/*/mtu [eth0]: 1500",
        "machine u64 file:/sys/class/net/*/mtu [lo]: 65536",
        "machine text file:/sys/class/net/* #link [eth0]: \"../../devices/pci0/net/eth0\"",
        "machine text file:/etc/teams.conf web: \"shop\"",
        "machine u64 file:/etc/teams.conf #modified: 1700000000",
    ];
    assert_eq!(Vec::from_iter(output.lines()), expected);
}

#[test]
fn a_sensor_that_blocks_costs_only_its_own_row() {
    if !needs::root() {
        return;
    }
    let tree = Tree::v2(&[]);
    for chip in ["hwmon0", "hwmon2"] {
        tree.write(&format!("sys/class/hwmon/{chip}/temp1_input"), "41000\n");
    }
    tree.write("proc/loadavg", LOAD);
    let hung = tree.path("sys/class/hwmon/hwmon1");
    fs::create_dir(&hung).unwrap();
    let readings = ["u64 file:/sys/class/hwmon/*/temp1_input", "f64 file:/proc/loadavg #0"];
    let config = tree.write("config.toml", entry("reader", &[], &readings));
    let once = reader::command(&config, &["--root", tree.root()]);
    // Nothing ever answers for this FUSE filesystem.
    let script = format!(
        "exec 7<>/dev/fuse; mount -i -t fuse -o fd=7,rootmode=40000,user_id=0,group_id=0 hung {}",
        hung.display()
    );
    let output = stdout_of(&mut in_namespaces(&["--mount"], &script, &once));
    let rows = ["[hwmon0]: 41000", "[hwmon1]: failed", "[hwmon2]: 41000", "#0: 0.21"];
    assert!(rows.iter().all(|row| output.contains(row)), "{output}");
}

#[test]
fn a_containers_own_namespace_and_processes_are_read_unless_a_filter_hides_it() {
    if !needs::docker() {
        return;
    }
    let image = Image::new();
    let start = |port: u16, limit: &str| {
        let script = format!("exec 8</bin/busybox; exec busybox nc -l -p {port}");
        image.run(&["--network", "none", "--ulimit", limit], &script)
    };
    let (shown, hidden) = (start(0x1234, "nofile=321"), start(0x4321, "nofile=654"));
    let readings = [
        "text net:tcp6 #text",
        "text net:tcp #text",
        "u64 pid:limits Max open files",
        "text pid:fdinfo:/bin/* #link",
    ];
    let plugin = entry("reader", &["net:*", "pid:fdinfo"], &readings);
    let rules = format!("workloads.exclude = [{{ name = '{}' }}]\n", hidden.name);
    for config in [format!("{rules}{plugin}"), format!("{plugin}{rules}")] {
        let output = eventually("it listens", || {
            Some(run(&config, &["--docker", &engine_url()]).stdout)
                .filter(|output| output.contains(":1234 "))
        });
        let (name, pid) = (&shown.name, shown.pid());
        let limit = format!("{name} u64 pid:limits Max open files [{pid}]: 321");
        let descriptor = format!("{name} text pid:fdinfo:/bin/* #link [{pid}/8]: \"/bin/busybox\"");
        assert_has_lines(&output, &[&limit, &descriptor]);
        assert!(output.lines().any(|line| line.starts_with(name) && line.contains(":1234 ")));
        let traces =
            [":4321 ".to_owned(), format!("[{}]", hidden.pid()), format!("[{}/", hidden.pid())];
        assert!(!traces.iter().any(|trace| output.contains(trace)), "{output}");
    }
}

#[test]
fn history_keeps_the_open_files_for_any_key_and_a_granted_one_only_if_asked() {
    let tree = Tree::v2(&[]);
    tree.write("proc/loadavg", LOAD);
    tree.write("proc/vmstat", "pgfault 9\npswpin 2\n");
    tree.write("etc/kept", "named");
    tree.write("etc/secret", "hunter2");
    let kept = Kept::new();
    let live = [
        "f64 file:/proc/{loadavg,vmstat} #0",
        "u64 file:/proc/vmstat #value",
        "text file:/etc/kept #text",
        "text file:/etc/secret #text",
    ];
    let config = format!("history.files = ['/etc/kept']\n{}", entry("reader", &["/etc/*"], &live));
    let daemon = kept.serve(&config, &["--root", tree.root(), "--plugin", "reader"]);
    let_timer_tick(&daemon);
    stop(daemon);

    let later = ["f64 file:/proc/loadavg #2", live[1], live[2], live[3]];
    let replayed = run(
        &entry("reader", &["/etc/*"], &later),
        &["--replay", "history", "--state-dir", &kept.state_dir],
    );
    let expected = [
        "machine f64 file:/proc/loadavg #2: 0.39",
        "machine u64 file:/proc/vmstat #value [pgfault]: 9",
        "machine u64 file:/proc/vmstat #value [pswpin]: 2",
        "machine text file:/etc/kept #text: \"named\"",
    ];
    assert_eq!(Vec::from_iter(replayed.stdout.lines()), expected);
    assert!(replayed.stderr.contains(r#"history.files = ["/etc/secret"]"#), "{}", replayed.stderr);
    assert!(!kept.cut(&["--files", "*"]).contains("hunter2"));
    assert!(!kept.cut(&[]).contains("named"));
}

#[test]
fn check_finds_a_misspelt_key_in_a_recording_of_the_open_files() {
    let tree = Tree::v2(&[]);
    tree.write("proc/vmstat", "pgfault 9\n");
    tree.write("etc/teams", "web shop");
    let recording = format!("{}/machine.rec", tree.root());
    let record = |more: &[&str]| {
        ran(&mut collecting(
            &["record"],
            &[&[&recording, "--count", "1", "--root", tree.root()], more].concat(),
        ))
    };
    record(&["--table", "file:/etc/teams"]).expect(1, "--files '/etc/teams' keeps it");
    record(&["--table", "/etc/teams"]).expect(1, "did you mean `file:/etc/teams`?");
    record(&["--table", "file:/etc/teams", "--files", "/etc/*"]).expect(0, "recorded 1");
    let readings = r#"conformance.readings=["u64 file:/proc/vmstat pgfalt", "text file:/etc/teams web", "text file:/etc/other #text"]"#;
    let checked = ran(&mut gaugelet(&[
        "plugin",
        "check",
        &CONFORMANCE,
        "--replay",
        &recording,
        "--set",
        readings,
    ]));
    let checked = checked.expect(1, "has 1 problem").stdout;
    assert!(
        checked.contains("did you mean `pgfault`?")
            && checked.contains("the recording has no file:/etc/other;"),
        "{checked}"
    );
}

#[test]
fn inspect_shows_the_files_that_an_example_asks_for_and_it_runs_once_they_are_granted() {
    let plugin = build("sdk/examples/cpu-energy");
    let pattern = "/sys/class/powercap/intel-rapl:*/{name,energy_uj,max_energy_range_uj}";
    let line = format!("plugins.cpu-energy.grants.files = [\"{pattern}\"]");
    assert!(stdout_of(&mut gaugelet(&["plugin", "inspect", &plugin])).contains(&line));

    let tree = Tree::v2(&[]);
    for (file, text) in [("name", "package-0"), ("energy_uj", "5"), ("max_energy_range_uj", "99")] {
        tree.write(&format!("sys/class/powercap/intel-rapl:0/{file}"), text);
    }
    let once = |config: &str| {
        let config = tree.write("config.toml", config);
        let flags = [
            "--root",
            tree.root(),
            "--config",
            &config,
            "--plugin",
            &plugin,
            "--interval",
            "100ms",
        ];
        ran(&mut collecting(&["once", "--count", "2"], &flags))
    };
    assert!(!once("").expect(0, &line).stdout.contains("cpu_energy_joules_total"));
    assert_has_lines(&once(&line).stdout, &["cpu_energy_joules_total 0"]);
}
