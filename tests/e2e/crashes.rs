//! A daemon that is killed again and again loses nothing that it had shown as kept.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::binary::{Daemon, Running, collecting};
use crate::support::cgroups::Cgroup;
use crate::support::receiver_double::ReceiverDouble;
use crate::support::tree::Tree;
use crate::support::{PrintOnFailure, eventually, needs, own_address, stdout_of};

const KILLS: usize = 50;

struct Rig {
    tree: Tree,
    parent: Cgroup,
    /// Nothing listens at either until the last kill is over.
    samples_address: String,
    webhook_address: String,
}

impl Rig {
    /// Each daemon's samples have its number as the label `life`.
    fn serve(&self, life: usize) -> Command {
        let Rig { parent: Cgroup { path }, samples_address, webhook_address, .. } = self;
        let config = format!(
            "state_dir = 'state'
            interval = '200ms'
            workloads.include = [{{ path = '{path}/*' }}]
            plugins.report.settings.kinds = ['cgroup']
            push.interval = '100ms'
            push.labels.life = '{life}'
            push.to.samples.remote_write = 'http://{samples_address}'
            push.to.reports = {{ webhook = 'http://{webhook_address}', plugins = ['report'] }}"
        );
        let config = self.tree.write("config.toml", config);
        let flags = ["--config", &config, "--plugin", "report"];
        collecting(&["serve", "--listen", "127.0.0.1:0"], &flags)
    }

    /// Runs a short job in a cgroup of its own.
    fn run_job(&self, name: &str) {
        stdout_of(&mut self.parent.child(name).command(&["sleep", "0.02"]));
    }
}

fn reports(daemon: &Daemon) -> BTreeMap<String, Value> {
    let page = daemon.json("/api/v1/reports?limit=1000");
    let reports = page["reports"].as_array().unwrap().iter();
    reports.map(|report| (report["id"].as_str().unwrap().to_owned(), report.clone())).collect()
}

#[test]
fn fifty_kills_lose_no_report_that_was_shown_and_nothing_that_was_queued() {
    if !needs::root() {
        return;
    }
    let seed = std::env::var("PROPTEST_RNG_SEED").map_or(1, |seed| seed.parse().unwrap());
    let _seed = PrintOnFailure(format!("PROPTEST_RNG_SEED={seed}"));
    let mut random = fastrand::Rng::with_seed(seed);
    let mut pause = |most_millis| thread::sleep(Duration::from_millis(random.u64(..most_millis)));
    let (samples_address, webhook_address) = (own_address(), own_address());
    let rig = Rig { tree: Tree::empty(), parent: Cgroup::new(), samples_address, webhook_address };

    let mut shown = BTreeMap::new();
    let mut queued_samples = BTreeMap::new();
    let mut queued_lines = 0.0;
    for life in 0..KILLS {
        // Every third daemon dies while it starts, which is when it recovers its files.
        if life % 3 == 1 {
            let _killed = Running(rig.serve(life).stderr(Stdio::null()).spawn().unwrap());
            pause(300);
            continue;
        }
        let daemon = Daemon::spawn(rig.serve(life));
        let kept = reports(&daemon);
        assert!(shown.iter().all(|(id, report)| kept.get(id) == Some(report)), "life {life}");
        rig.run_job(&format!("first-{life}"));
        if life % 5 == 0 {
            eventually("a new report shows", || {
                (reports(&daemon).len() > kept.len()).then_some(())
            });
        }
        pause(150);
        rig.run_job(&format!("second-{life}"));
        pause(50);
        let scrape = daemon.scrape();
        shown.extend(reports(&daemon));
        let (_, log) = daemon.stop(Signal::KILL);
        assert!(!log.contains("damaged") && !log.contains("restart loses"), "{log}");
        queued_samples.insert(life, scrape.value("gaugelet_push_queued_samples"));
        queued_lines = scrape.value("gaugelet_push_queued_lines").max(queued_lines);
    }
    assert!(shown.len() > 5 && queued_lines > 5.0, "{} reports were shown", shown.len());

    let receiver = ReceiverDouble::at(&rig.samples_address);
    let webhook = ReceiverDouble::at(&rig.webhook_address);
    let daemon = Daemon::spawn(rig.serve(KILLS));
    let kept = reports(&daemon);
    assert!(shown.iter().all(|(id, report)| kept.get(id) == Some(report)));

    // No sample left the queue, so what a daemon counted is what it and the earlier ones pushed.
    let received = lives_of_samples(&receiver);
    assert!(received.is_sorted());
    for (life, queued) in queued_samples {
        let arrived = received.partition_point(|other| *other <= life);
        assert!(arrived as f64 >= queued, "life {life} queued {queued}, and {arrived} arrived");
    }

    rig.run_job("last");
    let sent = cgroups_of_reports_before_last(&webhook);
    let distinct = BTreeSet::from_iter(&sent).len();
    assert!(distinct as f64 >= queued_lines, "{distinct} of {queued_lines} arrived");
}

/// Accepts samples up to the last daemon's first, and returns the `life` of each. Like Prometheus,
/// it demands that each series' times rise.
fn lives_of_samples(receiver: &ReceiverDouble) -> Vec<usize> {
    let mut last_times = HashMap::new();
    let mut lives = Vec::new();
    while lives.last() != Some(&KILLS) {
        for mut sample in receiver.next().answer("204", b"").samples() {
            lives.push(sample.labels.remove("life").unwrap().parse().unwrap());
            let last_time = last_times.insert(sample.labels, sample.unix_millis);
            assert!(
                last_time < Some(sample.unix_millis),
                "out of order in life {:?}",
                lives.last()
            );
        }
    }
    lives
}

fn cgroups_of_reports_before_last(webhook: &ReceiverDouble) -> Vec<String> {
    let bodies = std::iter::repeat_with(|| webhook.next().answer("200", b"").body);
    let cgroups = bodies.flat_map(|body| {
        let reports = serde_json::Deserializer::from_slice(&body).into_iter::<Value>();
        Vec::from_iter(reports.map(|report| report.unwrap()["cgroup"].as_str().unwrap().to_owned()))
    });
    cgroups.take_while(|cgroup| !cgroup.ends_with("/last")).collect()
}
