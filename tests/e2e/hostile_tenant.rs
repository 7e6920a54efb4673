//! Whatever one tenant does, every other workload keeps its series, on default settings and in 512 MiB.

use std::collections::BTreeSet;
use std::path::PathBuf;

use fastrand::Rng;
use serde_json::{Map, Value, json};

use crate::support::binary::{Daemon, collecting};
use crate::support::cgroups::{Cgroup, by_version};
use crate::support::engine_double::EngineDouble;
use crate::support::tree::Tree;
use crate::support::{PrintOnFailure, eventually, in_namespaces, needs};

const POD_UID: &str = "b3922967-14e1-4867-9388-461bac94b37e";
const PLUGINS: [&str; 6] = ["containers", "crunchstat", "gpu", "mesos-stats", "pai", "report"];
const KEYS: [&str; 8] = [
    "io.kubernetes.pod.name",
    "io.kubernetes.container.name",
    "PAI_JOB_NAME",
    "PAI_USER_NAME",
    "GPU_ID",
    "MESOS_FRAMEWORK_ID",
    "MESOS_EXECUTOR_ID",
    "team",
];
/// What only the neighbours' series may carry.
const MARKS: [&str; 5] =
    ["name=\"neighbour", "pod=\"web-0\"", "hpc_job=\"7\"", "=\"training\"", "container_id=\"aaaa"];
/// The cgroup that the tenant makes last.
const LAST: &str = "tenant/last";

const PRESSURE: &str = "some avg10=0.00 total=5\nfull avg10=0.00 total=4\n";
const FILES: [(&str, &str); 15] = [
    (
        "cpu.stat",
        "usage_usec 3\nuser_usec 2\nsystem_usec 1\nnr_periods 1\nnr_throttled 1\nthrottled_usec 1\n",
    ),
    ("cpu.max", "50000 100000\n"),
    ("cpu.weight", "100\n"),
    ("cpu.pressure", PRESSURE),
    ("io.pressure", PRESSURE),
    ("io.stat", "8:0 rbytes=1 wbytes=2 rios=3 wios=4\n"),
    ("memory.current", "9000\n"),
    ("memory.events", "high 0\nmax 0\noom_kill 0\n"),
    ("memory.max", "10000\n"),
    ("memory.peak", "9000\n"),
    ("memory.pressure", PRESSURE),
    (
        "memory.stat",
        "anon 1\nfile 4\nkernel 1\nfile_mapped 1\nfile_dirty 1\nfile_writeback 1\ninactive_file 1\nactive_file 1\n\
                     pgscan 1\npgsteal 1\npgfault 1\npgmajfault 1\nworkingset_refault_anon 1\nworkingset_refault_file 1\n",
    ),
    ("memory.swap.current", "0\n"),
    ("pids.current", "1\n"),
    ("pids.max", "max\n"),
];

struct Host {
    tree: Tree,
    random: Rng,
    /// The files of a cgroup with no process, and then of one for each of the tenant's processes.
    models: Vec<PathBuf>,
    containers: Vec<Value>,
}

fn neighbours_id(number: usize) -> String {
    format!("{number:a>64}")
}

fn tenants_id(number: usize) -> String {
    format!("{number:f>64}")
}

impl Host {
    /// Three containers, of which one is a pod's sandbox and one a PAI job, with a Slurm job and a service.
    fn new(seed: u64) -> Host {
        let mut host = Host {
            tree: Tree::v2(&[]),
            random: Rng::with_seed(seed),
            models: Vec::new(),
            containers: Vec::new(),
        };
        host.add_model("");
        let sandbox = json!({"io.kubernetes.pod.uid": POD_UID, "io.kubernetes.pod.name": "web-0", "io.kubernetes.docker.type": "podsandbox"});
        let paths = [
            format!("kubepods/burstable/pod{POD_UID}/{}", neighbours_id(0)),
            format!("system.slice/docker-{}.scope", neighbours_id(1)),
            format!("system.slice/docker-{}.scope", neighbours_id(2)),
            "system.slice/slurmstepd.scope/job_7/step_0".to_owned(),
            "system.slice/cron.service".to_owned(),
        ];
        for (pid, path) in (10..).zip(&paths) {
            host.tree.cgroup_files(&[(&format!("{path}/cgroup.procs"), &format!("{pid}\n"))]);
            host.tree.add_like(path, &host.models[0]);
            host.tree.add_namespace(pid, 2, pid.into());
        }
        // The runtime's pid confirms two of them, and cannot be seen for the third.
        for (pid, path) in (10..).zip(&paths[..2]) {
            host.tree.write(&format!("proc/{pid}/cgroup"), format!("0::/{path}\n"));
        }
        for (number, labels) in
            [sandbox, json!({"PAI_JOB_NAME": "training"}), json!({})].iter().enumerate()
        {
            host.containers.push(json!({
                "Id": neighbours_id(number),
                "Name": format!("neighbour{number}"),
                "State": {"Status": "running", "Pid": 10 + number},
                "Config": {"Labels": labels},
            }));
        }
        host
    }

    fn add_model(&mut self, members: &str) {
        let name = format!("models/{}", self.models.len());
        for (file, text) in FILES.into_iter().chain([("cgroup.procs", members)]) {
            self.tree.write(&format!("{name}/{file}"), text);
        }
        self.models.push(self.tree.path(&name));
    }

    fn text(&mut self) -> String {
        let piece = self.random.choice(["x", "\"", "\\", "\n", "é", "\u{1}", "1,"]).unwrap();
        piece.repeat(self.random.choice([1, 30, 1000, 5000, 40_000]).unwrap())
    }

    /// The tenant's containers are listed from the start, and get their cgroups later.
    fn list_tenants_containers(&mut self, count: usize) {
        for number in 0..count {
            let junk = (0..self.random.choice([0, 10, 3000]).unwrap())
                .map(|key| (format!("k{key}"), "v".into()));
            let mut labels: Map<String, Value> = junk.collect();
            labels.extend(KEYS.map(|key| (key.to_owned(), self.text().into())));
            let environment = KEYS.map(|key| format!("{key}={}", self.text()));
            let container = json!({
                "Id": tenants_id(number),
                "Name": self.text(),
                "State": {"Status": "running"},
                "Config": {"Image": self.text(), "Labels": labels, "Env": environment},
                "Args": [self.text(), self.text()],
            });
            self.containers.push(container);
        }
    }

    fn add_tenants_processes(&mut self, count: u32) {
        for pid in 100..100 + count {
            let environment = KEYS.map(|key| format!("{key}={}\0", self.text())).concat();
            self.tree.write(&format!("proc/{pid}/environ"), environment);
            self.tree.add_namespace(pid, self.random.choice([1, 20, 1100]).unwrap(), 1);
            self.add_model(&format!("{pid}\n"));
        }
    }

    fn hostile_name(&mut self) -> String {
        let copied = neighbours_id(self.random.usize(..3));
        match self.random.usize(..12) {
            0 => copied,
            1 => format!("docker-{copied}.scope"),
            2 => format!("other-{copied}"),
            3 => format!("kubepods/pod{POD_UID}"),
            4 => format!("kubepods-pod{POD_UID}.slice:cri-containerd:{:064x}", self.random.u64(..)),
            5 => "slurm/uid_0/job_7".to_owned(),
            6 => "lxc.payload.neighbour1".to_owned(),
            7 => format!("{:064x}", self.random.u64(..)),
            8 => format!("{}.scope", self.random.u32(..)),
            9 => self.random.choice(["\"", "\\", "\n", "n"]).unwrap().repeat(250),
            10 => "d/".repeat(self.random.usize(1..50)) + "d",
            _ => self.random.u16(..).to_string(),
        }
    }

    /// In a container of the tenant's, a user's service manager and a delegated service.
    fn add_tenants_cgroups(&mut self, count: usize) {
        let own = (0..self.containers.len() - 3)
            .map(|number| format!("system.slice/docker-{}.scope", tenants_id(number)));
        let own: Vec<_> = own.collect();
        own.iter().for_each(|path| self.tree.add_like(path, &self.models[0]));
        let homes = [
            &own[0],
            "user.slice/user-1000.slice/user@1000.service",
            "system.slice/runner.service",
        ];
        for _ in 0..count {
            let mut path = self.random.choice(homes).unwrap().to_owned();
            for _ in 0..self.random.choice([1, 1, 2, 8]).unwrap() {
                path = format!("{path}/{}", self.hostile_name());
            }
            self.tree.add_like(&path, self.random.choice(&self.models).unwrap());
        }
    }

    /// A daemon on this host, in `cgroup` if there is one.
    fn serve(&self, engine: &EngineDouble, cgroup: Option<&Cgroup>, config: &str) -> Daemon {
        // Only the clock is eased, since other tests load the machine.
        let times = PLUGINS.map(|name| format!("plugins.{name}.limits.time = '120s'\n")).concat();
        let config = format!("{config}\nrequest_deadline = '120s'\n{times}");
        let config = self.tree.write("config.toml", config);
        let arguments = ["--root", self.tree.root(), "--docker", &engine.url, "--config", &config];
        let state = format!("{}/state", self.tree.root());
        let arguments = [&arguments[..], &["--state-dir", &state]].concat();
        let directories = cgroup.into_iter().flat_map(Cgroup::directories);
        let enter =
            directories.map(|directory| format!("echo 0 >{}/cgroup.procs; ", directory.display()));
        let serve = collecting(&["serve", "--listen", "127.0.0.1:0"], &arguments);
        Daemon::spawn(in_namespaces(&[], &(enter.collect::<String>() + "true"), &serve))
    }
}

fn cgroup_of_512_mib() -> Option<Cgroup> {
    let cgroup = needs::root().then(Cgroup::new)?;
    cgroup.write(by_version(("memory.limit_in_bytes", "memory.max")), "512M");
    cgroup.forbid_swap();
    Some(cgroup)
}

#[track_caller]
fn assert_no_plugin_failed(text: &str) {
    let named = |name: &'static str| text.lines().filter(move |line| line.starts_with(name));
    let up: Vec<_> = named("gaugelet_plugin_up").collect();
    assert_eq!(up.iter().filter(|line| line.ends_with(" 1")).count(), PLUGINS.len(), "{up:?}");
    assert_eq!(named("gaugelet_plugin_errors_total").find(|line| !line.ends_with(" 0")), None);
}

/// Each series of a workload, with its value unless that is a time.
fn workload_series(text: &str) -> impl Iterator<Item = &str> {
    let families = ["container_", "crunchstat_", "mesos_"];
    let lines =
        text.lines().filter(move |line| families.iter().any(|start| line.starts_with(start)));
    lines.map(|line| {
        let is_time = ["container_last_seen", "crunchstat_interval"]
            .iter()
            .any(|start| line.starts_with(start));
        if is_time { line.rsplit_once(' ').unwrap().0 } else { line }
    })
}

/// Starts a daemon on `host`, lets the tenant make its cgroups, and compares the neighbours' series before and after.
fn assert_neighbours_unchanged(host: &mut Host, config: &str, cgroups: usize) {
    let cgroup = cgroup_of_512_mib();
    let engine = EngineDouble::new(host.containers.clone());
    let daemon = host.serve(&engine, cgroup.as_ref(), config);
    let before = daemon.scrape_until("the neighbours are named and have rates", |scrape| {
        scrape
            .select("crunchstat_cpu_user_delta_seconds")
            .iter()
            .filter(|series| series.labels.contains_key("name"))
            .count()
            == 3
            && scrape.get("container_CPUPerc").is_some()
    });
    let before: BTreeSet<_> = workload_series(&before.text).collect();
    assert!(MARKS.iter().all(|mark| before.iter().any(|line| line.contains(mark))), "{before:#?}");

    host.add_tenants_cgroups(cgroups);
    host.tree.add_like(LAST, &host.models[0]);
    // The second interval is the first in which the timer's plugins have every series of the tenant's.
    let mut intervals = BTreeSet::new();
    let after = eventually("the timer's plugins have seen it all twice", || {
        let text = daemon.get("/metrics");
        let mut lines = text.lines();
        let interval = lines
            .find(|line| line.starts_with("crunchstat_interval") && line.contains("neighbour0"));
        intervals.extend(interval.filter(|_| text.contains(LAST)).map(str::to_owned));
        (intervals.len() > 2).then_some(text)
    });
    let mut missing = before.clone();
    for line in workload_series(&after) {
        let is_neighbours = missing.remove(line);
        assert!(is_neighbours || !MARKS.iter().any(|mark| line.contains(mark)), "new: {line}");
    }
    assert!(missing.is_empty(), "lost: {missing:#?}\n{}", daemon.log());
    assert_no_plugin_failed(&after);
}

#[test]
fn no_seeded_tenant_changes_a_neighbours_series() {
    for seed in 0..4 {
        let _seed = PrintOnFailure(format!("seed {seed}"));
        let mut host = Host::new(seed);
        let containers = host.random.usize(1..20);
        host.list_tenants_containers(containers);
        let processes = host.random.u32(1..12);
        host.add_tenants_processes(processes);
        let cgroups = host.random.usize(100..600);
        let cap = if seed % 2 == 0 { "" } else { "max_workloads = 100" };
        let config = format!("interval = '500ms'\n{cap}");
        assert_neighbours_unchanged(&mut host, &config, cgroups);
    }
}

/// The dearest workload for its one place is a container with every file and 128 bytes of path.
#[test]
fn all_that_the_default_cap_admits_fits_the_default_limits() {
    let mut host = Host::new(0);
    for pid in 100..130 {
        host.tree.add_namespace(pid, 1024, 1);
        host.add_model(&format!("{pid}\n"));
    }
    let home = format!("tenant/{}", "n".repeat(55));
    for number in 0..10_600 {
        let model = host.models.get(number).unwrap_or(&host.models[0]);
        host.tree.add_like(&format!("{home}/{number:064x}"), model);
    }
    let cgroup = cgroup_of_512_mib();
    let engine = EngineDouble::new(host.containers.clone());
    let daemon = host.serve(&engine, cgroup.as_ref(), "interval = '5s'");
    eventually("the timer's plugins have all their series", || {
        daemon.get("/metrics/pai").contains("container_CPUPerc").then_some(())
    });
    let text = daemon.get("/metrics");
    let _log = PrintOnFailure(daemon.log());
    assert_no_plugin_failed(&text);
    assert!(MARKS.iter().all(|mark| text.contains(mark)));
    let workloads = text.lines().find_map(|line| line.strip_prefix("gaugelet_workloads "));
    assert!(workloads.unwrap().parse::<u32>().unwrap() > 10_490);
}
