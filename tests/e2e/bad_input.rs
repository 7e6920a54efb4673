//! A wrong flag, config key, setting or plugin file gives one line that names it, and a failure.

use std::fs;
use std::net::TcpListener;

use crate::support::binary::gaugelet;
use crate::support::guests::{PROBE, ROGUE, patched};
use crate::support::tree::Tree;

#[track_caller]
pub fn assert_refused(arguments: &[&str], expected: &str) {
    let output = gaugelet(arguments).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(
        matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(),
        "{arguments:?}: {}",
        output.status
    );
    assert!(
        message.lines().count() == 1 && message.contains(expected),
        "{arguments:?} should say `{expected}`:\n{message}"
    );
}

#[test]
fn flags() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, empty) = (taken.local_addr().unwrap().to_string(), Tree::empty());
    for (arguments, expected) in [
        (
            &["once", "--formt", "json"][..],
            "'--formt' found; a similar argument exists: '--format'",
        ),
        (&["once", "--format", "xml"], "'xml' for '--format"),
        (&["once", "--count", "0"], "'0' for '--count"),
        (&["once", "--interval", "10"], "`10` is not a duration with a unit"),
        (&["once", "--root", "/no/such/place"], "root /no/such/place: No such file"),
        (&["once", "--root", empty.root()], "neither proc/ nor sys/"),
        (&["once", "--docker", "ftp://x"], "`ftp://x` is not a Docker address"),
        (&["once", "--route", "/monitor/statistic"], "did you mean `/monitor/statistics`?"),
        (&["once", "--plugin", "container"], "did you mean `containers`?"),
        (&["once", "--plugin", "containers", "--plugin", "containers"], "already loaded"),
        (&["once", "--config", "/no/such.toml"], "config file /no/such.toml: No such file"),
        (&["serve", "--listen", "9733"], "cannot listen on `9733`"),
        (&["serve", "--listen", &address], "Address already in use"),
        (&["serv"], "'serv'"),
    ] {
        assert_refused(arguments, expected);
    }
}

#[test]
fn settings() {
    for (assignment, expected) in [
        ("dialect=current", "expected PLUGIN.KEY=VALUE"),
        ("mesos.dialect=current", "no plugin `mesos` is loaded"),
        (
            "mesos-stats.dialekt=current",
            "plugin mesos-stats: unknown setting `dialekt`; did you mean `dialect`?",
        ),
        (
            "mesos-stats.dialect=new\nest",
            "setting `dialect`: `new\\nest` is not one of: classic, current",
        ),
        ("mesos-stats.mesos_only=yes", "setting `mesos_only`: expected true or false"),
        ("mesos-stats.history_memory=lots", "setting `history_memory`: `lots` is not a size"),
        (
            "mesos-stats.shares_per_cpu=0",
            "plugin mesos-stats: setting `shares_per_cpu`: 0 is not above zero",
        ),
        (
            "gpu.fields=ec",
            "setting `fields`: `ec` is neither a field that NVML serves nor one of: ecc, violations",
        ),
        ("pai.dialect=final", "`final` is not one of: classic, current, dlts"),
        ("containers.labels=*.team", "setting `labels`: `*.team` has a `*` before its end"),
    ] {
        assert_refused(
            &["serve", "--listen", "127.0.0.1:0", "--docker", "none", "--set", assignment],
            expected,
        );
    }
}

#[test]
fn config_files() {
    let tree = Tree::empty();
    for (config, expected) in [
        (
            "root = '/'\nintervall = '5s'",
            "line 2: unknown key `intervall`; did you mean `interval`?",
        ),
        ("plugins.containers.grants.env = ['A*B']", "`A*B` has a `*` before its end"),
        (
            "\u{feff}root = '/'\r\n\r\nmax_workload = 5\r\n",
            "line 3: unknown key `max_workload`; did you mean `max_workloads`?",
        ),
        ("interval = '5M'", "`5M` could be minutes or months"),
        ("plugins.containers.limits.memory = '1,5G'", "`1,5G` is not a size"),
        ("workloads.include = [{ kind = 'containers' }]", "did you mean `container`?"),
        ("cri = 'containerd'", "cri: `containerd` is not a socket"),
        ("interval = 10", "line 1: `interval`: `10` is not a duration with a unit"),
        ("listen = 9733", "line 1: `listen`: invalid type: integer `9733`, expected a string"),
        ("docker = 5", "line 1: `docker`: expected a string or a list of strings"),
        ("\n\n[plugins", "line 3: "),
        (
            "[plugins.containers.limits]\nmemroy = '1G'",
            "line 2: unknown key `memroy`; did you mean `memory`?",
        ),
        ("[plugins.containers]\nlabels = ['*']", "line 2: unknown key `labels`"),
        (
            "[plugins.containers.settings]\nlabel = ['*']",
            "unknown setting `label`; did you mean `labels`?",
        ),
        (
            "[plugins.contaners]",
            "[plugins.contaners] has no `file`, and names no known plugin; did you mean `containers`?",
        ),
        ("[plugins.mine]\nfile = 'gone.wasm'", "gone.wasm: No such file"),
    ] {
        assert_refused(&["once", "--config", &tree.write("config.toml", config)], expected);
    }
}

#[test]
fn a_config_from_windows_with_usual_units_is_taken() {
    let config = "\u{feff}interval = '1m30s'\r\n[plugins.containers]\r\nsettings.keep_last_seen = '1m30s'\r\nlimits.memory = '1.5g'\r\n";
    let tree = Tree::empty();
    let listing = crate::support::stdout_of(&mut gaugelet(&[
        "plugin",
        "list",
        "--config",
        &tree.write("config.toml", config),
    ]));
    assert!(listing.contains("keep_last_seen = 90"), "{listing}");
}

#[test]
fn plugin_files() {
    let tree = Tree::empty();
    let whole = fs::read(&*ROGUE).unwrap();
    for (bytes, expected) in [
        (b"hello".to_vec(), "bad.wasm: not a WebAssembly component"),
        (Vec::new(), "bad.wasm: not a WebAssembly component"),
        (b"\x7fELF\x02\x01\x01".to_vec(), "bad.wasm: native or precompiled code"),
        (
            fs::read(ROGUE.replace("rogue.wasm", "wasm32-unknown-unknown/release/rogue.wasm"))
                .unwrap(),
            "bad.wasm: a core WebAssembly module",
        ),
        (whole[..whole.len() / 2].to_vec(), "bad.wasm: cut short or damaged"),
        (whole[..8].to_vec(), "bad.wasm: cut short, or no plugin"),
        (patched(&ROGUE, "gaugelet:manifest", "gaugelet:manifold"), "bad.wasm: it has no manifest"),
        (vec![0; 129 << 20], "bad.wasm: larger than the limit of 128 MiB"),
        (
            patched(&ROGUE, "routes = ", "ruotes = "),
            "bad.wasm: manifest: line 3: unknown key `ruotes`",
        ),
        (patched(&ROGUE, "\"/rogue\"", "\"/api/x\""), "route `/api/x` belongs to the host"),
        (
            patched(&ROGUE, "metrics@1.0.0", "metrics@2.0.0"),
            "it wants gaugelet:plugin@2.0.0, and this host offers 1.0.0",
        ),
        (patched(&ROGUE, "define-labels", "refine-labels"), "refine-labels"),
    ] {
        assert_refused(
            &["once", "--docker", "none", "--plugin", &tree.write("bad.wasm", bytes)],
            expected,
        );
    }
}

#[test]
fn a_plugin_cannot_take_what_is_not_its_own() {
    let tree = Tree::empty();
    let rogue = ["once", "--docker", "none", "--plugin", &ROGUE, "--plugin", "containers", "--set"];
    for (family, expected) in [
        (
            "container_threads",
            "plugin rogue: the metric `container_threads` belongs to plugin containers",
        ),
        ("gaugelet_plugin_up", "`gaugelet_plugin_up` begins with `gaugelet_`, which is the host's"),
        ("two words", "`two words` is not a valid metric name"),
    ] {
        assert_refused(&[&rogue[..], &[&format!("rogue.family={family}")]].concat(), expected);
    }
    let twice = format!(
        "[plugins.first]\nfile = {0:?}\n[plugins.second]\nfile = {0:?}\nsettings.family = 'other'",
        *ROGUE
    );
    assert_refused(
        &["once", "--config", &tree.write("twice.toml", twice)],
        "plugin second: the route `/healthy` belongs to plugin first",
    );

    let granted = tree.write(
        "granted.toml",
        "plugins.probe.grants = { env = ['*'], mounts = ['*'], commands = true, logs = true }",
    );
    for (reading, expected) in [
        ("u64 machine:info", "not among the manifest's `tables`"),
        ("u64 cgroup2:../../../etc/passwd", "not a bare file name"),
    ] {
        assert_refused(
            &[
                "once",
                "--config",
                &granted,
                "--plugin",
                &PROBE,
                "--set",
                &format!("probe.readings={reading}"),
            ],
            expected,
        );
    }
}
