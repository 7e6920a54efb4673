//! The NVML double, and the scenarios that it acts out.

use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::binary::{Daemon, collecting};
use super::common::{repository, stdout_of};
use super::scrape::Scrape;
use super::tree::Tree;

pub const MIB: u64 = 1 << 20;

pub static LIBRARY: LazyLock<String> = LazyLock::new(|| {
    let target = env!("GAUGELET_GUEST_TARGET_DIR");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--locked", "--package", "nvml-double", "--target-dir", target]);
    stdout_of(cargo.current_dir(repository()));
    format!("{target}/debug/libnvml_double.so")
});

/// A healthy idle card. The double reports a field that the card lacks as unsupported.
pub fn card(uuid: &str, minor: u32, more: Value) -> Value {
    let mut card = json!({
        "uuid": uuid, "minor": minor, "name": "Test GPU", "pci": format!("00000000:0{minor}:00.0"),
        "utilization": [0, 0], "memory": {"total": 1000 * MIB, "used": 0}, "temperature": 30,
    });
    card.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    card
}

/// The inspect reply of a container that was started with `--gpus device=...`.
pub fn holder(name: &str, devices: &[&str]) -> Value {
    let request = json!({"Capabilities": [["gpu"]], "DeviceIDs": devices});
    json!({"Name": name, "HostConfig": {"DeviceRequests": [request]}})
}

pub struct Driver {
    directory: Tree,
    pub library: String,
}

impl Driver {
    pub fn with_cards(cards: &[Value]) -> Driver {
        let driver = Driver { directory: Tree::empty(), library: LIBRARY.clone() };
        driver.set_cards(cards);
        driver
    }

    pub fn set_cards(&self, cards: &[Value]) {
        self.set(&json!({"driver": "550.54.15", "cards": cards}));
    }

    /// The processes are in this test's pid namespace, unless the scenario names another.
    pub fn set(&self, scenario: &Value) {
        let mut scenario = scenario.clone();
        if scenario["pid_namespace"].is_null() {
            scenario["pid_namespace"] = json!(std::fs::read_link("/proc/self/ns/pid").unwrap());
        }
        self.directory.write("scenario.json", scenario.to_string());
    }

    /// Whether a call of this process has hung in the library.
    pub fn has_hung(&self, pid: u32) -> bool {
        self.directory.path(&format!("scenario.json.hung-{pid}")).exists()
    }

    /// The path that the double holds open, as the real library holds its device files.
    pub fn pinned_path(&self) -> std::path::PathBuf {
        self.directory.path("").canonicalize().unwrap()
    }

    pub fn command(&self, verb: &[&str], interval: &str, arguments: &[&str]) -> Command {
        let mut command = collecting(
            verb,
            &[&["--nvml", &self.library, "--interval", interval], arguments].concat(),
        );
        command.env("NVML_DOUBLE_SCENARIO", self.directory.path("scenario.json"));
        command
    }

    #[track_caller]
    pub fn once(&self, arguments: &[&str]) -> Scrape {
        self.once_over("200ms", arguments)
    }

    #[track_caller]
    pub fn once_over(&self, interval: &str, arguments: &[&str]) -> Scrape {
        Scrape::parse(&stdout_of(&mut self.command(&["once"], interval, arguments)))
    }

    pub fn serve(&self, arguments: &[&str]) -> Daemon {
        Daemon::spawn(self.command(&["serve", "--listen", "127.0.0.1:0"], "200ms", arguments))
    }
}
