//! A workload's name, network namespace, user and processes follow from evidence, and not from names or order.

use std::fs;

use serde_json::{Value, json};

use crate::support::binary::{Daemon, once};
use crate::support::engine_double::EngineDouble;
use crate::support::scrape::Scrape;
use crate::support::tree::Tree;

const POD: &str = "kubepods/podb3922967-14e1-4867-9388-461bac94b37e";
const RECEIVED: &str = "container_network_receive_bytes_total";

fn id(digit: char) -> String {
    digit.to_string().repeat(64)
}

fn running(id: &str, name: &str, pid: u32) -> Value {
    json!({"Id": id, "Name": name, "State": {"Status": "running", "Pid": pid}})
}

/// A cgroup that uses these bytes of memory and holds these processes, listed in this order.
fn add(tree: &Tree, path: &str, memory: u64, pids: &[u32]) {
    let members: String = pids.iter().map(|pid| format!("{pid}\n")).collect();
    for pid in pids {
        tree.write(&format!("proc/{pid}/cgroup"), format!("0::/{path}\n"));
    }
    tree.add_cgroup(path, &[("cgroup.procs", &members), ("memory.current", &memory.to_string())]);
}

fn set_start(tree: &Tree, pid: u32, ticks: u64) {
    let stat = format!("{pid} (p{pid}) D {}{ticks} {}\n", "0 ".repeat(18), "0 ".repeat(30));
    tree.write(&format!("proc/{pid}/stat"), stat);
}

fn scrape_with(tree: &Tree, containers: Vec<Value>) -> Scrape {
    let engine = EngineDouble::new(containers);
    Scrape::parse(&once(&[
        "--root",
        tree.root(),
        "--docker",
        &engine.url,
        "--plugin",
        "containers",
    ]))
}

fn memory_of(scrape: &Scrape, name: &str) -> Option<f64> {
    scrape.get(&format!("container_memory_usage_bytes{{name=\"{name}\"}}"))
}

#[test]
fn the_runtimes_pid_picks_among_cgroups_with_one_id() {
    let tree = Tree::v2(&[]);
    let [boxed, deep] = ['a', 'b'].map(id);
    add(&tree, &format!("kata_overhead/{boxed}"), 1, &[10]);
    add(&tree, &format!("{POD}/cri-containerd-{boxed}.scope"), 2, &[11]);
    add(&tree, &deep, 3, &[20]);
    let rootless = format!("user.slice/user@1000.service/libpod-{deep}.scope");
    add(&tree, &rootless, 4, &[]);
    add(&tree, &format!("{rootless}/{deep}"), 5, &[21]);
    let scrape = scrape_with(&tree, vec![running(&boxed, "boxed", 11), running(&deep, "deep", 21)]);
    assert_eq!([memory_of(&scrape, "boxed"), memory_of(&scrape, "deep")], [Some(2.0), Some(4.0)]);
}

#[test]
fn with_no_pid_to_see_a_tenants_cgroup_takes_no_name() {
    let tree = Tree::v2(&[]);
    let [victim, tenant, stopped] = ['a', 'b', 'c'].map(id);
    add(&tree, &format!("a/b/c/d/{victim}"), 1, &[]);
    add(&tree, &tenant, 2, &[]);
    add(&tree, &format!("{tenant}/{victim}"), 3, &[]);
    add(&tree, &format!("{tenant}/lxc.payload.victim"), 4, &[]);
    add(&tree, &format!("{tenant}/{stopped}"), 5, &[]);
    let exited = json!({"Id": stopped, "Name": "stopped", "State": {"Status": "exited"}});
    let engine = EngineDouble::new(vec![running(&victim, "victim", 9), exited]);
    let daemon = Daemon::start(&["--root", tree.root(), "--docker", &engine.url]);
    let scrape = daemon.scrape_until("it is named", |scrape| memory_of(scrape, "victim").is_some());
    assert_eq!([memory_of(&scrape, "victim"), memory_of(&scrape, "stopped")], [Some(1.0), None]);

    add(&tree, &format!("0/{victim}"), 6, &[]);
    let scrape = daemon.scrape_until("the copy is seen", |scrape| {
        scrape.get(&format!("container_memory_usage_bytes{{id=\"/0/{victim}\"}}")).is_some()
    });
    assert_eq!(memory_of(&scrape, "victim"), Some(1.0));
}

#[test]
fn a_listed_id_is_found_under_any_prefix_and_under_quadlet() {
    let tree = Tree::v2(&[]);
    let [quadlet, prefixed, suffixed, monitored, unlisted] = ['a', 'b', 'c', 'd', 'e'].map(id);
    add(&tree, &format!("system.slice/web.service/libpod-payload-{quadlet}"), 1, &[]);
    add(&tree, &format!("machine.slice/balena-{prefixed}.scope"), 2, &[]);
    add(&tree, &format!("jobs/x{suffixed}.task"), 3, &[30]);
    add(&tree, &format!("machine.slice/libpod-conmon-{monitored}.scope"), 4, &[]);
    add(&tree, &format!("system.slice/var-lib-{monitored}-shm.mount"), 5, &[]);
    add(&tree, &format!("machine.slice/balena-{unlisted}.scope"), 6, &[]);
    let names = [
        (&quadlet, "quadlet"),
        (&prefixed, "prefixed"),
        (&suffixed, "suffixed"),
        (&monitored, "monitored"),
    ];
    let scrape = scrape_with(&tree, names.iter().map(|(id, name)| running(id, name, 30)).collect());
    assert_eq!(
        names.map(|(_, name)| memory_of(&scrape, name)),
        [Some(1.0), Some(2.0), Some(3.0), None]
    );
    // cAdvisor leaves out mount units too.
    assert!(!scrape.text.contains("shm.mount") && scrape.text.contains("libpod-conmon"));
}

#[test]
fn a_containers_processes_include_its_subgroups_even_if_a_filter_hides_those() {
    let tree = Tree::v2(&[]);
    let scope = format!("machine.slice/libpod-{}.scope", id('a'));
    add(&tree, &scope, 1, &[]);
    add(&tree, &format!("{scope}/container"), 1, &[10, 11, 12]);
    tree.cgroup_files(&[(&format!("{scope}/memory.stat"), "pgfault 7\n")]);
    add(&tree, "lxc/guest", 1, &[]);
    add(&tree, "lxc/guest/init.scope", 1, &[20]);
    add(&tree, "lxc/guest/system.slice/cron.service", 1, &[21]);
    add(&tree, &format!("lxc/guest/docker/{}", id('b')), 1, &[22, 23, 24, 25]);
    for filter in ["", "workloads.include = [{ kind = 'container' }]"] {
        let config = tree.write("config.toml", filter);
        let scrape = Scrape::parse(&once(&["--root", tree.root(), "--config", &config]));
        assert_eq!(scrape.value(&format!("container_processes{{id=\"/{scope}\"}}")), 3.0);
        assert_eq!(scrape.value(r#"container_processes{name="guest"}"#), 2.0);
        assert_eq!(scrape.value(r#"container_memory_failures_total{scope="container"}"#), 7.0);
    }
}

#[test]
fn a_namespace_is_that_of_the_oldest_process_whatever_the_order() {
    for (init, other) in [(10, 20), (20, 10)] {
        let tree = Tree::v2(&[]);
        add(&tree, "lxc/guest", 1, &[]);
        add(&tree, &format!("lxc/guest/a/{}", id('a')), 1, &[5]);
        add(&tree, "lxc/guest/b.service", 1, &[other]);
        add(&tree, "lxc/guest/z", 1, &[init]);
        add(&tree, "runner.service", 1, &[other + 1, init + 1]);
        add(&tree, "session.scope", 1, &[other + 2, init + 2]);
        for (pid, start) in
            [(5, 1), (init, 2), (other, 3), (init + 1, 2), (other + 1, 3), (other + 2, 1)]
        {
            set_start(&tree, pid, start);
            tree.add_namespace(pid, 1, pid.into());
        }
        tree.add_namespace(1, 1, 1);
        tree.link(&format!("proc/{}/net/dev", init + 2), &tree.path("proc/1/net/dev"));
        let scrape = scrape_with(&tree, vec![]);
        scrape.expect(r#"name="guest""#, &[(RECEIVED, Some(init.into()))]);
        scrape.expect(r#"id="/runner.service""#, &[(RECEIVED, Some((init + 1).into()))]);
        scrape.expect(r#"id="/session.scope""#, &[(RECEIVED, None)]);
    }
}

#[test]
fn a_counter_never_moves_to_another_namespace() {
    let tree = Tree::v2(&[]);
    add(&tree, "runner.service", 1, &[10, 20]);
    tree.add_namespace(10, 1, 1000);
    tree.add_namespace(20, 1, 5_000_000_000);
    let daemon = Daemon::start(&["--root", tree.root(), "--plugin", "containers"]);
    assert_eq!(
        daemon.scrape_until("it is read", |scrape| scrape.get(RECEIVED).is_some()).value(RECEIVED),
        1000.0
    );
    fs::rename(tree.path("proc/10"), tree.path("aside")).unwrap();
    tree.cgroup_files(&[("runner.service/cgroup.procs", "20\n")]);
    daemon.scrape_until("the series goes", |scrape| scrape.get(RECEIVED) != Some(1000.0));
    for _ in 0..2 {
        assert_eq!(daemon.fresh_scrape().get(RECEIVED), None);
    }
    fs::rename(tree.path("aside"), tree.path("proc/30")).unwrap();
    tree.cgroup_files(&[("runner.service/cgroup.procs", "20\n30\n")]);
    daemon.scrape_until("it is back", |scrape| scrape.get(RECEIVED) == Some(1000.0));
}

#[test]
fn a_pods_traffic_is_its_sandboxs_or_else_its_own() {
    let [app, sandbox] = ['a', 'b'].map(id);
    let pod_labels = |kind: &str| json!({"io.kubernetes.pod.uid": POD.strip_prefix("kubepods/pod"), "io.kubernetes.pod.name": "web-0", "io.kubernetes.docker.type": kind});
    let sandbox_path = format!("{POD}/{sandbox}");
    for (sandbox_pids, owner) in
        [(Some(&[20][..]), &*sandbox_path), (Some(&[]), &sandbox_path), (None, POD)]
    {
        let tree = Tree::v2(&[]);
        add(&tree, &format!("{POD}/{app}"), 1, &[10]);
        tree.add_namespace(10, 1, 7000);
        tree.link("proc/20/net/dev", &tree.path("proc/10/net/dev"));
        sandbox_pids.into_iter().for_each(|pids| add(&tree, &sandbox_path, 1, pids));
        let mut containers = vec![running(&app, "app", 10), running(&sandbox, "pause", 20)];
        containers[0]["Config"]["Labels"] = pod_labels("container");
        containers[0]["HostConfig"]["NetworkMode"] = format!("container:{sandbox}").into();
        containers[1]["Config"]["Labels"] = pod_labels("podsandbox");
        let scrape = scrape_with(&tree, containers);
        assert_eq!(scrape.value(RECEIVED), 7000.0);
        scrape.expect(&format!("id=\"/{owner}\",pod=\"web-0\""), &[(RECEIVED, Some(7000.0))]);
    }
}

#[test]
fn labels_that_claim_to_be_a_pods_sandbox_do_not_rename_it() {
    let tree = Tree::v2(&[]);
    let [real, impostor] = ['a', 'b'].map(id);
    add(&tree, POD, 1, &[]);
    add(&tree, &format!("{POD}/{real}"), 2, &[10]);
    add(&tree, &format!("docker/{impostor}"), 3, &[20]);
    let sandbox = |id: &str, name: &str, pid: u32, year: u32| {
        let mut container = running(id, name, pid);
        container["Created"] = format!("{year}-01-01T00:00:00Z").into();
        container["Config"]["Labels"] = json!({
            "io.kubernetes.pod.uid": POD.strip_prefix("kubepods/pod"),
            "io.kubernetes.pod.name": name,
            "io.kubernetes.docker.type": "podsandbox",
        });
        container
    };
    let containers = vec![sandbox(&real, "web-0", 10, 2025), sandbox(&impostor, "other", 20, 2026)];
    let usage = format!("container_memory_usage_bytes{{id=\"/{POD}\",pod=\"web-0\"}}");
    assert_eq!(scrape_with(&tree, containers).value(&usage), 1.0);
}

#[test]
fn a_jobs_user_is_not_that_of_whichever_process_comes_first() {
    let tree = Tree::v2(&[]);
    tree.write("etc/passwd", "ada:x:1500:1500::/:\n");
    let jobs = [
        ("job_1/step_extern/user/task_special", &[(10, 0, 1), (11, 0, 2), (12, 1500, 3)][..]),
        ("job_2/step_0/user/task_0", &[(20, 100_000, 9), (21, 1500, 8)]),
        ("job_3/step_extern/user/task_special", &[(30, 74, 1)]),
        ("job_3/step_zero/user/task_0", &[(31, 1500, 2)]),
    ];
    for (path, processes) in jobs {
        let pids: Vec<u32> = processes.iter().map(|(pid, ..)| *pid).collect();
        add(&tree, &format!("system.slice/slurmstepd.scope/{path}"), 1, &pids);
        for (pid, uid, start) in processes {
            set_start(&tree, *pid, *start);
            tree.write(&format!("proc/{pid}/status"), format!("Name:\tx\nUid:\t{uid}\t{uid}\n"));
        }
    }
    add(&tree, "system.slice/slurmstepd.scope/job_4/step_extern/user/task_special", 1, &[40]);
    tree.write("proc/40/status", "Name:\tsshd\nUid:\t74\t74\n");
    let scrape = scrape_with(&tree, vec![]);
    assert!(scrape.select(r#"{hpc_user="74"}"#).is_empty());
    assert_eq!(scrape.select(r#"container_memory_usage_bytes{hpc_user="ada"}"#).len(), jobs.len());
}

/// `pai` names every process in uninterruptible sleep, those of the machine included.
#[test]
fn a_hidden_workload_takes_its_processes_with_it() {
    let tree = Tree::v2(&[]);
    let [shown, hidden] = ['a', 'b'].map(|digit| format!("docker/{}", id(digit)));
    add(&tree, &shown, 1, &[10]);
    add(&tree, &hidden, 1, &[20]);
    add(&tree, &format!("{hidden}/{}", id('a')), 1, &[21]);
    add(&tree, &format!("{hidden}/child"), 1, &[22]);
    tree.write("proc/23/cgroup", "0::/docker/too-new\n");
    [10, 20, 21, 22, 23].into_iter().for_each(|pid| set_start(&tree, pid, 1));
    let mut job = running(&id('a'), "job", 10);
    job["Config"]["Labels"]["PAI_JOB_NAME"] = "job".into();
    let engine = EngineDouble::new(vec![job]);
    let filter = format!("workloads.exclude = [{{ path = '/{hidden}' }}]");
    for (config, expected) in [("", 5), (filter.as_str(), 1), ("max_workloads = 2", 1)] {
        let config =
            format!("{config}\ninterval = '100ms'\nplugins.pai.settings.dialect = 'current'");
        let config = tree.write("config.toml", config);
        let daemon =
            Daemon::start(&["--root", tree.root(), "--docker", &engine.url, "--config", &config]);
        let scrape = daemon.scrape_until("the processes are read", |scrape| {
            scrape.get(r#"zombie_process_count{command="[p10]"}"#).is_some()
        });
        assert_eq!(scrape.select("zombie_process_count").len(), expected);
    }
}
