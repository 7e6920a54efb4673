//! What this machine offers each source, for `gaugelet doctor`.

use std::collections::{BTreeMap, HashSet};

use rustix::process::{Resource, geteuid, getrlimit};

use super::inventory::has_hosts_pids;
use super::{Sources, catalogue, traffic};
use gaugelet_cgroupfs::files::read_text;
use gaugelet_cgroupfs::mounts::Hierarchy;
use gaugelet_model::snapshot::{Cell, Demand, HierarchyName, Snapshot};

const CONTROLLERS: [(&str, &str); 4] =
    [("cpu", "cpu"), ("memory", "memory"), ("io", "blkio"), ("pids", "pids")];
/// Where a cgroup's block I/O can be counted, with a key that each device's row has.
const BLOCK_IO: [(&str, &[&str]); 5] = [
    ("cgroup2:io.stat", &["rbytes"]),
    ("cgroup1.blkio:blkio.throttle.io_service_bytes_recursive", &["Read"]),
    ("cgroup1.blkio:blkio.throttle.io_service_bytes", &["Read"]),
    ("cgroup1.blkio:blkio.bfq.io_service_bytes_recursive", &["Read"]),
    ("cgroup1.blkio:blkio.io_service_bytes_recursive", &["Read"]),
];
/// About as many as the bundle keeps open for each workload.
const FILES_FOR_EACH: u64 = 18;
/// On a hybrid machine, with the bundle.
const WATCHED_HIERARCHIES: usize = 7;

pub struct Finding {
    pub topic: &'static str,
    pub text: String,
    /// What is missing, if anything is.
    pub lack: Option<&'static str>,
}

fn finding(topic: &'static str, outcome: Result<String, (&'static str, String)>) -> Finding {
    match outcome {
        Ok(text) => Finding { topic, text, lack: None },
        Err((lack, text)) => Finding { topic, text, lack: Some(lack) },
    }
}

pub fn demand() -> Demand {
    let wanted = [
        ("cgroup2:cpu.pressure", &["total"][..]),
        ("docker:engines", &["up", "version", "error"]),
        ("gpu:driver", &["up", "version", "error", "has_hosts_pids"]),
        // The last two are asked for so that their calls are tried, and can be refused.
        ("gpu:devices", &["up", "name", "error", "refused", "processes", "gpm_graphics_percent"]),
        ("gpu:allocations", &["gpu"]),
    ];
    let tables = wanted.iter().chain(&BLOCK_IO).filter_map(|(table, keys)| {
        Some((catalogue().parse(table).ok()?, keys.iter().map(|key| key.to_string()).collect()))
    });
    Demand { tables: tables.collect(), ..Demand::default() }
}

/// Each row's sub-key, with its cells as text.
fn rows(snapshot: &Snapshot, table: &str) -> Vec<(String, BTreeMap<String, String>)> {
    let Some(table) = catalogue().parse(table).ok().and_then(|name| snapshot.tables.get(&name))
    else {
        return Vec::new();
    };
    let cells = |row| {
        let each = table.columns().iter().enumerate().map(move |(column, key)| {
            match table.cell(row, column) {
                Cell::Text(text) => (key.clone(), text.to_string()),
                Cell::Unsigned(number) => (key.clone(), number.to_string()),
                _ => (key.clone(), String::new()),
            }
        });
        each.collect()
    };
    (0..table.row_count()).map(|row| (table.key(row).to_owned(), cells(row))).collect()
}

pub fn examine(sources: &Sources, snapshot: &Snapshot) -> Vec<Finding> {
    let mut findings = of_cgroups(sources, snapshot);
    findings.extend(of_block_io(sources, snapshot));
    findings.extend(of_runtimes(sources, snapshot));
    findings.extend(of_gpus(snapshot));

    let has_v2 = sources.tracker.inventory().hierarchy(&HierarchyName::V2).is_some();
    let has_pressure =
        rows(snapshot, "cgroup2:cpu.pressure").iter().any(|(_, cells)| !cells["total"].is_empty());
    let cause = if has_v2 {
        "the kernel has no pressure files"
    } else {
        "no cgroup v2 hierarchy is mounted"
    };
    findings.push(finding(
        "pressure",
        has_pressure
            .then(|| "in the v2 hierarchy".to_owned())
            .ok_or(("pressure", cause.to_owned())),
    ));
    let loads = traffic::probe()
        .map_err(|error| error.to_string())
        .and_then(|()| has_v2.then_some(()).ok_or(cause.to_owned()));
    findings.push(finding(
        "eBPF",
        loads.map(|()| "the traffic counter loads".to_owned()).map_err(|cause| ("ebpf", cause)),
    ));

    let has_pids =
        has_hosts_pids(&sources.root.join("proc")) && sources.tracker.inventory().knows_pids();
    findings.push(finding(
        "processes",
        has_pids
            .then(|| "the host's are visible".to_owned())
            .ok_or(("pid_namespace", "this is not the host's pid namespace".to_owned())),
    ));
    findings.push(finding(
        "user",
        geteuid()
            .is_root()
            .then(|| "root".to_owned())
            .ok_or(("root", format!("uid {}, not root", geteuid().as_raw()))),
    ));
    findings.extend(of_limits(sources, snapshot.workloads.len()));
    findings
}

fn of_cgroups(sources: &Sources, snapshot: &Snapshot) -> Vec<Finding> {
    let hierarchies = sources.tracker.inventory().hierarchies();
    let v2 = hierarchies.iter().find(|hierarchy| hierarchy.is_v2());
    let has_v1 =
        CONTROLLERS.iter().any(|(_, v1)| hierarchies.iter().any(|hierarchy| hierarchy.holds(v1)));
    let layout = match (has_v1, v2) {
        (false, None) => {
            return vec![finding(
                "cgroups",
                Err(("cgroups", format!("none is mounted under {}", sources.root.display()))),
            )];
        }
        (true, Some(_)) => "hybrid",
        (true, None) => "v1",
        (false, Some(_)) => "v2",
    };
    let mut kinds = BTreeMap::<&str, usize>::new();
    snapshot.workloads.iter().for_each(|workload| {
        *kinds.entry(workload.attribute("kind").unwrap_or_default()).or_default() += 1
    });
    let kinds: Vec<_> = kinds.iter().map(|(kind, count)| format!("{kind} {count}")).collect();
    let mut findings =
        vec![finding("cgroups", Ok(format!("{layout}; workloads by kind: {}", kinds.join(", "))))];

    let on_v2 = v2
        .and_then(|v2| read_text(v2.directory.join("cgroup.controllers")).ok())
        .unwrap_or_default();
    for (name, v1) in CONTROLLERS {
        if !on_v2.split_whitespace().any(|other| other == name)
            && !hierarchies.iter().any(|hierarchy| hierarchy.holds(v1))
        {
            findings.push(finding("cgroups", Err((name, format!("no {name} controller")))));
        }
    }
    if hierarchies.iter().any(Hierarchy::is_partial) {
        findings.push(finding(
            "cgroups",
            Err(("subtree", "only Gaugelet's own part of the hierarchy is visible".to_owned())),
        ));
    }
    let is_rootless = |url: &String| url.contains("/run/user/");
    if has_v1 && rows(snapshot, "docker:engines").iter().any(|(url, _)| is_rootless(url)) {
        findings.push(finding(
            "cgroups",
            Err((
                "rootless",
                "a rootless engine on cgroup v1 makes no cgroup for a container".to_owned(),
            )),
        ));
    }
    findings
}

/// `None` with no containers. The controller can be there, and still count nothing for them.
fn of_block_io(sources: &Sources, snapshot: &Snapshot) -> Option<Finding> {
    let mut counted = HashSet::new();
    for (name, _) in BLOCK_IO {
        let Some(table) = snapshot.tables.get(&catalogue().parse(name).ok()?) else { continue };
        let has_figure = |row: &usize| matches!(table.cell(*row, 0), Cell::Unsigned(_));
        counted.extend((0..table.row_count()).filter(has_figure).map(|row| table.workloads()[row]));
    }
    let containers = snapshot.workloads.iter();
    let containers = containers.filter(|workload| workload.attribute("kind") == Some("container"));
    let total = containers.clone().count();
    let with_figures = containers.filter(|workload| counted.contains(&workload.id)).count();
    let is_v1 =
        sources.tracker.inventory().hierarchies().iter().any(|hierarchy| hierarchy.holds("blkio"));
    let lack = if is_v1 { "block_io_v1" } else { "block_io_v2" };
    let outcome = match with_figures {
        0 => Err((lack, "no container has figures".to_owned())),
        _ => Ok(format!("containers with figures: {with_figures} of {total}")),
    };
    (total > 0).then(|| finding("block I/O", outcome))
}

fn of_runtimes(sources: &Sources, snapshot: &Snapshot) -> Vec<Finding> {
    let engines =
        rows(snapshot, "docker:engines").into_iter().map(|(url, cells)| {
            match cells["up"].as_str() {
                "1" => Ok(format!("version {} at {url}", cells["version"])),
                _ => Err((
                    "docker",
                    format!(
                        "{url}: {}",
                        if cells["error"].is_empty() { "no answer yet" } else { &cells["error"] }
                    ),
                )),
            }
        });
    let mut findings: Vec<_> = engines.map(|outcome| finding("Docker API", outcome)).collect();
    let count = |has: &str, lacks: &str| {
        let containers = snapshot
            .workloads
            .iter()
            .filter(|workload| workload.attribute("kind") == Some("container"));
        containers
            .filter(|workload| {
                workload.attribute(has).is_some() && workload.attribute(lacks).is_none()
            })
            .count()
    };
    let reports: Vec<_> = sources.monitor.runtimes.reports().collect();
    let has_gpus = !rows(snapshot, "gpu:devices").is_empty();
    for (topic, source, is_needed) in [
        ("CRI", "cri", count("pod.uid", "pod.name") > 0),
        ("kubelet", "kubelet", has_gpus && count("pod.uid", "") > 0),
    ] {
        match reports.iter().find(|report| report.name == source) {
            Some(report) if report.up => {
                findings.push(finding(topic, Ok(format!("it lists {}", report.rows))))
            }
            Some(report) => findings
                .push(finding(topic, Err((source, report.last_error.clone().unwrap_or_default())))),
            None if is_needed => findings.push(finding(
                topic,
                Err((source, "there are pods, and no usual socket answers".to_owned())),
            )),
            None => {}
        }
    }
    let unnamed = count("container.id", "container.name");
    findings.push(finding(
        "names",
        if unnamed == 0 {
            Ok("no container lacks one".to_owned())
        } else {
            Err(("names", format!("containers that no runtime names: {unnamed}")))
        },
    ));
    findings
}

fn of_gpus(snapshot: &Snapshot) -> Vec<Finding> {
    let state = |what: &str, cells: &BTreeMap<String, String>, key: &str| match cells["up"].as_str()
    {
        "1" => Ok(format!("{what} {}", cells[key])),
        _ => Err(("gpu_down", format!("{what} {}", cells["error"]))),
    };
    let Some((_, driver)) = rows(snapshot, "gpu:driver").pop() else {
        return vec![finding("GPU", Err(("gpu", "no NVIDIA driver".to_owned())))];
    };
    let mut outcomes = vec![state("driver:", &driver, "version")];
    if driver["up"] == "1" && driver["has_hosts_pids"] == "0" {
        let cause = "its processes are hidden, for this is not the host's pid namespace";
        outcomes.push(Err(("gpu_pids", cause.to_owned())));
    }
    for (uuid, card) in rows(snapshot, "gpu:devices") {
        outcomes.push(state(&format!("{uuid}:"), &card, "name"));
        if !card["refused"].is_empty() {
            let cause = format!("{uuid}: no permission to read {}", card["refused"]);
            outcomes.push(Err(("gpu_refused", cause)));
        }
    }
    outcomes.into_iter().map(|outcome| finding("GPU", outcome)).collect()
}

fn of_limits(sources: &Sources, workloads: usize) -> [Finding; 3] {
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let is_enough = files / 2 >= (workloads as u64 * FILES_FOR_EACH).min(16_384) && files >= 256;
    let selection = sources.tracker.inventory().selection();
    let [(_, filtered), (_, capped), _] = selection.left_out();
    let of_cap = format!(
        "{workloads} workloads of at most {}; {filtered} filtered out, {capped} over the cap",
        selection.cap
    );
    let watches = read_text(sources.root.join("proc/sys/fs/inotify/max_user_watches"))
        .ok()
        .and_then(|text| text.trim().parse::<usize>().ok());
    let of_watches = format!(
        "{} inotify watches",
        watches.map_or("an unknown number of".to_owned(), |count| count.to_string())
    );
    [
        finding(
            "limits",
            if is_enough {
                Ok(format!("{files} open files"))
            } else {
                Err(("files", format!("only {files} open files")))
            },
        ),
        finding("limits", if capped == 0 { Ok(of_cap) } else { Err(("cap", of_cap)) }),
        finding(
            "limits",
            if watches.is_none_or(|count| {
                count / 3
                    >= workloads
                        * sources.tracker.inventory().hierarchies().len().min(WATCHED_HIERARCHIES)
            }) {
                Ok(of_watches)
            } else {
                Err(("watches", of_watches))
            },
        ),
    ]
}
