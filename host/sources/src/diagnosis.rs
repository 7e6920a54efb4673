//! What this machine offers each source, for `gaugelet doctor`.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use gaugelet_cgroupfs::files::read_text;
use gaugelet_cgroupfs::mounts::Hierarchy;
use gaugelet_model::health::SourceReport;
use gaugelet_model::snapshot::{Cell, Demand, FeedStatus, Snapshot, Table, Workload};
use rustix::process::{Resource, geteuid, getrlimit};

use crate::feed::Sources;
use crate::inventory::{Inventory, has_hosts_pids};
use crate::tables::{catalogue, traffic};

/// Each controller's name in v2 and in v1.
const CONTROLLERS: [(&str, &str); 4] =
    [("cpu", "cpu"), ("memory", "memory"), ("io", "blkio"), ("pids", "pids")];

/// Where a cgroup's block I/O can be counted, with a key that each device's row has.
const BLOCK_IO_TABLES: [(&str, &[&str]); 5] = [
    ("cgroup2:io.stat", &["rbytes"]),
    ("cgroup1.blkio:blkio.throttle.io_service_bytes_recursive", &["Read"]),
    ("cgroup1.blkio:blkio.throttle.io_service_bytes", &["Read"]),
    ("cgroup1.blkio:blkio.bfq.io_service_bytes_recursive", &["Read"]),
    ("cgroup1.blkio:blkio.io_service_bytes_recursive", &["Read"]),
];
const OTHER_TABLES: [(&str, &[&str]); 5] = [
    ("cgroup2:cpu.pressure", &["total"]),
    ("docker:engines", &["up", "version", "error"]),
    ("gpu:driver", &["up", "version", "error", "has_hosts_pids"]),
    // The last two keys are asked for so that their calls are tried, and can be refused.
    ("gpu:devices", &["up", "name", "error", "refused", "processes", "gpm_graphics_percent"]),
    ("gpu:allocations", &["gpu"]),
];

/// About as many files as the bundle keeps open for each workload, and the most that are kept in all.
const FILES_PER_WORKLOAD: u64 = 18;
const MAX_OPEN_FILES: u64 = 16_384;
const MIN_FILE_LIMIT: u64 = 256;
/// As many as the bundle needs on a hybrid machine.
const MAX_WATCHED_HIERARCHIES: usize = 7;
const NO_V2: &str = "no cgroup v2 hierarchy is mounted";

pub struct Finding {
    pub topic: &'static str,
    pub text: String,
    /// What is missing, if anything is: a key of `doctor.toml`, which has the advice.
    pub lack: Option<&'static str>,
}

/// What the snapshot for [`examine`] must hold.
pub fn demand() -> Demand {
    let catalogue = catalogue();
    let mut demand = Demand::default();
    for (table, keys) in OTHER_TABLES.into_iter().chain(BLOCK_IO_TABLES) {
        let table = catalogue.parse(table).expect("the tables above are in the catalogue");
        demand.tables.insert(table, keys.iter().map(|key| key.to_string()).collect());
    }
    demand
}

/// `snapshot` is the last that `sources` gave.
pub fn examine(sources: &Sources, snapshot: &Snapshot) -> Vec<Finding> {
    let mut doctor = Doctor {
        root: sources.root(),
        inventory: sources.inventory(),
        snapshot,
        findings: Vec::new(),
    };
    doctor.check_cgroups();
    doctor.check_block_io();
    doctor.check_docker();
    doctor.check_kubernetes(&sources.monitor().sources());
    doctor.check_names();
    doctor.check_gpus();
    doctor.check_pressure();
    doctor.check_privileges();
    doctor.check_limits();
    doctor.findings
}

struct Doctor<'a> {
    root: &'a Path,
    inventory: &'a Inventory,
    snapshot: &'a Snapshot,
    findings: Vec<Finding>,
}

#[derive(Clone, Copy)]
struct Row<'a> {
    table: &'a Table,
    index: usize,
}

impl Row<'_> {
    fn key(&self) -> &str {
        self.table.key(self.index)
    }

    /// Empty if the cell holds nothing.
    fn text(&self, key: &str) -> String {
        match self.table.column(key).map(|column| self.table.cell(self.index, column)) {
            Some(Cell::Text(text)) => text.to_string(),
            Some(Cell::Unsigned(number)) => number.to_string(),
            _ => String::new(),
        }
    }

    fn is_up(&self) -> bool {
        self.text("up") == "1"
    }
}

impl<'a> Doctor<'a> {
    fn found(&mut self, topic: &'static str, text: impl Into<String>) {
        self.findings.push(Finding { topic, text: text.into(), lack: None });
    }

    fn missing(&mut self, topic: &'static str, lack: &'static str, text: impl Into<String>) {
        self.findings.push(Finding { topic, text: text.into(), lack: Some(lack) });
    }

    fn rows(&self, name: &str) -> Vec<Row<'a>> {
        let mut tables = self.snapshot.tables.iter();
        let Some((_, table)) = tables.find(|(other, _)| other.to_string() == name) else {
            return Vec::new();
        };
        (0..table.row_count()).map(|index| Row { table, index }).collect()
    }

    fn containers(&self) -> impl Iterator<Item = &'a Workload> + use<'a> {
        let workloads = self.snapshot.workloads.iter().map(|workload| &**workload);
        workloads.filter(|workload| workload.attribute("kind") == Some("container"))
    }

    fn v2(&self) -> Option<&'a Hierarchy> {
        self.inventory.hierarchies().iter().find(|hierarchy| hierarchy.is_v2())
    }

    fn is_on_v1(&self, controller: &str) -> bool {
        self.inventory.hierarchies().iter().any(|hierarchy| hierarchy.holds(controller))
    }

    fn check_cgroups(&mut self) {
        let has_v1 = CONTROLLERS.iter().any(|(_, v1_name)| self.is_on_v1(v1_name));
        let layout = match (has_v1, self.v2()) {
            (true, Some(_)) => "hybrid",
            (true, None) => "v1",
            (false, Some(_)) => "v2",
            (false, None) => {
                let text = format!("none is mounted under {}", self.root.display());
                return self.missing("cgroups", "cgroups", text);
            }
        };
        let mut kinds = BTreeMap::<&str, usize>::new();
        for workload in &self.snapshot.workloads {
            *kinds.entry(workload.attribute("kind").unwrap_or_default()).or_default() += 1;
        }
        let kinds: Vec<_> = kinds.iter().map(|(kind, count)| format!("{kind} {count}")).collect();
        self.found("cgroups", format!("{layout}; workloads by kind: {}", kinds.join(", ")));

        let listing = self.v2().map(|v2| v2.directory.join("cgroup.controllers"));
        let on_v2 = listing.and_then(|path| read_text(path).ok()).unwrap_or_default();
        for (name, v1_name) in CONTROLLERS {
            if !on_v2.split_whitespace().any(|other| other == name) && !self.is_on_v1(v1_name) {
                self.missing("cgroups", name, format!("no {name} controller"));
            }
        }
        if self.inventory.hierarchies().iter().any(Hierarchy::is_partial) {
            let text = "only Gaugelet's own part of the hierarchy is visible";
            self.missing("cgroups", "subtree", text);
        }
        let engines = self.rows("docker:engines");
        if has_v1 && engines.iter().any(|engine| engine.key().contains("/run/user/")) {
            let text = "a rootless engine on cgroup v1 makes no cgroup for a container";
            self.missing("cgroups", "rootless", text);
        }
    }

    /// The controller can be there and still count nothing for containers.
    fn check_block_io(&mut self) {
        let mut counted = HashSet::new();
        for (table, keys) in BLOCK_IO_TABLES {
            for row in self.rows(table).iter().filter(|row| !row.text(keys[0]).is_empty()) {
                counted.insert(row.table.workloads()[row.index]);
            }
        }
        let total = self.containers().count();
        let with_figures = self.containers().filter(|one| counted.contains(&one.id)).count();
        if with_figures > 0 {
            self.found("block I/O", format!("containers with figures: {with_figures} of {total}"));
        } else if total > 0 {
            let lack = if self.is_on_v1("blkio") { "block_io_v1" } else { "block_io_v2" };
            self.missing("block I/O", lack, "no container has figures");
        }
    }

    fn check_docker(&mut self) {
        for engine in self.rows("docker:engines") {
            let url = engine.key();
            let error = engine.text("error");
            if engine.is_up() {
                self.found("Docker API", format!("version {} at {url}", engine.text("version")));
            } else {
                let cause = if error.is_empty() { "no answer yet" } else { &error };
                self.missing("Docker API", "docker", format!("{url}: {cause}"));
            }
        }
    }

    fn check_kubernetes(&mut self, reports: &[SourceReport]) {
        let in_pods: Vec<_> =
            self.containers().filter(|one| one.attribute("pod.uid").is_some()).collect();
        let needs_cri = in_pods.iter().any(|one| one.attribute("pod.name").is_none());
        let needs_kubelet = !in_pods.is_empty() && !self.rows("gpu:devices").is_empty();
        for (topic, source, is_needed) in
            [("CRI", "cri", needs_cri), ("kubelet", "kubelet", needs_kubelet)]
        {
            match reports.iter().find(|report| report.name == source) {
                Some(report) if report.up => self.found(topic, format!("it lists {}", report.rows)),
                Some(report) => {
                    self.missing(topic, source, report.last_error.clone().unwrap_or_default())
                }
                None if is_needed => {
                    self.missing(topic, source, "there are pods, and no usual socket answers")
                }
                None => {}
            }
        }
    }

    fn check_names(&mut self) {
        let with_id = self.containers().filter(|one| one.attribute("container.id").is_some());
        match with_id.filter(|one| one.attribute("container.name").is_none()).count() {
            0 => self.found("names", "no container lacks one"),
            count => {
                self.missing("names", "names", format!("containers that no runtime names: {count}"))
            }
        }
    }

    fn check_gpus(&mut self) {
        let Some(driver) = self.rows("gpu:driver").pop() else {
            return self.missing("GPU", "gpu", "no NVIDIA driver");
        };
        self.check_gpu_is_up("driver", driver, "version");
        if driver.is_up() && driver.text("has_hosts_pids") == "0" {
            let text = "its processes are hidden, for this is not the host's pid namespace";
            self.missing("GPU", "gpu_pids", text);
        }
        for card in self.rows("gpu:devices") {
            let uuid = card.key();
            self.check_gpu_is_up(uuid, card, "name");
            let refused = card.text("refused");
            if !refused.is_empty() {
                self.missing(
                    "GPU",
                    "gpu_refused",
                    format!("{uuid}: no permission to read {refused}"),
                );
            }
        }
    }

    fn check_gpu_is_up(&mut self, subject: &str, row: Row<'_>, shown_key: &str) {
        if row.is_up() {
            self.found("GPU", format!("{subject}: {}", row.text(shown_key)));
        } else {
            self.missing("GPU", "gpu_down", format!("{subject}: {}", row.text("error")));
        }
    }

    fn check_pressure(&mut self) {
        if self.rows("cgroup2:cpu.pressure").iter().any(|row| !row.text("total").is_empty()) {
            self.found("pressure", "in the v2 hierarchy");
        } else if self.v2().is_some() {
            self.missing("pressure", "pressure", "the kernel has no pressure files");
        } else {
            self.missing("pressure", "pressure", NO_V2);
        }
    }

    fn check_privileges(&mut self) {
        match traffic::probe() {
            Err(error) => self.missing("eBPF", "ebpf", error.to_string()),
            Ok(()) if self.v2().is_none() => self.missing("eBPF", "ebpf", NO_V2),
            Ok(()) => self.found("eBPF", "the traffic counter loads"),
        }
        if has_hosts_pids(&self.root.join("proc")) && self.inventory.knows_pids() {
            self.found("processes", "the host's are visible");
        } else {
            self.missing("processes", "pid_namespace", "this is not the host's pid namespace");
        }
        match geteuid().as_raw() {
            0 => self.found("user", "root"),
            uid => self.missing("user", "root", format!("uid {uid}, not root")),
        }
    }

    fn check_limits(&mut self) {
        let workloads = self.snapshot.workloads.len();

        // Half of the limit goes to cgroup files.
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let needed_files = (workloads as u64 * FILES_PER_WORKLOAD).min(MAX_OPEN_FILES);
        if files / 2 >= needed_files && files >= MIN_FILE_LIMIT {
            self.found("limits", format!("{files} open files"));
        } else {
            self.missing("limits", "files", format!("only {files} open files"));
        }

        let selection = self.inventory.selection();
        let [(_, filtered), (_, capped), _] = selection.left_out();
        let text = format!(
            "{workloads} workloads of at most {}; {filtered} filtered out, {capped} over the cap",
            selection.cap
        );
        if capped == 0 {
            self.found("limits", text)
        } else {
            self.missing("limits", "cap", text)
        }

        // A third of the user's inotify watches go to cgroups.
        let limit = read_text(self.root.join("proc/sys/fs/inotify/max_user_watches"));
        let hierarchies = self.inventory.hierarchies().len().min(MAX_WATCHED_HIERARCHIES);
        match limit.unwrap_or_default().trim().parse::<usize>() {
            Ok(limit) if limit / 3 < workloads * hierarchies => {
                self.missing("limits", "watches", format!("{limit} inotify watches"))
            }
            Ok(limit) => self.found("limits", format!("{limit} inotify watches")),
            Err(_) => self.found("limits", "an unknown number of inotify watches"),
        }
    }
}
