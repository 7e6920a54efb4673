//! An author's way: the tutorial, the examples, `plugin new`, `check` and `inspect`.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::support::binary::{BINARY, Daemon, cache_directory, gaugelet};
use crate::support::guests::{ROGUE, TEAM_COST, build, patched};
use crate::support::jobs::{Ran, ran};
use crate::support::registry::{self, PASSWORD, Registry, USER};
use crate::support::scrape::Scrape;
use crate::support::tree::{Tree, fixture};
use crate::support::{needs, repository, stdout_of};

/// Runs a page's `sh` blocks as one script, in a folder outside the checkout. A block with a file's name after its language is that file.
fn follow(text: &str, directory: &Path, tree: &Tree) -> String {
    let blocks = text.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
    let steps = blocks.filter_map(|(about, body)| match about.split_once(' ') {
        Some((_, file)) => Some(format!("cat >{file} <<'END'\n{body}END\n")),
        None => (about == "sh").then(|| body.to_owned()),
    });
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let script = steps.collect::<String>().replace("9733", &port.to_string());
    // So that its daemon stays away from other tests' containers and from any GPU.
    let wrapper = "gaugelet() { case $1 in serve | once | record) set -- \"$@\" --docker none --cri none --nvml none;; esac; command gaugelet \"$@\"; }\n";

    let log = fs::File::create(tree.path("log")).unwrap();
    let mut command = Command::new("nice");
    command
        .args(["bash", "-euxo", "pipefail", "-c", &format!("{wrapper}{script}")])
        .current_dir(directory)
        .process_group(0);
    command.env("PATH", format!("{}/bin:{}", tree.root(), std::env::var("PATH").unwrap()));
    command.env("COSIGN_PASSWORD", "").env("DOCKER_CONFIG", tree.path("docker"));
    command.env("CACHE_DIRECTORY", cache_directory()).env("STATE_DIRECTORY", tree.path("state"));
    command.env("CARGO_TARGET_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/tutorial"));
    let mut shell = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
    let status = shell.wait().unwrap();
    _ = kill_process_group(Pid::from_child(&shell), Signal::KILL);
    let log = fs::read_to_string(tree.path("log")).unwrap();
    assert!(status.success(), "{log}");
    log
}

/// Puts the programs that the pages name on the path that [`follow`] gives.
fn link_programs(tree: &Tree) -> Option<()> {
    fs::create_dir(tree.path("bin")).unwrap();
    symlink(BINARY, tree.path("bin/gaugelet")).unwrap();
    for program in ["oci/bin/cosign", "docker-registry/usr/bin/docker-registry"] {
        let program = needs::client(program)?;
        symlink(&program, tree.path("bin").join(program.file_name().unwrap())).unwrap();
    }
    Some(())
}

#[test]
fn the_templates_workflow_pushes_and_signs() {
    let plugin = fs::read(&*ROGUE).unwrap();
    let Some(registry) = Registry::new(true) else { return };
    let (tree, key) = (Tree::empty(), registry.make_key("ours"));
    link_programs(&tree).unwrap();
    let private = fs::read_to_string(registry.tree.path("ours.key")).unwrap();
    registry.log_in(PASSWORD);
    for language in ["rust", "python"] {
        let project = tree.path(language);
        stdout_of(gaugelet(&["plugin", "new", "--lang", language]).arg(&project));
        tree.write(&format!("{language}/{language}.wasm"), &plugin);
        let text = fs::read_to_string(project.join(".github/workflows/plugin.yml")).unwrap();
        let workflow: serde_json::Value = serde_saphyr::from_str(&text).unwrap();
        let step = workflow["jobs"]["plugin"]["steps"].as_array().unwrap().last().unwrap();
        let given = format!(
            "export REGISTRY={} REPOSITORY={language} GITHUB_REF_NAME=v0.1.0 REGISTRY_USER={USER} \
             REGISTRY_PASSWORD='{PASSWORD}' COSIGN_KEY='{private}'",
            registry::HOST
        );
        follow(&format!("```sh\n{given}\n{}```", step["run"].as_str().unwrap()), &project, &tree);
        let pushed = format!("oci://{}/{language}:0.1.0", registry::HOST);
        stdout_of(&mut registry.gaugelet(&["plugin", "inspect", &pushed, "--trusted-key", &key]));
    }
}

#[test]
fn the_tutorial_works_word_for_word() {
    if needs::client("python/bin/pip").is_none() || !needs::programs(&["/usr/bin/curl"]) {
        return;
    }
    let tree = Tree::empty();
    if link_programs(&tree).is_none() {
        return;
    }
    let page = fs::read_to_string(repository().join("docs/writing-a-plugin.md")).unwrap();
    // Cargo needs the network for the first part, and cosign must not have it for the second.
    let (building, signing) = page.split_once("## Sign it").unwrap();
    let mut log = follow(building, &tree.path(""), &tree);
    if !registry::isolate() {
        return;
    }
    let signed = follow(signing, &tree.path("site"), &tree);
    assert!(signed.contains("\ngaugelet_plugin_info{origin=\"oci://"), "{signed}");
    log += &signed;
    for said in [
        "test result: ok. 1 passed",
        "no problems",
        "\nsite_memory_fill_ratio{",
        "\nsite_throttled_ratio{",
        ": loaded",
        ": replaced",
    ] {
        assert!(log.contains(said), "no `{said}` in:\n{log}");
    }
    assert!(!log.contains("warning"), "{log}");
}

#[test]
fn plugins_from_both_templates_are_dropped_into_a_running_daemon_and_agree() {
    if needs::client("python/bin/pip").is_none() {
        return;
    }
    let tree = Tree::empty();
    fs::create_dir(tree.path("plugins")).unwrap();
    let daemon = Daemon::start(&[
        "--root",
        &fixture("hybrid"),
        "--plugin-dir",
        &format!("{}/plugins", tree.root()),
    ]);
    for (name, language) in [("in-rust", "rust"), ("in-python", "python")] {
        stdout_of(gaugelet(&["plugin", "new", name, "--lang", language]).current_dir(tree.root()));
        if language == "python" {
            stdout_of(
                Command::new("python3").args(["-m", "unittest"]).current_dir(tree.path(name)),
            );
            // What a first script does: it prints, fails, and serves a page.
            let source = fs::read_to_string(tree.path("in-python/plugin.py")).unwrap();
            let more = "        print('hello')\n        gaugelet.state.save((gaugelet.state.load() or 0) + 1)\n\n    def respond(self, request):\n        if 'as' in request.parameters:\n            gaugelet.log.info(5)\n            return gaugelet.Response.json({1})\n        return gaugelet.Response.json(gaugelet.state.load() // int(request.parameters['by']))\n";
            tree.write("in-python/plugin.py", source + more);
            tree.write(
                "in-python/plugin.toml",
                format!(
                    "routes = ['/count']\n{}",
                    fs::read_to_string(tree.path("in-python/plugin.toml")).unwrap()
                ),
            );
        }
        let mut build = gaugelet(&["plugin", "build", name]);
        let built = stdout_of(
            build
                .current_dir(tree.root())
                .env("CARGO_TARGET_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/tutorial")),
        );
        assert_eq!(built, format!("{}/{name}/{name}.wasm\n", tree.root()));
        fs::copy(built.trim(), tree.path(&format!("plugins/{name}.wasm"))).unwrap();
    }
    let scrape = daemon.scrape_until("both report", |scrape| {
        ["in_rust", "in_python"]
            .iter()
            .all(|name| scrape.text.contains(&format!("\n{name}_memory_fill_ratio")))
    });
    let [rust, python] = ["in_rust", "in_python"].map(|name| {
        scrape
            .select(&format!("{name}_memory_fill_ratio"))
            .iter()
            .map(|series| (series.labels.clone(), series.value))
            .collect::<Vec<_>>()
    });
    assert_eq!(rust, python);
    let (labels, fill) = rust.last().unwrap();
    let of_container = |family: &str| scrape.value(&format!("{family}{{id={:?}}}", labels["id"]));
    assert_eq!(
        *fill,
        of_container("container_memory_working_set_bytes")
            / of_container("container_spec_memory_limit_bytes")
    );

    assert!(daemon.json("/count?by=1").as_u64() >= Some(1));
    assert_eq!(daemon.request("/count?by=0", &[]).status, 500);
    daemon.wait_for_log("plugin in-python 0.1.0: ZeroDivisionError: ", 1);
    // It fails inside the SDK, and the author's own line is named.
    assert_eq!(daemon.request("/count?by=1&as=set", &[]).status, 500);
    daemon.wait_for_log("not JSON serializable (plugin.py, line ", 1);
    assert!(
        daemon.log().contains("plugin in-python 0.1.0: hello") && !daemon.log().contains("denied"),
        "{}",
        daemon.log()
    );
}

#[test]
fn the_c_example_needs_only_the_wit() {
    if !needs::programs(&["/usr/bin/clang", "/usr/bin/wasm-ld"]) {
        return;
    }
    let tree = Tree::v2(&[]);
    for file in ["plugin.c", "plugin.toml"] {
        tree.write(file, fs::read(repository().join("sdk/examples/c").join(file)).unwrap());
    }
    let source = fs::read_to_string(tree.path("plugin.c")).unwrap();
    for line in source.lines().filter_map(|line| line.strip_prefix("//     ")) {
        stdout_of(
            Command::new("sh")
                .args(["-c", &line.replace("gaugelet", BINARY)])
                .current_dir(tree.root()),
        );
    }
    for pid in 1..=3 {
        tree.write(&format!("proc/{pid}/stat"), fs::read("/proc/self/stat").unwrap());
    }
    let plugin = tree.path("process-count.wasm").display().to_string();
    assert_eq!(
        Scrape::parse(&crate::support::binary::once(&["--root", tree.root(), "--plugin", &plugin]))
            .value("process_count_processes"),
        3.0
    );
}

fn check(arguments: &[&str]) -> Ran {
    ran(gaugelet(&["plugin", "check"]).args(arguments))
}

#[test]
fn the_bundle_and_the_examples_pass_their_check_and_the_examples_find_what_the_demo_has() {
    let examples =
        [TEAM_COST.clone(), build("sdk/examples/gpu-idle"), build("sdk/examples/memory-pressure")];
    for plugin in ["containers", "mesos-stats", "gpu", "pai", "crunchstat", "summary"]
        .into_iter()
        .chain(examples.iter().map(String::as_str))
    {
        let report = check(&[plugin]).stdout;
        assert!(
            report.ends_with("\nno problems\n") && !report.contains("reported nothing"),
            "{report}"
        );
        assert!(
            ["series", "time", "memory"]
                .iter()
                .all(|title| report.contains(&format!("\n  {title} "))),
            "{report}"
        );
    }
    let scrape = Scrape::parse(&stdout_of(
        gaugelet(&["once", "--replay", "demo"])
            .args(examples.iter().flat_map(|file| ["--plugin", file])),
    ));
    assert_eq!(
        [r#"gpu_held_wasted{name="tune-bert"}"#, r#"gpu_held_wasted{name="train-resnet"}"#]
            .map(|series| scrape.value(series)),
        [1.0, 0.0]
    );
    assert_eq!(scrape.value(r#"memory_pressure_stall_ratio_count{name="tune-bert"}"#), 12.0);
    // Two cards for six minutes, at 1 an hour.
    crate::support::assert_near(
        scrape.value(r#"team_cost_total{team="ml",resource="gpu"}"#),
        0.2,
        0.01,
    );
}

#[test]
fn check_names_each_mistake() {
    for (settings, said) in [
        (&["rogue.act=bad-series"][..], "`rogue_value`: `no good` is not a valid label name"),
        (&["rogue.act=many-series"], "collection 1 (series): over its limit"),
        (
            &["rogue.act=unknown-keys", "rogue.when=configure"],
            "unknown key `inactive_fil` in `cgroup2:memory.stat`; did you mean `inactive_file`?",
        ),
        (
            &["rogue.act=unknown-keys", "rogue.when=configure"],
            "unknown table `cgroup2:memory.curent`; did you mean `cgroup2:memory.current`?",
        ),
        (
            &["rogue.act=unknown-keys", "rogue.when=configure"],
            "`no good` is not a valid metric name",
        ),
        (&["rogue.act=twice"], "`rogue_value`: duplicate series {}"),
        (&["rogue.family=container_threads"], "belongs to plugin containers"),
        (&["rogue.act=loop", "rogue.when=route"], "route /rogue (time)"),
        (&["rogue.act=reach-out"], "it tried to get a socket"),
    ] {
        let flags: Vec<_> = settings
            .iter()
            .flat_map(|setting| ["--set", setting])
            .chain([ROGUE.as_str()])
            .collect();
        let report = check(&flags).expect(1, "plugin rogue has").stdout;
        assert!(
            report.lines().any(|line| line.starts_with("  PROBLEM") && line.contains(said)),
            "no `{said}` in:\n{report}"
        );
        assert!(
            !report.contains("`anon`")
                && report.contains("a counter's name should end in `_total`"),
            "{report}"
        );
    }
}

#[test]
fn check_finds_a_name_of_another_exporters() {
    let report = check(&["--set", "rogue.family=node_load1", &ROGUE]).expect(1, "1 problem").stdout;
    assert!(report.contains("`node_load1` is reserved"), "{report}");
}

#[test]
fn a_component_that_is_built_again_has_the_manifest_beside_it() {
    let tree = Tree::empty();
    // The first has its manifest inside a module, and the second at its end.
    let mut module = ROGUE.clone();
    for version in ["2.0.0", "3.0.0"] {
        tree.write("plugin.toml", format!("name = 'renamed'\nversion = '{version}'\n"));
        let built =
            stdout_of(&mut gaugelet(&["plugin", "build", tree.root(), "--module", &module]));
        module = built.trim().to_owned();
        let shown = stdout_of(&mut gaugelet(&["plugin", "inspect", &module]));
        assert!(shown.starts_with(&format!("renamed {version} (")), "{shown}");
        assert!(!shown.contains("/rogue"), "{shown}");
    }
    let manifest = fs::read_to_string(repository().join("tests/guests/rogue/plugin.toml")).unwrap();
    tree.write("plugin.toml", manifest.replace("rogue_value", "rebuilt_value"));
    let built = stdout_of(&mut gaugelet(&["plugin", "build", tree.root(), "--module", &module]));
    let scrape =
        crate::support::binary::once(&["--root", &fixture("v2"), "--plugin", built.trim()]);
    assert_eq!(Scrape::parse(&scrape).value("rebuilt_value"), 1.0);
}

#[test]
fn a_panic_shows_its_message_and_the_plugins_name() {
    let flags = ["--set", "probe.readings=bogus cgroup2:cpu.stat x"];
    let said = check(&[&[crate::support::guests::PROBE.as_str()], &flags[..]].concat())
        .expect(1, "ERROR plugin probe ");
    assert!(
        said.stdout.contains("(trap): panicked at tests/guests/probe/src/lib.rs:")
            && said.stdout.contains("no type `bogus`"),
        "{}",
        said.stdout
    );
}

#[test]
fn inspect_runs_nothing_and_keeps_a_plugins_words_on_their_line() {
    let tree = Tree::empty();
    let spinning = tree.write("one.wasm", patched(&ROGUE, "at start: rest", "at start: spin"));
    let forging = tree.write("two.wasm", patched(&spinning, "\"0.0.1\"", "\"\\e\\nx\""));
    let said =
        ran(gaugelet(&["plugin", "inspect", &forging]).env("CACHE_DIRECTORY", tree.path("cache")))
            .expect(0, "");
    assert!(
        said.stdout.starts_with("rogue \\u{1b}\\nx (")
            && said.stdout.contains("  tables   cgroup*\n  secrets  none\n"),
        "{}",
        said.stdout
    );
    assert!(!tree.path("cache").exists());
    assert!(
        stdout_of(&mut gaugelet(&["plugin", "inspect", "pai"]))
            .contains("plugins.pai.grants.logs = true")
    );
}

#[test]
fn new_and_build_refuse_with_the_cause_and_overwrite_nothing() {
    let tree = Tree::empty();
    tree.write("taken/notes", "precious");
    tree.write("bare/plugin.toml", "name = 'bare'\nversion = '1'\n");
    tree.write("slip/plugin.toml", "name = 'slip'\nversion = '1'\ntabels = []\n");
    for (words, cause) in [
        ("new taken", "is not an empty directory"),
        ("new 9lives", "cannot begin a metric's name"),
        ("new a.b", "is not a plugin name"),
        ("new pai", "a bundled plugin's name"),
        ("new node-extras", "`node_*` is reserved"),
        ("build taken", "plugin.toml"),
        ("build slip", "line 3: unknown key `tabels`; did you mean `tables`?"),
        ("build bare", "no Cargo.toml and no plugin.py"),
        ("build bare --module taken/notes", "cannot make a component of taken/notes"),
    ] {
        ran(gaugelet(&["plugin"]).args(words.split(' ')).current_dir(tree.root())).expect(1, cause);
    }
    assert_eq!(fs::read_dir(tree.root()).unwrap().count(), 3);
}

#[test]
fn the_reference_has_every_table_that_is_not_a_cgroup_file() {
    let (page, listed) =
        (include_str!("../../docs/readings.md"), stdout_of(&mut gaugelet(&["plugin", "readings"])));
    let tables: Vec<_> = listed
        .lines()
        .filter_map(|line| line.split(' ').next())
        .filter(|table| !table.starts_with("cgroup"))
        .collect();
    assert!(tables.len() >= 23, "{tables:?}");
    assert_eq!(tables.iter().find(|table| !page.contains(&format!("| `{table}` |"))), None);
}
