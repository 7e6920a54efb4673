//! The tarball and the `.deb`, installed away from the checkout.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::support::binary::{BINARY, Daemon, gaugelet};
use crate::support::jobs::{NOBODY, ran};
use crate::support::tree::{Tree, fixture};
use crate::support::{needs, repository, stdout_of};

#[test]
fn the_tarball_serves_without_root_and_the_deb_runs_under_systemd() {
    if !needs::programs(&["/usr/bin/dpkg-deb", "/usr/bin/objdump", "/usr/bin/man"]) {
        return;
    }
    // Where the guest can see them.
    let out = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let made = stdout_of(
        Command::new(repository().join("host/packaging/package.sh")).arg(BINARY).arg(out.path()),
    );
    let [tarball, deb] = made.lines().collect::<Vec<_>>()[..] else { panic!("{made}") };
    check_tarball(tarball);

    if needs::root()
        && needs::programs(&[repository().join("target/guest/ready").to_str().unwrap()])
    {
        let rigs = repository().join("tests/rigs");
        let output =
            ran(Command::new(rigs.join("guest.sh")).arg(rigs.join("install-deb.sh")).arg(deb));
        assert!(
            output.status == Some(0) && output.stdout.contains("all is as it should be"),
            "{}{}",
            output.stdout,
            output.stderr
        );
    }
}

fn check_tarball(tarball: &str) {
    let home = Tree::empty();
    fs::set_permissions(home.root(), fs::Permissions::from_mode(0o777)).unwrap();
    stdout_of(Command::new("tar").args([
        "-xf",
        tarball,
        "--strip-components=1",
        "-C",
        home.root(),
    ]));
    let as_user = |words: &[&str]| {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(home.root()).env_clear().env("HOME", home.root());
        command.env("PATH", format!("{}/bin:/usr/bin:/bin", home.root()));
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    };
    let mut serve = as_user(&[
        "gaugelet",
        "serve",
        "--config",
        "etc/gaugelet/config.toml",
        "--listen",
        "127.0.0.1:0",
    ]);
    serve.args(["--docker", "none", "--cri", "none", "--nvml", "none"]);
    let scrape = Daemon::spawn(serve).scrape();
    assert!(scrape.value(r#"container_cpu_usage_seconds_total{id="/"}"#) > 0.0);
    assert_eq!(
        scrape.select("gaugelet_plugin_up").iter().map(|series| series.value).sum::<f64>(),
        6.0
    );

    assert!(stdout_of(&mut as_user(&["man", "gaugelet"])).contains("gaugelet-serve(1)"));
    assert!(stdout_of(&mut as_user(&["man", "gaugelet-serve"])).contains("--remote-write"));
    let comparison = "share/doc/gaugelet/docs/deploy/compare-gpu.py";
    let mode = fs::metadata(home.path(comparison)).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o755);
    let complete = |words: &str| {
        let script = format!(
            ". share/bash-completion/completions/gaugelet; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
             _gaugelet gaugelet \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo \"${{COMPREPLY[@]}}\""
        );
        stdout_of(&mut as_user(&["bash", "-c", &script]))
    };
    assert_eq!(
        [complete("gaugelet co"), complete("gaugelet serve --web")],
        ["completions\n", "--web-config\n"]
    );
    assert!(
        stdout_of(&mut as_user(&["zcat", "share/doc/gaugelet/third-party-notices.gz"]))
            .contains("==== wasmtime v")
    );
}

#[test]
fn the_commented_config_has_every_key_and_each_example_is_right() {
    let (tree, text) = (
        Tree::empty(),
        fs::read_to_string(repository().join("host/packaging/config.toml")).unwrap(),
    );
    let examples: String = text
        .lines()
        .filter(|line| !line.starts_with("# "))
        .map(|line| format!("{}\n", line.trim_start_matches('#')))
        .collect();
    fs::create_dir(tree.path("plugins")).unwrap();
    let listed = stdout_of(&mut gaugelet(&[
        "plugin",
        "list",
        "--config",
        &tree.write("config.toml", &examples),
    ]));
    assert!(listed.contains("com.docker.compose.*") && !listed.contains("mesos-stats"), "{listed}");

    let unknown = [
        "once",
        "--root",
        &fixture("v2"),
        "--config",
        &tree.write("unknown.toml", "no_such_thing = 1"),
    ];
    let said = ran(&mut gaugelet(&unknown)).expect(1, "expected one of: ").stderr;
    let table: toml::Table = examples.parse().unwrap();
    for key in said.trim().rsplit(": ").next().unwrap().split(", ") {
        assert!(table.contains_key(key), "the config lacks `{key}`");
    }
}
