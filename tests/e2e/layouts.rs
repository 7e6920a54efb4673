//! Each runtime's cgroups are recognised with no configuration, filtered, and kept under a cap.

use serde_json::json;

use crate::support::assert_has_lines;
use crate::support::binary::{Daemon, let_collection_age, once};
use crate::support::engine_double::EngineDouble;
use crate::support::guests::probe;
use crate::support::machine::Machine;
use crate::support::scrape::Scrape;
use crate::support::tree::Tree;

const UID: &str = "b3922967-14e1-4867-9388-461bac94b37e";

fn tree_of<P: AsRef<str>>(paths: impl IntoIterator<Item = P>) -> Tree {
    let tree = Tree::v2(&[]);
    paths.into_iter().for_each(|path| tree.add_cgroup(path.as_ref(), &[("pids.current", "1\n")]));
    tree
}

fn labelled(scrape: &Scrape, labels: &[&str]) -> Vec<String> {
    let each = scrape.select("container_threads").into_iter().map(|series| {
        labels
            .iter()
            .map(|label| series.labels.get(*label).map_or("-", String::as_str))
            .collect::<Vec<_>>()
            .join(" ")
    });
    let mut all: Vec<_> = each.collect();
    all.sort();
    all
}

#[test]
fn a_pods_container_is_found_under_systemd_cgroupfs_and_a_mix_of_both() {
    let (ids, slice) = (
        ["a", "b", "c"].map(|digit| digit.repeat(64)),
        format!("kubepods-burstable-pod{}.slice", UID.replace('-', "_")),
    );
    let tree = tree_of([
        format!("system.slice/containerd.service/{slice}:cri-containerd:{}", ids[0]),
        format!("kubepods/burstable/pod{UID}/{}", ids[1]),
        format!("kubepods.slice/kubepods-burstable.slice/{slice}/cri-containerd-{}.scope", ids[2]),
    ]);
    let told = probe(&tree, &[]);
    for id in ids {
        let path = told
            .lines()
            .find_map(|line| line.strip_suffix(&format!(" container.id={id}")))
            .unwrap();
        assert_has_lines(
            &told,
            &[&format!("{path} kind=container"), &format!("{path} pod.uid={UID}")],
        );
    }
}

#[test]
fn a_rootless_container_is_named_once_and_has_only_its_controllers_series() {
    let (id, user) = ("d".repeat(64), "user.slice/user-1000.slice/user@1000.service/user.slice");
    let tree = tree_of([
        format!("{user}/libpod-conmon-{id}.scope"),
        format!("system.slice/var-lib-docker-containers-{id}-shm.mount"),
    ]);
    tree.add_cgroup(
        &format!("{user}/libpod-{id}.scope"),
        &[("pids.current", "2\n"), ("memory.current", "4096\n")],
    );
    let (system, own) =
        (EngineDouble::new(vec![]), EngineDouble::new(vec![json!({"Id": id, "Name": "mine"})]));
    let scrape = Scrape::parse(&once(&[
        "--root",
        tree.root(),
        "--docker",
        &system.url,
        "--docker",
        &own.url,
    ]));
    scrape.expect(
        r#"name="mine""#,
        &[
            ("container_threads", Some(2.0)),
            ("container_memory_usage_bytes", Some(4096.0)),
            ("container_spec_cpu_period", None),
            ("container_fs_reads_total", None),
        ],
    );
}

#[test]
fn a_slurm_job_has_its_id_and_its_user() {
    let v2 = "system.slice/node7_slurmstepd.scope";
    let tree = tree_of([
        "slurm_node7/uid_1001/job_2".to_owned(),
        "slurm_node7/uid_1001/job_2/step_0".to_owned(),
        "slurm_node7/uid_4242/job_3".to_owned(),
        format!("{v2}/system"),
        format!("{v2}/job_4"),
        "system.slice/slurmstepd.scope/s8FXKTA79XAR00/step_batch".to_owned(),
    ]);
    tree.write("etc/passwd", "root:x:0:0::/:\nada:x:1001:1001::/:\nlin:x:1002:1002::/:\n");
    for (cgroup, pid, uid) in
        [("step_extern/user/task_0", 7, 0), ("step_0/slurm", 8, 0), ("step_0/user/task_0", 9, 1002)]
    {
        tree.cgroup_files(&[(&format!("{v2}/job_4/{cgroup}/cgroup.procs"), &format!("{pid}\n"))]);
        tree.write(
            &format!("proc/{pid}/status"),
            format!("Name:\tsleep\nUid:\t{uid}\t{uid}\t{uid}\t{uid}\n"),
        );
    }
    assert_eq!(
        labelled(&Scrape::parse(&once(&["--root", tree.root()])), &["hpc_job", "hpc_user"]),
        ["- -", "2 ada", "2 ada", "3 4242", "4 lin", "s8FXKTA79XAR00 -"]
    );
}

#[test]
fn under_the_cap_containers_and_jobs_come_before_lxcs_inner_units() {
    let units = (0..20).map(|number| format!("lxc.payload/web/system.slice/unit-{number}.service"));
    let tree = tree_of(
        ["lxc.payload/web", "lxc.monitor/web", "lxc.pivot"]
            .map(String::from)
            .into_iter()
            .chain(units),
    );
    let daemon = Daemon::start(&["--root", tree.root(), "--max-workloads", "4"]);
    tree.add_cgroup("lxc.payload.db", &[("pids.current", "1\n")]);
    tree.add_cgroup("slurm/uid_1/job_2", &[("pids.current", "1\n")]);
    let scrape = daemon.fresh_scrape();
    assert_eq!(
        labelled(&scrape, &["id", "name"]),
        ["/lxc.payload.db db", "/lxc.payload/web web", "/slurm/uid_1/job_2 -"]
    );
    // 31 cgroups, with the root and each parent.
    assert_eq!(scrape.value(r#"gaugelet_workloads_left_out{reason="cap"}"#), 27.0);
    assert_eq!(daemon.log().matches("over max_workloads (4)").count(), 1);
}

#[test]
fn one_that_the_cap_pushes_out_is_not_taken_for_dead_and_comes_back_whole() {
    let tree = tree_of(["a.service", "b.service"]);
    tree.cgroup_files(&[("b.service/memory.events", "oom_kill 1\n")]);
    let daemon = Daemon::start(&[
        "--root",
        tree.root(),
        "--max-workloads",
        "4",
        "--plugin",
        "containers",
        "--plugin",
        "gpu",
    ]);
    ["lxc.payload.stays", "lxc.payload.brief"]
        .iter()
        .for_each(|name| tree.add_cgroup(name, &[("pids.current", "1\n")]));
    // `containers` has no part in this collection, so it hears of the end and the return together.
    let_collection_age();
    daemon.get("/metrics/gpu");
    tree.remove_cgroup("lxc.payload.brief");
    let scrape = daemon.fresh_scrape();
    assert_eq!(labelled(&scrape, &["id"]), ["/a.service", "/b.service", "/lxc.payload.stays"]);
    assert_eq!(scrape.value(r#"container_oom_events_total{id="/b.service"}"#), 1.0);

    tree.add_cgroup("lxc.payload.last", &[("pids.current", "1\n")]);
    assert!(
        daemon
            .fresh_scrape()
            .select(r#"{id="/b.service"}"#)
            .iter()
            .all(|series| series.name != "container_last_seen")
    );
}

#[test]
fn the_hosts_filter_goes_by_path_kind_name_and_label() {
    let container =
        |name: &str, team: &str| json!({"Name": name, "Config": {"Labels": {"team": team}}});
    let machine = Machine::with_containers(vec![
        container("web", "shop"),
        container("db", "shop"),
        container("train", "ml"),
    ]);
    machine.tree.add_cgroup("system.slice/cron.service", &[("memory.max", "1000\n")]);
    for (filter, expected, left_out) in [
        ("include = [{ kind = 'unit' }]", "/system.slice/cron.service", 6.0),
        ("include = [{ path = '/docker/*' }]\nexclude = [{ name = 'd*' }]", "web train", 5.0),
        ("exclude = [{ label.team = 'shop' }, { path = '/system.slice*' }]", "train", 4.0),
    ] {
        let config = machine.tree.write("config.toml", format!("[workloads]\n{filter}"));
        let scrape = Scrape::parse(&once(&machine.arguments(&["--config", &config])));
        let limited = scrape
            .select("container_spec_memory_limit_bytes")
            .into_iter()
            .filter(|series| series.value == 1000.0);
        let names: Vec<_> = limited
            .map(|series| series.labels.get("name").unwrap_or(&series.labels["id"]).clone())
            .collect();
        assert_eq!(names.join(" "), expected);
        assert_eq!(
            scrape.value(r#"gaugelet_workloads_left_out{reason="filter"}"#),
            left_out,
            "{filter}"
        );
    }
}

#[test]
fn no_seeded_mix_of_look_alike_cgroups_gives_a_series_twice() {
    let ids = ["a", "b", "c"].map(|digit| digit.repeat(64));
    let forms = [
        "ID",
        "docker-ID.scope",
        "libpod-ID",
        "kubepods",
        "podUID",
        "slurm",
        "job_1",
        "step_0",
        "lxc.payload.x",
        "x\"\\\n",
        "mesos",
        "UID",
    ];
    let replies = ids.iter().map(
        |id| json!({"Id": id, "Name": "same", "Config": {"Labels": {"a.b": "1", "a-b": "2"}}}),
    );
    let engine = EngineDouble::new(replies.collect());
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..8 {
        let tree = Tree::v2(&[]);
        for _ in 0..40 {
            let names: Vec<_> = (0..random.usize(1..4))
                .map(|_| {
                    random
                        .choice(forms)
                        .unwrap()
                        .replace("UID", UID)
                        .replace("ID", random.choice(&ids).unwrap())
                })
                .collect();
            for (file, text) in [
                ("cpu.stat", "usage_usec 1\nuser_usec 1\n"),
                ("io.stat", "8:0 rbytes=1\n8:0 8:0 rbytes=2\n"),
                ("memory.current", "1\n"),
            ] {
                tree.cgroup_files(&[(&format!("{}/{file}", names.join("/")), text)]);
            }
        }
        // Parsing fails on a repeat, and the host counts those that it dropped.
        let scrape = Scrape::parse(&once(&[
            "--root",
            tree.root(),
            "--docker",
            &engine.url,
            "--set",
            "containers.labels=*",
        ]));
        let dropped = scrape.select("gaugelet_plugin_dropped_series_total");
        assert!(
            !dropped.is_empty() && dropped.iter().all(|series| series.value == 0.0),
            "{dropped:?}"
        );
        assert!(scrape.select("container_memory_usage_bytes").len() > 20);
    }
}

#[test]
fn no_seeded_text_in_a_containers_labels_environment_or_mounts_stops_a_bundled_plugin() {
    let pieces = [
        "/",
        "_",
        "-",
        ".",
        ",",
        ":",
        "=",
        " ",
        "é",
        "0",
        "-1",
        "1e999",
        "k8s_",
        "frameworks/",
        "executors/",
        "runs/",
        "GPU-",
        "mesos-",
        "\n",
    ];
    let keys = [
        "PAI_USER_NAME",
        "PAI_JOB_NAME",
        "PAI_CURRENT_TASK_ROLE_NAME",
        "PAI_TASK_INDEX",
        "PAI_HOSTNAME",
        "GPU_ID",
        "NVIDIA_VISIBLE_DEVICES",
        "DLWS_JOB_ID",
        "MESOS_FRAMEWORK_ID",
        "MESOS_EXECUTOR_ID",
        "MESOS_DIRECTORY",
        "MESOS_TASK_ID",
    ];
    let mut random = fastrand::Rng::with_seed(6);
    let mut text =
        || (0..random.usize(..6)).map(|_| random.choice(pieces).unwrap()).collect::<String>();
    let replies = (0..200).map(|number| {
        let chosen = keys.iter().skip(number % keys.len());
        let labels: serde_json::Map<_, _> = chosen.clone().map(|key| (key.to_string(), text().into())).collect();
        let environment: Vec<_> = chosen.map(|key| format!("{key}={}", text())).collect();
        let mounts = json!([{"Destination": "/mnt/mesos/sandbox", "Source": text()}]);
        json!({"Id": format!("{number:064x}"), "Name": text(), "State": {"Status": "running"}, "Mounts": mounts, "Config": {"Labels": labels, "Env": environment}})
    });
    let machine = Machine::with_containers(replies.collect());
    (0..200).for_each(|number| {
        machine.tree.cgroup_files(&[
            (&format!("docker/{number:064x}/memory.current"), "1\n"),
            (&format!("docker/{number:064x}/memory.stat"), "file 0\ninactive_file 0\n"),
        ])
    });
    for dialect in ["classic", "current", "dlts"] {
        let scrape = Scrape::parse(&once(&machine.arguments(&[
            "--set",
            &format!("pai.dialect={dialect}"),
            "--set",
            "containers.labels=*",
        ])));
        let states: Vec<_> =
            scrape.select("gaugelet_plugin_up").iter().map(|series| series.value).collect();
        assert_eq!(states, [1.0; 5], "{dialect}");
        assert!(scrape.value(r#"gaugelet_plugin_series{plugin="pai"}"#) > 30.0, "{dialect}");
    }
}
