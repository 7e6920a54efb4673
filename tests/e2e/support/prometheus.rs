//! A real Prometheus or VictoriaMetrics, which scrapes a daemon or is pushed to.

use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::Value;

use super::binary::{Daemon, Running, request};
use super::common::{eventually, own_address};
use super::needs;
use super::tree::Tree;

pub struct Prometheus {
    process: Option<Running>,
    command: Command,
    _data: Tree,
    pub address: String,
}

impl Prometheus {
    pub fn scraping(daemon: &Daemon) -> Option<Prometheus> {
        Prometheus::with_config(&format!(
            "scrape_configs: [{{job_name: gaugelet, static_configs: [{{targets: ['{}']}}]}}]",
            daemon.address
        ))
    }

    /// A Prometheus that scrapes each second and accepts remote writes.
    pub fn with_config(config: &str) -> Option<Prometheus> {
        let mut command = Command::new(needs::client("prometheus/usr/bin/prometheus")?);
        let data = Tree::empty();
        let address = own_address();
        let config =
            data.write("prometheus.yml", format!("global: {{scrape_interval: 1s}}\n{config}"));
        command.args(["--config.file", &config, "--storage.tsdb.path", data.root()]);
        command.args(["--web.listen-address", &address, "--web.enable-remote-write-receiver"]);
        Some(Prometheus::started(command, data, address))
    }

    /// A VictoriaMetrics, which has Prometheus's query API and accepts OTLP.
    pub fn victoria_metrics() -> Option<Prometheus> {
        let mut command = Command::new(needs::client("victoria-metrics/usr/bin/victoria-metrics")?);
        let data = Tree::empty();
        let address = own_address();
        command.args(["-storageDataPath", data.root(), "-httpListenAddr", &address]);
        command.args(["-search.latencyOffset=0s", "-search.disableCache"]);
        Some(Prometheus::started(command, data, address))
    }

    fn started(mut command: Command, data: Tree, address: String) -> Prometheus {
        command.stderr(Stdio::null());
        let mut server = Prometheus { process: None, command, _data: data, address };
        server.start();
        server
    }

    pub fn start(&mut self) {
        self.process = Some(Running(self.command.spawn().unwrap()));
        eventually("the server is ready", || {
            let reply = request(&format!("http://{}/-/ready", self.address), &[]).ok()?;
            (reply.status == 200).then_some(())
        });
    }

    pub fn stop(&mut self) {
        let mut process = self.process.take().unwrap();
        process.signal(Signal::TERM);
        assert!(process.0.wait().unwrap().success());
    }

    /// Waits until the query has a result, and returns each series' labels and value.
    #[track_caller]
    pub fn query(&self, expression: &str) -> Vec<(Value, f64)> {
        let results =
            eventually(expression, || Some(self.ask(expression)).filter(|all| !all.is_empty()));
        results.iter().map(|result| (result["metric"].clone(), number(&result["value"]))).collect()
    }

    /// Every value that the matching series have had, oldest first.
    pub fn samples(&self, selector: &str) -> Vec<f64> {
        let results = self.ask(&format!("{selector}[1h]"));
        results.iter().flat_map(|result| result["values"].as_array().unwrap()).map(number).collect()
    }

    #[track_caller]
    pub fn ask(&self, expression: &str) -> Vec<Value> {
        let encoded: String = expression.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let reply = request(&format!("http://{}/api/v1/query?query={encoded}", self.address), &[]);
        let document: Value = serde_json::from_slice(&reply.unwrap().body).unwrap();
        document["data"]["result"].as_array().unwrap_or_else(|| panic!("{document}")).clone()
    }
}

fn number(sample: &Value) -> f64 {
    sample[1].as_str().unwrap().parse().unwrap()
}
