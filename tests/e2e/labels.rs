//! Containers' labels can hold passwords, so their values leave the host by allow-list.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::support::binary::{Daemon, collecting, gaugelet};
use crate::support::guests::{PROBE, patched};
use crate::support::jobs::ran;
use crate::support::machine::Machine;
use crate::support::tree::Tree;
use crate::support::{eventually, repository, stdout_of};

/// Each key, and a word that stands for its value.
const LABELS: [(&str, &str); 9] = [
    ("team", "team"),
    ("com.docker.compose.service", "compose"),
    ("app.kubernetes.io/name", "kubernetes"),
    ("org.opencontainers.image.version", "oci"),
    ("PAI_HOSTNAME", "pai"),
    ("site.rack", "rack"),
    ("tier", "tier"),
    ("traefik.http.middlewares.auth.basicauth.users", "password"),
    ("io.kubernetes.container.preStopHandler", "hook"),
];
const IDENTITY: &str = "team compose kubernetes oci pai";

fn machine() -> Machine {
    let labels = LABELS.map(|(key, word)| (key.to_owned(), json!(format!("holds-{word}"))));
    let labels = serde_json::Map::from_iter(labels);
    Machine::with_containers(vec![json!({"Name": "/web", "Config": {"Labels": labels}})])
}

/// The words of the labels whose values are in `text`.
fn values_in(text: &str) -> String {
    let words = LABELS.iter().map(|(_, word)| *word);
    words.filter(|word| text.contains(&format!("holds-{word}"))).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_plugin_gets_the_identity_labels_and_those_exported_or_granted() {
    let machine = machine();
    let tree = Tree::empty();
    let asking =
        tree.write("asking.wasm", patched(&PROBE, "mounts = [\"/data\"]", "labels = [\"tier\"] "));
    let once = |plugin: &str, config: &str| {
        let config = tree.write("config.toml", config);
        let flags = ["--config", &config, "--plugin", plugin, "--format", "text"];
        ran(&mut collecting(&["once", "--count", "1"], &machine.arguments(&flags))).expect(0, "")
    };
    for (plugin, config, more) in [
        (&*PROBE, "", ""),
        (&*PROBE, "plugins.probe.grants.labels = ['site.*']", " rack"),
        (&*PROBE, "plugins.probe.grants.labels = ['*']", " rack tier password hook"),
        (&*PROBE, "plugins.containers.settings.labels = ['tier']", " tier"),
        (&*PROBE, "plugins.containers = { enabled = false, settings.labels = ['tier'] }", ""),
        (&asking, "", ""),
        (&asking, "plugins.probe.grants.labels = ['*']", " tier"),
    ] {
        let said = once(plugin, config);
        assert_eq!(values_in(&said.stdout), format!("{IDENTITY}{more}"), "{config}");
        assert_eq!(values_in(&said.stderr), "");
        for (key, word) in LABELS {
            let is_given = said.stdout.contains(&format!("holds-{word}"));
            assert_eq!(said.stderr.contains(&format!("`{key}`")), !is_given, "{}", said.stderr);
        }
    }
    let line = "plugins.probe.grants.labels = [\"tier\"]";
    assert!(once(&asking, "").stderr.contains(line));
    for verb in [&["inspect"][..], &["list", "--plugin"]] {
        let shown = stdout_of(gaugelet(&["plugin"]).args(verb).arg(&asking));
        for said in [line, "  labels   team, owner, app, project, ", "not given any other key"] {
            assert!(shown.contains(said), "no `{said}` in:\n{shown}");
        }
    }
}

#[test]
fn routes_and_running_plugins_follow_the_exported_labels_through_reloads() {
    let machine = machine();
    let tree = Tree::empty();
    let configure = |settings: &str| {
        let probe = format!("plugins.probe.file = {:?}", *PROBE);
        tree.write(
            "config.toml",
            format!("{probe}\nplugins.containers.settings = {{ {settings} }}"),
        )
    };
    let daemon = Daemon::start(&machine.arguments(&["--config", &configure("")]));
    let expect = |more: &str| {
        let expected = format!("{IDENTITY}{more}");
        // The first has the probe's lines, which hold all that it is told.
        for route in ["/api/v1/metrics", "/api/v1/workloads"] {
            eventually(route, || (values_in(&daemon.get(route)) == expected).then_some(()));
        }
    };
    expect("");
    let routes =
        ["/", "/metrics", "/probe", "/api/v1/plugins", "/api/v1/usage", "/monitor/statistics"];
    for route in routes {
        let body = daemon.get(route);
        assert!(!body.contains("holds-password") && !body.contains("holds-rack"), "{route}");
    }
    assert!(daemon.get("/api/v1/plugins").contains("\"site.rack\""));
    assert_eq!(daemon.log().matches("`site.rack`").count(), 1);

    let steps =
        [("labels = ['site.*']", " rack"), ("labels = ['*'], no_such = 1", " rack"), ("", "")];
    for (index, (settings, more)) in steps.into_iter().enumerate() {
        configure(settings);
        daemon.signal(Signal::HUP);
        daemon.wait_for_log("INFO  reloaded", index + 1);
        expect(more);
    }
    assert!(!daemon.log().contains("probe 1.2.3: replaced"));
}

#[test]
fn a_recording_keeps_the_same_labels_and_is_its_owners_alone() {
    let machine = machine();
    let tree = Tree::empty();
    let config = tree.write("config.toml", "plugins.containers.settings.labels = ['tier']");
    let file = tree.path("readings");
    for (flags, more) in [
        (&[][..], ""),
        (&["--config", &config], " tier"),
        (&["--labels", "site.*"], " rack"),
        (&["--labels", "*"], " rack tier password hook"),
    ] {
        let verb = ["record", file.to_str().unwrap(), "--count", "1"];
        stdout_of(&mut collecting(&verb, &machine.arguments(flags)));
        let text = stdout_of(Command::new("gzip").arg("-dc").arg(&file));
        assert_eq!(values_in(&text), format!("{IDENTITY}{more}"));
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
        fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();
    }
    let replay = ["once", "--format", "text", "--plugin", &PROBE, "--replay"];
    assert_eq!(values_in(&stdout_of(gaugelet(&replay).arg(&file))), IDENTITY);
}

#[test]
fn the_manual_and_the_python_harness_have_the_hosts_list() {
    let shown = stdout_of(&mut gaugelet(&["plugin", "inspect", &PROBE]));
    let keys = shown.lines().find_map(|line| line.strip_prefix("  labels   ")).unwrap();
    let manual = include_str!("../../docs/plugins.md");
    assert_eq!(keys.split(", ").find(|key| !manual.contains(&format!("`{key}`"))), None);
    let script = "from gaugelet._manifest import IDENTITY_LABELS as keys; print(', '.join(keys))";
    let mut python = Command::new("python3");
    python.args(["-B", "-c", script]).current_dir(repository().join("sdk/python"));
    assert_eq!(stdout_of(&mut python).trim(), keys);
}
