//! Defaults for every third-party plugin, intervals, chosen families, hashes and `conf.d`.

use std::fs;
use std::process::Command;

use rustix::process::Signal;

use crate::support::binary::{Daemon, collecting, gaugelet, once};
use crate::support::guests::{PROBE, ROGUE, patched, rogue_version};
use crate::support::jobs::{Ran, ran};
use crate::support::scrape::Scrape;
use crate::support::tree::{Tree, fixture};
use crate::support::{eventually, needs, stdout_of};

fn once_with(tree: &Tree, config: &str, flags: &[&str]) -> Ran {
    let config = tree.write("config.toml", config);
    let mut command = collecting(&["once", "--count", "1"], flags);
    ran(command.args(["--root", &fixture("hybrid"), "--config", &config]))
}

fn sha256(file: &str) -> String {
    stdout_of(Command::new("sha256sum").arg(file))[..64].to_owned()
}

#[test]
fn defaults_cover_each_third_party_plugin_key_by_key_and_no_bundled_one() {
    let tree = Tree::empty();
    let defaults =
        "plugin_defaults = { limits = { series = 0, time = '3s' }, grants.logs = true }\n";
    let flags = ["--plugin", "containers", "--plugin", &ROGUE];
    for (entry, is_up) in [("", 0.0), ("limits.time = '2s'", 0.0), ("limits.series = 1", 1.0)] {
        let config = format!("{defaults}[plugins.rogue]\n{entry}");
        let scrape = Scrape::parse(&once_with(&tree, &config, &flags).expect(0, "").stdout);
        assert_eq!(scrape.value(r#"gaugelet_plugin_up{plugin="rogue"}"#), is_up, "{entry}");
        assert_eq!(scrape.value(r#"gaugelet_plugin_up{plugin="containers"}"#), 1.0);
    }
    for (entry, grants) in [
        ("", "logs = true"),
        ("grants.commands = true", "commands = true, logs = true"),
        ("grants = { commands = true, logs = false }", "commands = true"),
    ] {
        let config = tree.write("config.toml", format!("{defaults}[plugins.probe]\n{entry}"));
        let listed =
            stdout_of(&mut gaugelet(&["plugin", "list", "--config", &config, "--plugin", &PROBE]));
        assert!(listed.contains(&format!("\n  grants   {grants}\n")), "{listed}");
    }
    once_with(&tree, "plugin_defaults.grants.env = ['$HOME']", &[])
        .expect(1, "plugin_defaults.grants");
}

#[test]
fn a_plugin_with_an_interval_is_not_collected_for_scrapes_and_is_collected_without_them() {
    let tree = Tree::empty();
    let configure = |interval: &str| {
        let entry = format!("[plugins.rogue]\nsettings.act = 'count'\ninterval = '{interval}'");
        tree.write("config.toml", entry)
    };
    let daemon = Daemon::start(&[
        "--root",
        &fixture("v2"),
        "--plugin",
        &ROGUE,
        "--config",
        &configure("1h"),
    ]);
    let count = || daemon.fresh_scrape().value(r#"rogue_value{got="count"}"#);
    assert_eq!([count(), count(), count()], [1.0; 3]);

    // The timer of 10 s would not get there before the test gives up, and nor would its scrapes.
    configure("20ms");
    daemon.signal(Signal::HUP);
    eventually("it runs often", || (count() > 200.0).then_some(()));
}

#[test]
fn only_the_chosen_families_are_scraped_and_pushed_and_the_others_files_are_not_read() {
    let tree = Tree::v2(&[
        ("job/cpu.stat", "usage_usec 3000000\nuser_usec 1000000\nsystem_usec 2000000\n"),
        ("job/memory.current", "4096\n"),
        ("job/memory.stat", "anon 4096\n"),
        ("job/cpu.pressure", "some avg10=0.00 total=7\n"),
        ("job/io.stat", "8:0 rbytes=1\n"),
        ("job/pids.current", "1\n"),
    ]);
    let filter = "include = ['container_cpu_*', 'container_memory_usage_bytes'], exclude = ['container_cpu_user*']";
    let config = tree.write("config.toml", format!("plugins.containers.metrics = {{ {filter} }}"));
    let flags = ["--root", tree.root(), "--plugin", "containers", "--config", &config];

    let watcher = rustix::fs::inotify::init(rustix::fs::inotify::CreateFlags::NONBLOCK).unwrap();
    let job = tree.path("sys/fs/cgroup/job");
    rustix::fs::inotify::add_watch(&watcher, job, rustix::fs::inotify::WatchFlags::OPEN).unwrap();
    let scraped = once(&flags);
    let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
    let mut events = rustix::fs::inotify::Reader::new(&watcher, &mut buffer);
    let mut opened = std::collections::BTreeSet::new();
    while let Ok(event) = events.next() {
        opened.extend(event.file_name().map(|name| name.to_str().unwrap().to_owned()));
    }
    // The root's usage is worked out from `memory.stat`.
    assert_eq!(Vec::from_iter(opened), ["cpu.stat", "memory.current", "memory.stat"]);

    let textfile = tree.path("pushed.prom");
    let _daemon =
        Daemon::start(&[&flags[..], &["--textfile", textfile.to_str().unwrap()]].concat());
    let pushed = eventually("it is pushed", || fs::read_to_string(&textfile).ok());
    for text in [scraped, pushed] {
        let types = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
        let mut families: Vec<_> = types.filter(|name| !name.starts_with("gaugelet_")).collect();
        families.sort_unstable();
        let expected = [
            "container_cpu_system_seconds_total",
            "container_cpu_usage_seconds_total",
            "container_memory_usage_bytes",
        ];
        assert_eq!(families, expected);
        assert_eq!(
            Scrape::parse(&text).value(r#"container_cpu_usage_seconds_total{id="/job"}"#),
            3.0
        );
    }
}

#[test]
fn each_bundled_family_by_itself_has_the_series_that_it_has_among_all() {
    let tree = Tree::empty();
    let replay = |config: &str| {
        let config = tree.write("config.toml", config);
        let flags = ["--plugin", "containers", "--plugin", "gpu"];
        stdout_of(gaugelet(&["once", "--replay", "demo", "--config", &config]).args(flags))
    };
    let all = replay("");
    let names = all.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let names: Vec<_> = names.filter(|name| !name.starts_with("gaugelet_")).collect();
    assert!(names.len() > 60, "{names:?}");
    // Any two families differ in some bit of their positions, so each is also run without each other one.
    for bit in 0..=names.len().ilog2() {
        for value in [0, 1] {
            let chosen = names.iter().enumerate().filter(|(index, _)| index >> bit & 1 == value);
            let chosen: Vec<_> = chosen.map(|(_, name)| *name).collect();
            let config = format!(
                "plugins.containers.metrics.include = {chosen:?}\nplugins.gpu.metrics.include = {chosen:?}"
            );
            let is_chosen = |line: &&str| chosen.contains(&line.split(['{', ' ']).next().unwrap());
            let some = replay(&config);
            assert!(some.lines().filter(is_chosen).eq(all.lines().filter(is_chosen)), "{config}");
        }
    }
}

#[test]
fn a_pattern_that_can_match_no_family_is_named() {
    let tree = Tree::empty();
    let exclude = |pattern| {
        once_with(
            &tree,
            &format!("plugins.containers.metrics.exclude = ['{pattern}']"),
            &["--plugin", "containers"],
        )
    };
    exclude("container_fs.*").expect(1, "looks like a regular expression");
    exclude("container_tcp_*")
        .expect(0, "`container_tcp_*` in `metrics` matches none of its families");
}

#[test]
fn any_hash_of_a_list_is_loaded_and_the_running_one_is_a_label() {
    let tree = Tree::empty();
    let files = [1, 2, 3].map(|digit| tree.write(&format!("{digit}.wasm"), rogue_version(digit)));
    let config = format!("plugins.rogue.sha256 = {:?}", [sha256(&files[0]), sha256(&files[1])]);
    for (file, version) in files.iter().zip(["0.0.1", "0.0.2"]) {
        let scrape =
            Scrape::parse(&once_with(&tree, &config, &["--plugin", file]).expect(0, "").stdout);
        let labels = format!(
            "plugin=\"rogue\",version={version:?},sha256={:?},origin={file:?}",
            sha256(file)
        );
        assert_eq!(scrape.value(&format!("gaugelet_plugin_info{{{labels}}}")), 1.0);
    }
    once_with(&tree, &config, &["--plugin", &files[2]]).expect(1, "and the config pins");
    once_with(&tree, "plugins.rogue.sha256 = []", &["--plugin", &files[2]])
        .expect(1, "expected 64");
}

#[test]
fn a_plugin_for_a_later_host_says_so_whatever_else_its_manifest_has() {
    let tree = Tree::empty();
    let keys = "routes = [\"/rogue\", \"/healthy\"]";
    let needing = |version| {
        let line = format!("{:1$}", format!("min_host_version='{version}'\nnew=1"), keys.len());
        ran(&mut gaugelet(&[
            "plugin",
            "inspect",
            &tree.write("new.wasm", patched(&ROGUE, keys, &line)),
        ]))
    };
    needing("1.99").expect(
        1,
        concat!("it needs Gaugelet 1.99 or later, and this is ", env!("CARGO_PKG_VERSION")),
    );
    needing("1.0").expect(1, "unknown key `new`");
}

#[test]
fn the_files_of_conf_d_are_merged_in_the_order_of_their_names() {
    let tree = Tree::empty();
    tree.write("site.wasm", fs::read(&*ROGUE).unwrap());
    tree.write(
        "conf.d/20-late.toml",
        "\u{feff}[plugins.site]\r\nsettings.family = 'late_value'\r\n",
    );
    tree.write(
        "conf.d/10-early.toml",
        "[plugins.site]\nfile = 'site.wasm'\nsettings.family = 'early_value'",
    );
    for ignored in ["30-old.toml.dpkg-old", ".30-draft.toml", "README"] {
        tree.write(&format!("conf.d/{ignored}"), "no TOML");
    }
    let main = "plugins.site = { metric_prefix = 'my_', settings.act = 'count' }";
    let run = || once_with(&tree, main, &["--plugin", "site"]);
    assert_eq!(
        Scrape::parse(&run().expect(0, "").stdout).value(r#"my_late_value{got="count"}"#),
        1.0
    );

    tree.write("conf.d/15-slip.toml", "\nplugins.site.enabeld = true");
    run().expect(1, "conf.d/15-slip.toml: line 2: unknown key `enabeld`; did you mean `enabled`?");
    if needs::root() {
        std::os::unix::fs::chown(tree.path("conf.d"), Some(65534), None).unwrap();
        once_with(&tree, "", &[]).expect(0, "conf.d is ignored, since neither root nor");
    }
}
