//! What a workload brings is bounded and counted, and subtrees share the cap.

use serde_json::{Map, Value, json};

use crate::support::binary::once;
use crate::support::engine_double::EngineDouble;
use crate::support::machine::Machine;
use crate::support::scrape::Scrape;
use crate::support::tree::Tree;

fn add(tree: &Tree, path: &str) {
    tree.cgroup_files(&[(&format!("{path}/pids.current"), "1\n")]);
}

fn count_beneath(scrape: &Scrape, path: &str) -> usize {
    let all = scrape.select("container_threads");
    all.iter().filter(|series| series.labels["id"].starts_with(path)).count()
}

fn scrape_of(tree: &Tree, more: &[&str]) -> Scrape {
    Scrape::parse(&once(&[&["--root", tree.root(), "--plugin", "containers"], more].concat()))
}

/// For a large tree on a loaded machine.
fn patient_scrape_of(tree: &Tree) -> Scrape {
    let config = "request_deadline = '120s'\nplugins.containers.limits.time = '120s'";
    scrape_of(tree, &["--config", &tree.write("config.toml", config)])
}

#[test]
fn long_attributes_are_shortened_apart_and_the_largest_of_too_many_are_dropped() {
    let pod = |ending: &str| json!({"io.kubernetes.pod.name": "é".repeat(5000) + ending});
    let mut many: Map<String, Value> =
        (0..40).map(|number| (format!("junk{number}"), "x".repeat(4000).into())).collect();
    many.insert("team".to_owned(), "ml".into());
    let labels = [pod("a"), pod("b"), many.into(), json!({"team": "y".repeat(4096)})];
    let replies = labels.iter().enumerate().map(
        |(number, labels)| json!({"Name": format!("c{number}"), "Config": {"Labels": labels}}),
    );
    let machine = Machine::with_containers(replies.collect());
    let scrape =
        Scrape::parse(&once(&machine.arguments(&["--set", "containers.labels=team,junk*"])));
    let labels_of = |name: &str| {
        &scrape.select(&format!("container_spec_memory_limit_bytes{{name=\"{name}\"}}"))[0].labels
    };
    let [one, other] = ["c0", "c1"].map(|name| &labels_of(name)["pod"]);
    assert!(one != other && one.starts_with("éé") && (1020..=1024).contains(&one.len()), "{one}");
    assert_eq!(labels_of("c2").keys().filter(|key| key.contains("junk")).count(), 16);
    assert_eq!(labels_of("c2")["container_label_team"], "ml");
    assert_eq!(labels_of("c3")["container_label_team"], "y".repeat(4096));
    assert!(scrape.value(r#"gaugelet_source_cut_total{source="docker"}"#) >= 26.0);
}

#[test]
fn a_processs_environment_and_interfaces_are_bounded() {
    let tree = Tree::v2(&[("job/cgroup.procs", "7\n"), ("job/pids.current", "1\n")]);
    let padding = "z".repeat(600 << 10);
    tree.write("proc/7/environ", format!("LONG={}\0PAD={padding}\0LATE=1\0", "x".repeat(5000)));
    tree.add_namespace(7, 1030, 1);
    let arguments = ["--root", tree.root(), "--plugin", "containers", "--set", "containers.env=*"];
    let scrape = crate::support::eventually("the environment is read in time", || {
        let scrape = Scrape::parse(&once(&arguments));
        scrape.text.contains("container_env_LONG").then_some(scrape)
    });
    let labels = &scrape.select("container_threads")[0].labels;
    assert_eq!(labels.keys().collect::<Vec<_>>(), ["container_env_LONG", "id"]);
    assert_eq!(labels["container_env_LONG"].len(), 4096);
    assert_eq!(scrape.select("container_network_receive_bytes_total").len(), 1024);
    assert_eq!(scrape.value(r#"gaugelet_source_cut_total{source="cgroup"}"#), 2.0);
    assert_eq!(scrape.value(r#"gaugelet_source_cut_total{source="network"}"#), 6.0);
}

#[test]
fn a_path_that_is_too_deep_or_too_long_is_left_out_with_all_beneath() {
    let tree = Tree::v2(&[]);
    (1..=100).for_each(|depth| add(&tree, &"d/".repeat(depth)));
    (1..=8).for_each(|depth| add(&tree, &format!("{}/", "l".repeat(255)).repeat(depth)));
    let scrape = scrape_of(&tree, &[]);
    assert_eq!([count_beneath(&scrape, "/d"), count_beneath(&scrape, "/l")], [32, 4]);
    assert_eq!(scrape.value(r#"gaugelet_workloads_left_out{reason="path"}"#), 2.0);
}

#[test]
fn subtrees_share_the_cap_and_a_described_container_outranks_look_alikes() {
    let tree = Tree::v2(&[]);
    for number in 0..200 {
        add(&tree, &format!("user.slice/user@1.service/{number:064x}"));
        add(&tree, &format!("user.slice/user@2.service/a/{number}/b"));
    }
    (0..10).for_each(|number| add(&tree, &format!("system.slice/{number}.service")));
    let ids: Vec<_> = (1000..1030).map(|number| format!("{number:064x}")).collect();
    ids.iter().for_each(|id| add(&tree, &format!("user.slice/user@1.service/z/{id}")));
    let engine =
        EngineDouble::new(ids.iter().map(|id| json!({"Id": id, "Name": "real"})).collect());
    let scrape = scrape_of(&tree, &["--max-workloads", "100", "--docker", &engine.url]);
    assert_eq!(scrape.value("gaugelet_workloads"), 100.0);
    assert_eq!(scrape.select(r#"container_threads{name="real"}"#).len(), 30);
    assert_eq!(count_beneath(&scrape, "/system.slice/"), 10);
    // The root, both slices, the units and the real ones leave 57 for the two users.
    let all = scrape.select("container_last_seen");
    let second = all.iter().filter(|series| series.labels["id"].contains("user@2")).count();
    assert!((28..=29).contains(&second), "{second}");
}

#[test]
fn a_crowd_of_long_paths_pushes_out_only_its_own() {
    let tree = Tree::v2(&[]);
    let stem = format!("{}/", "n".repeat(240)).repeat(4);
    (0..11_000).for_each(|number| {
        std::fs::create_dir_all(tree.path(&format!("sys/fs/cgroup/a/{stem}{number}"))).unwrap()
    });
    (0..50).for_each(|number| add(&tree, &format!("z/{number}/x/y")));
    let scrape = patient_scrape_of(&tree);
    assert_eq!(count_beneath(&scrape, "/z/"), 50);
    // Each takes 8 of the 12,000 places.
    let shown = scrape.value("gaugelet_workloads");
    assert!((1500.0..1700.0).contains(&shown), "{shown}");
    assert_eq!(shown + scrape.value(r#"gaugelet_workloads_left_out{reason="cap"}"#), 11_157.0);
}

#[test]
fn the_cgroups_inside_one_container_or_unit_get_a_quarter_of_the_room() {
    let tree = Tree::v2(&[]);
    for number in 0..3010 {
        std::fs::create_dir_all(tree.path(&format!("sys/fs/cgroup/a.service/{number}"))).unwrap();
    }
    for pid in 10..17 {
        tree.cgroup_files(&[(&format!("b.service/{pid}/cgroup.procs"), &pid.to_string())]);
        tree.add_namespace(pid, 1000, 1);
    }
    let scrape = patient_scrape_of(&tree);
    assert_eq!(scrape.value(r#"gaugelet_workloads_left_out{reason="cap"}"#), 10.0);
    assert_eq!(scrape.select("container_network_receive_bytes_total").len(), 6000);
}

#[test]
fn too_many_subgroups_cost_only_their_tenants_process_counts() {
    let tree = Tree::v2(&[]);
    let crowds = (0..5).map(|number| (format!("a.service/lxc.payload.{number}"), 1000));
    let others = [("b.service/lxc.payload.small".to_owned(), 1), ("lxc/large".to_owned(), 1024)];
    for (path, subgroups) in crowds.chain(others) {
        tree.cgroup_files(&[(&format!("{path}/cgroup.procs"), "7\n")]);
        for number in 0..subgroups {
            std::fs::create_dir(tree.path(&format!("sys/fs/cgroup/{path}/{number}"))).unwrap();
        }
    }
    let config = "request_deadline = '120s'\nworkloads.include = [{ kind = 'container' }]";
    let scrape = scrape_of(&tree, &["--config", &tree.write("config.toml", config)]);
    let counted = scrape.select("container_processes").into_iter();
    let names: Vec<_> = counted.map(|series| series.labels["name"].as_str()).collect();
    assert_eq!(names, ["0", "1", "2", "3", "small"]);
    assert_eq!(scrape.value("container_scrape_error"), 0.0);
}
