//! A real Prometheus that scrapes a daemon.

use std::net::TcpListener;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::binary::{Daemon, Running, request};
use super::tree::Tree;
use super::{eventually, needs};

pub struct Prometheus {
    _process: Running,
    _data: Tree,
    address: String,
}

impl Prometheus {
    pub fn scraping(daemon: &Daemon) -> Option<Prometheus> {
        let mut command = Command::new(needs::client("prometheus/usr/bin/prometheus")?);
        let data = Tree::empty();
        let config = format!(
            "scrape_configs: [{{job_name: gaugelet, scrape_interval: 1s, static_configs: [{{targets: ['{}']}}]}}]",
            daemon.address
        );
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        command.args([
            "--config.file",
            &data.write("prometheus.yml", config),
            "--web.listen-address",
            &address,
            "--storage.tsdb.path",
            data.root(),
        ]);
        Some(Prometheus {
            _process: Running(command.stderr(Stdio::null()).spawn().unwrap()),
            _data: data,
            address,
        })
    }

    /// Waits until the query has a result, and gives each series' labels and value.
    pub fn query(&self, expression: &str) -> Vec<(Value, f64)> {
        let encoded: String = expression.bytes().map(|byte| format!("%{byte:02X}")).collect();
        eventually(expression, || {
            let reply =
                request(&format!("http://{}/api/v1/query?query={encoded}", self.address), &[])
                    .ok()?;
            let document: Value = serde_json::from_slice(&reply.body).ok()?;
            let results =
                document["data"]["result"].as_array().filter(|results| !results.is_empty())?;
            Some(
                results
                    .iter()
                    .map(|result| {
                        (
                            result["metric"].clone(),
                            result["value"][1].as_str().unwrap().parse().unwrap(),
                        )
                    })
                    .collect(),
            )
        })
    }
}
