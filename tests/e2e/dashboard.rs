//! The dashboard, the alert rules and the scrape configs in `docs/deploy`, against a real Prometheus.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::binary::Daemon;
use crate::support::docker::{Image, engine_url};
use crate::support::jobs::{BURN, ran};
use crate::support::machine::Machine;
use crate::support::nvml::{Driver, MIB, card};
use crate::support::prometheus::Prometheus;
use crate::support::tree::Tree;
use crate::support::{deployed, eventually, needs, repository, stdout_of};

fn pod() -> Machine {
    let labels = json!({"io.kubernetes.pod.namespace": "shop", "io.kubernetes.pod.name": "web-0", "io.kubernetes.container.name": "server"});
    let gpus = json!([{"Driver": "nvidia", "Count": 1, "Capabilities": [["gpu"]]}]);
    let machine = Machine::with_containers(vec![json!({
        "Name": "/k8s_server",
        "Config": {"Image": "web", "Labels": labels},
        "HostConfig": {"DeviceRequests": gpus},
    })]);
    machine.tree.write(
        &format!("sys/fs/cgroup/docker/{}/io.stat", "0".repeat(64)),
        "8:0 rbytes=1 wbytes=2 rios=1 wios=1\n",
    );
    machine.tree.write("sys/fs/cgroup/session/memory.max", "5000\n");
    machine.tree.write("sys/fs/cgroup/session/memory.current", "50\n");
    machine
}

/// Its step has the same figures as the job, so a sum over both would be twice too large.
fn add_slurm_job(tree: &Tree) {
    for cgroup in ["slurm/uid_0/job_7", "slurm/uid_0/job_7/step_0"] {
        let files = [
            ("cpu.stat", "usage_usec 1\nuser_usec 1\nsystem_usec 0\n"),
            ("memory.current", "4096\n"),
            ("memory.max", "8192\n"),
            ("memory.stat", "inactive_file 0\n"),
            ("io.stat", "8:0 rbytes=1 wbytes=2 rios=1 wios=1\n"),
        ];
        tree.add_cgroup(cgroup, &files);
    }
}

fn query_of(target: &Value) -> String {
    let query = target["expr"].as_str().unwrap();
    query.replace("$instance", ".*").replace("$__rate_interval", "1m").replace("$__range", "1h")
}

#[test]
fn every_query_has_data_and_every_rule_reads_real_series() {
    if !needs::docker() {
        return;
    }
    let (image, files) = (Image::new(), Tree::empty());
    let burner = image.run(&["--cpus", "0.05", "--memory", "32m"], BURN);
    let pid: u32 = burner.inspect("{{.State.Pid}}").parse().unwrap();
    let with_xids = |xids: &[u64]| {
        let figures = json!({
            "processes": [{"pid": pid, "memory": MIB, "percent": 40}],
            "xids": xids, "encoder": 0, "decoder": 0, "ecc": [[0, 0], [0, 0]],
            // NVML's fields for uncorrectable remapped rows, and for a failure to remap.
            "fields": {"143": 0, "145": 0},
        });
        [card("GPU-a", 0, figures)]
    };
    let driver = Driver::with_cards(&with_xids(&[]));
    let textfile = format!("{}/a.prom", files.root());
    let lines = "push.to.lines = { file = 'lines', plugins = ['containers'] }";
    let live = driver.serve(&[
        "--config",
        &files.write("config.toml", lines),
        "--docker",
        &engine_url(),
        "--plugin",
        "containers",
        "--plugin",
        "gpu",
        "--set",
        "gpu.fields=ecc",
        "--textfile",
        &textfile,
    ]);
    live.scrape_until("the card is read", |scrape| !scrape.select("gpu_up").is_empty());
    driver.set_cards(&with_xids(&[79]));
    // Some kernels count no block I/O for a real container.
    let machine = pod();
    add_slurm_job(&machine.tree);
    let made_up = Daemon::spawn(driver.command(
        &["serve", "--listen", "127.0.0.1:0"],
        "1s",
        &machine.arguments(&[]),
    ));
    let targets = json!([{"job_name": "any", "static_configs": [{"targets": [live.address, made_up.address]}]}]);
    let Some(prometheus) = Prometheus::with_config(&format!("scrape_configs: {targets}")) else {
        return;
    };

    let dashboard = &deployed("dashboard.json")[0];
    let panels =
        dashboard["panels"].as_array().unwrap().iter().filter(|panel| panel["type"] != "row");
    for target in panels.flat_map(|panel| panel["targets"].as_array().unwrap()) {
        let query = query_of(target);
        let results = prometheus.query(&query);
        let legend = target["legendFormat"].as_str().unwrap_or_default();
        for label in legend.split("{{").filter_map(|rest| Some(rest.split_once("}}")?.0)) {
            assert!(
                results.iter().all(|(labels, _)| labels[label].is_string()),
                "no {label} in {query}"
            );
        }
    }
    for (title, expected) in [
        ("CPUs in use", 0.0),
        ("Working set", 4096.0),
        ("Working set, of the limit", 0.5),
        ("Written to disk", 0.0),
    ] {
        let panel =
            dashboard["panels"].as_array().unwrap().iter().find(|one| one["title"] == title);
        // Only that machine, so that other tests' containers cannot fill the top 20.
        let query = query_of(&panel.unwrap()["targets"][0])
            .replace("instance=~\".*\"", &format!("instance=\"{}\"", made_up.address));
        let job = eventually(title, || {
            prometheus.query(&query).into_iter().find(|(labels, _)| labels["workload"] == "job 7")
        });
        assert_eq!(job.1, expected, "{title}");
    }
    let machines = dashboard["templating"]["list"][1]["query"].as_str().unwrap();
    let (family, label) = machines.trim_start_matches("label_values(").split_once(", ").unwrap();
    prometheus.query(&format!("count(count by ({label} ({family})) == 2"));

    // promtool's test makes up its own series, so it would pass with a misspelt name.
    for rule in deployed("alerts.yml")[0]["groups"][0]["rules"].as_array().unwrap() {
        let outside_selectors = rule["expr"].as_str().unwrap().split(['{', '}']).step_by(2);
        outside_selectors
            .flat_map(|text| text.split(|one: char| !one.is_alphanumeric() && one != '_'))
            .filter(|word| word.contains('_') && !word.ends_with("_over_time"))
            .for_each(|family| drop(prometheus.query(family)));
    }
}

#[test]
fn the_rules_pass_promtool() {
    let Some(promtool) = needs::client("prometheus/usr/bin/promtool") else { return };
    let rules = repository().join("tests/fixtures/alerts-test.yml");
    assert!(
        stdout_of(Command::new(promtool).args(["test", "rules"]).arg(rules)).contains("SUCCESS")
    );
}

/// Debian builds Prometheus without Kubernetes discovery.
#[test]
fn the_scrape_configs_discovery_parses() {
    let Some(program) = needs::client("victoria-metrics/usr/bin/victoria-metrics") else { return };
    let file = repository().join("docs/deploy/scrape-config.yml");
    ran(Command::new(program).args(["-dryRun", "-promscrape.config"]).arg(file)).expect(0, "is ok");
}

/// A static target stands in for discovery, with the labels that it and the Operator give.
#[test]
fn the_scrape_configs_keep_the_pods_own_labels_and_give_those_that_dashboards_select() {
    let machine = pod();
    let daemon = Daemon::start(&machine.arguments(&[]));
    let template = &deployed("daemonset.yaml")[1]["spec"]["template"];
    let (pod_labels, port) =
        (&template["metadata"]["labels"], &template["spec"]["containers"][0]["ports"][0]["name"]);
    let mut discovered = json!({
        "__meta_kubernetes_pod_label_app_kubernetes_io_part_of": pod_labels["app.kubernetes.io/part-of"],
        "__meta_kubernetes_pod_container_port_name": port,
        "__meta_kubernetes_pod_node_name": "node7",
    });
    let mut plain = deployed("scrape-config.yml")[0]["scrape_configs"][0].clone();
    plain.as_object_mut().unwrap().remove("kubernetes_sd_configs");
    plain["static_configs"] = json!([{"targets": [daemon.address], "labels": discovered}]);

    let [service, monitor] = &deployed("service-monitor.yaml")[..] else { panic!() };
    let endpoint = &monitor["spec"]["endpoints"][0];
    assert_eq!(&service["spec"]["ports"][0]["targetPort"], port);
    assert_eq!(
        [&monitor["spec"]["selector"]["matchLabels"], &endpoint["port"]],
        [&service["metadata"]["labels"], &service["spec"]["ports"][0]["name"]]
    );
    for label in ["namespace", "pod", "container"] {
        discovered[label] = json!("gaugelet");
    }
    let rules = |key: &str| {
        let text = endpoint[key].to_string();
        let text =
            text.replace("targetLabel", "target_label").replace("sourceLabels", "source_labels");
        serde_json::from_str::<Value>(&text).unwrap()
    };
    let operated = json!({
        "job_name": "serviceMonitor",
        "static_configs": [{"targets": [daemon.address], "labels": discovered}],
        "relabel_configs": rules("relabelings"),
        "metric_relabel_configs": rules("metricRelabelings"),
    });

    let Some(prometheus) =
        Prometheus::with_config(&format!("scrape_configs: [{plain}, {operated}]"))
    else {
        return;
    };
    let of_pod = "namespace='shop',pod='web-0',container='server'";
    let of_no_pod = "id='/session',namespace='',pod='',container=''";
    for (selector, drops) in
        [("job='cadvisor'", false), ("job='kubelet',metrics_path='/metrics/cadvisor'", true)]
    {
        let series =
            |family, labels| format!("container_{family}{{{selector},node='node7',{labels}}}");
        let value = |family, labels| prometheus.query(&series(family, labels))[0].1;
        assert_eq!(value("spec_memory_limit_bytes", of_pod), 1000.0);
        assert_eq!(value("memory_usage_bytes", of_no_pod), 50.0);
        assert_eq!(value("fs_writes_bytes_total", of_pod), 2.0);
        for (family, labels) in
            [("spec_memory_limit_bytes", of_no_pod), ("blkio_device_usage_total", of_pod)]
        {
            assert_eq!(prometheus.ask(&series(family, labels)).is_empty(), drops, "{family}");
        }
    }
}
