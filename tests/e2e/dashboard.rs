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
use crate::support::{deployed, needs, repository, stdout_of};

fn pod() -> Machine {
    let labels = json!({"io.kubernetes.pod.namespace": "shop", "io.kubernetes.pod.name": "web-0", "io.kubernetes.container.name": "server"});
    let machine = Machine::with_containers(vec![
        json!({"Name": "/k8s_server", "Config": {"Image": "web", "Labels": labels}}),
    ]);
    machine.tree.write(
        &format!("sys/fs/cgroup/docker/{}/io.stat", "0".repeat(64)),
        "8:0 rbytes=1 wbytes=2 rios=1 wios=1\n",
    );
    machine.tree.write("sys/fs/cgroup/session/memory.max", "5000\n");
    machine
}

#[test]
fn every_query_has_data_and_every_rule_reads_real_series() {
    if !needs::docker() {
        return;
    }
    let (image, files) = (Image::new(), Tree::empty());
    let burner = image.run(&["--cpus", "0.05", "--memory", "32m"], BURN);
    let pid: u32 = burner.inspect("{{.State.Pid}}").parse().unwrap();
    let driver = Driver::with_cards(&[card(
        "GPU-a",
        0,
        json!({"processes": [{"pid": pid, "memory": MIB, "percent": 40}]}),
    )]);
    let textfile = format!("{}/a.prom", files.root());
    let live = driver.serve(&[
        "--docker",
        &engine_url(),
        "--plugin",
        "containers",
        "--plugin",
        "gpu",
        "--textfile",
        &textfile,
    ]);
    // Some kernels count no block I/O for a real container.
    let machine = pod();
    let made_up = Daemon::start(&machine.arguments(&[]));
    let targets = json!([{"job_name": "any", "static_configs": [{"targets": [live.address, made_up.address]}]}]);
    let Some(prometheus) = Prometheus::with_config(&format!("scrape_configs: {targets}")) else {
        return;
    };

    let dashboard = &deployed("dashboard.json")[0];
    let panels =
        dashboard["panels"].as_array().unwrap().iter().filter(|panel| panel["type"] != "row");
    for target in panels.flat_map(|panel| panel["targets"].as_array().unwrap()) {
        let query = target["expr"].as_str().unwrap();
        let results = prometheus.query(
            &query
                .replace("$instance", ".*")
                .replace("$__rate_interval", "1m")
                .replace("$__range", "1h"),
        );
        let legend = target["legendFormat"].as_str().unwrap_or_default();
        for label in legend.split("{{").filter_map(|rest| Some(rest.split_once("}}")?.0)) {
            assert!(
                results.iter().all(|(labels, _)| labels[label].is_string()),
                "no {label} in {query}"
            );
        }
    }
    let machines = dashboard["templating"]["list"][1]["query"].as_str().unwrap();
    let (family, label) = machines.trim_start_matches("label_values(").split_once(", ").unwrap();
    prometheus.query(&format!("count(count by ({label} ({family})) == 2"));

    // promtool's test makes up its own series, so it would pass with a misspelt name.
    for rule in deployed("alerts.yml")[0]["groups"][0]["rules"].as_array().unwrap() {
        let words = rule["expr"]
            .as_str()
            .unwrap()
            .split(|character: char| !character.is_alphanumeric() && character != '_');
        words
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
        "__meta_kubernetes_pod_label_app_kubernetes_io_name": pod_labels["app.kubernetes.io/name"],
        "__meta_kubernetes_pod_container_port_name": port,
        "__meta_kubernetes_pod_node_name": "node7",
    });
    let mut plain = deployed("scrape-config.yml")[0]["scrape_configs"][0].clone();
    plain.as_object_mut().unwrap().remove("kubernetes_sd_configs");
    plain["static_configs"] = json!([{"targets": [daemon.address], "labels": discovered}]);

    let [service, monitor] = &deployed("service-monitor.yaml")[..] else { panic!() };
    let endpoint = &monitor["spec"]["endpoints"][0];
    assert_eq!(
        [&service["spec"]["selector"], &service["spec"]["ports"][0]["targetPort"]],
        [pod_labels, port]
    );
    assert_eq!(
        [&monitor["spec"]["selector"]["matchLabels"], &endpoint["port"]],
        [&service["metadata"]["labels"], &service["spec"]["ports"][0]["name"]]
    );
    for label in ["namespace", "pod", "container"] {
        discovered[label] = json!("gaugelet");
    }
    let relabelings = endpoint["relabelings"]
        .to_string()
        .replace("targetLabel", "target_label")
        .replace("sourceLabels", "source_labels");
    let operated = json!({
        "job_name": "serviceMonitor",
        "static_configs": [{"targets": [daemon.address], "labels": discovered}],
        "relabel_configs": serde_json::from_str::<Value>(&relabelings).unwrap(),
    });

    let Some(prometheus) =
        Prometheus::with_config(&format!("scrape_configs: [{plain}, {operated}]"))
    else {
        return;
    };
    for selector in ["job='cadvisor'", "job='kubelet',metrics_path='/metrics/cadvisor'"] {
        let limit = |labels: &str| {
            prometheus.query(&format!(
                "container_spec_memory_limit_bytes{{{selector},node='node7',{labels}}}"
            ))[0]
                .1
        };
        assert_eq!(limit("namespace='shop',pod='web-0',container='server'"), 1000.0);
        assert_eq!(limit("id='/session',namespace='',pod='',container=''"), 5000.0);
    }
}
