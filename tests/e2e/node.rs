//! The plugin `node` against node_exporter: its own test data, and the real program.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::{Command, Stdio};

use crate::support::binary::{Daemon, Running, collecting, let_collection_age, once, request};
use crate::support::guests::PROBE;
use crate::support::scrape::Scrape;
use crate::support::tree::{Tree, fixture};
use crate::support::{eventually, needs, own_address, repository, stdout_of};

type Identity = (String, BTreeMap<String, String>);

/// The families in use for which node_exporter's tree has no input, or its output no expectation.
const NOT_IN_TREE: [&str; 7] = [
    "node_filesystem_",
    "node_timex_",
    "node_uname_info",
    "node_time_seconds",
    "node_network_receive_",
    "node_network_transmit_",
    "node_scrape_collector_",
];

/// The series by name and labels, with empty labels dropped and each bound spelt alike.
fn series_of(text: &str) -> BTreeMap<Identity, f64> {
    let scrape = Scrape::parse(text);
    let all = scrape.select("{}").into_iter().map(|series| {
        let mut labels = series.labels.clone();
        labels.retain(|_, value| !value.is_empty());
        if let Some(bound) = labels.get_mut("le") {
            *bound = bound.parse::<f64>().unwrap().to_string();
        }
        ((series.name.clone(), labels), series.value)
    });
    all.filter(|((name, _), _)| !name.starts_with("gaugelet_")).collect()
}

fn types_of(text: &str) -> BTreeMap<&str, &str> {
    text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' ')).collect()
}

/// The series of the chosen families that only one side has, or that differ beyond rounding.
fn differences(
    ours: &BTreeMap<Identity, f64>,
    theirs: &BTreeMap<Identity, f64>,
    is_compared: impl Fn(&Identity) -> bool,
) -> Vec<String> {
    let all: BTreeSet<_> =
        ours.keys().chain(theirs.keys()).filter(|one| is_compared(one)).collect();
    let differing = all.into_iter().filter_map(|identity| {
        let (our, their) = (ours.get(identity), theirs.get(identity));
        let is_same =
            our.zip(their).is_some_and(|(our, their)| (our - their).abs() <= their.abs() * 1e-12);
        (!is_same).then(|| format!("{identity:?}: ours {our:?}, theirs {their:?}"))
    });
    differing.collect()
}

fn assert_same_types(ours: &str, theirs: &str) {
    let theirs = types_of(theirs);
    for (family, kind) in types_of(ours) {
        assert_eq!(kind, *theirs.get(family).unwrap_or(&kind), "{family}");
    }
}

/// The series in which node_exporter departs from the kernel. The manual gives the reasons.
fn is_wrong_upstream(name: &str, method: &str, is_in_input: bool) -> bool {
    match name {
        "node_nfs_requests_total" => {
            !is_in_input || matches!(method, "LayoutGet" | "GetDeviceInfo")
        }
        "node_md_degraded" => !is_in_input,
        _ => {
            matches!(name, "node_nvme_namespace_size_bytes" | "node_nvme_namespace_capacity_bytes")
        }
    }
}

#[test]
fn on_node_exporters_tree_each_series_equals_its_own() {
    let Some(data) = needs::upstream_data() else { return };
    let data = data.join("node_exporter");
    let tree = Tree::v2(&[]);
    stdout_of(
        Command::new("tar").arg("-xf").arg(data.join("root.tar.gz")).args(["-C", tree.root()]),
    );
    let expected = stdout_of(Command::new("gzip").arg("-dc").arg(data.join("e2e-output.txt.gz")));
    let expected = expected.replace("path=\"collector/fixtures/sys", "path=\"/sys");
    let in_use = fs::read_to_string(data.join("families-in-use.txt")).unwrap();
    let output = once(&[
        "--root",
        tree.root(),
        "--plugin",
        "node",
        "--set",
        "node.enable=interrupts,processes",
        "--set",
        "node.interface_exclude=^(dmz|int)$",
    ]);

    // node_exporter says 0 for a disk of which the tree does not say whether it rotates.
    let [ours, theirs] =
        [&output, &expected].map(|text| series_of(&text.replace(",rotational=\"0\"", "")));
    let our_families = types_of(&output);
    let is_compared = |(name, labels): &Identity| {
        let label = |key: &str| labels.get(key).map_or("", String::as_str);
        (our_families.contains_key(name.as_str()) || in_use.lines().any(|one| one == name))
            && !NOT_IN_TREE.iter().any(|start| name.starts_with(start) && name != "node_network_transmit_queue_length")
            // Upstream's run leaves these out with flags, and its default leaves out `MaxConn`.
            && label("device") != "nope"
            && !label("chip").contains("bogus")
            && name != "node_netstat_Tcp_MaxConn"
            && !is_wrong_upstream(name, label("method"), ours.contains_key(&(name.clone(), labels.clone())))
    };
    let different = differences(&ours, &theirs, is_compared);
    assert!(different.is_empty(), "{}", different.join("\n"));
    let scrape = Scrape::parse(&output);
    assert_eq!(scrape.select("node_nfs_requests_total").len(), 18 + 22 + 48);
    assert_eq!(scrape.value(r#"node_nfs_requests_total{method="GetDeviceInfo"}"#), 90.0);
    assert_eq!(scrape.value("node_nvme_namespace_size_bytes"), 3_906_250_000.0 * 512.0);
    assert!(ours.keys().filter(|one| is_compared(one)).count() > 1500);
    assert_same_types(&output, &expected);
}

#[test]
fn node_exporters_textfile_samples_give_its_results() {
    let Some(data) = needs::upstream_data() else { return };
    let samples = data.join("node_exporter/textfile");
    let tree = Tree::v2(&[]);
    stdout_of(Command::new("cp").arg("-r").arg(&samples).arg(tree.path("textfile")));
    let results = fs::read_dir(&samples)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let cases: Vec<_> =
        results.filter_map(|file| Some(file.strip_suffix(".out")?.to_owned())).collect();
    assert!(cases.len() > 10);
    for case in cases {
        let setting =
            format!("node.textfile_directories=/textfile/{}", case.replace("glob_", "*_"));
        let flags = ["--set", "node.disable=*", "--set", "node.enable=textfile", "--set", &setting];
        let output = once(&[&["--root", tree.root(), "--plugin", "node"], &flags[..]].concat());
        let expected = fs::read_to_string(samples.join(format!("{case}.out"))).unwrap();
        let mut ours = series_of(&output);
        // Upstream's test gives every file the time 1.
        ours.iter_mut()
            .filter(|((name, _), _)| name == "node_textfile_mtime_seconds")
            .for_each(|(_, time)| *time = 1.0);
        let mut theirs = series_of(&expected.replace("fixtures/textfile", "/textfile"));
        // node_exporter makes up a sum and a count of 0 for one summary that has neither.
        theirs.retain(|(_, labels), value| {
            *value != 0.0 || labels.get("handler").is_none_or(|name| name != "foo")
        });
        assert_eq!(
            differences(&ours, &theirs, |(name, _)| !name.starts_with("node_scrape_")),
            [""; 0],
            "{case}"
        );
        // That summary's series have different quantiles, so they are passed on untyped.
        if !case.contains("extra_dimension") || case.starts_with("histogram") {
            assert_same_types(&output, &expected);
        }
    }
}

/// A real node_exporter with the plugin's collectors and exclusions.
fn node_exporter(address: &str) -> Option<Running> {
    let mut command =
        Command::new(needs::client("prometheus-node-exporter/usr/bin/prometheus-node-exporter")?);
    command.args(["--web.listen-address", address, "--collector.disable-defaults"]);
    let collectors = "arp bonding conntrack cpu cpufreq diskstats dmi edac entropy filefd filesystem hwmon infiniband \
        interrupts loadavg mdadm meminfo netclass netdev netstat nfs nfsd nvme os powersupplyclass pressure rapl \
        schedstat sockstat softnet stat thermal_zone time timex udp_queues uname vmstat xfs zfs netclass.ignore-invalid-speed";
    command.args(collectors.split(' ').map(|name| format!("--collector.{name}")));
    let manifest: toml::Table =
        fs::read_to_string(repository().join("plugins/node/plugin.toml")).unwrap().parse().unwrap();
    for (flag, setting) in [
        ("diskstats.device-exclude", "disk_exclude"),
        ("filesystem.mount-points-exclude", "mount_point_exclude"),
        ("filesystem.fs-types-exclude", "filesystem_type_exclude"),
        ("netdev.device-exclude", "interface_exclude"),
    ] {
        command.arg(format!(
            "--collector.{flag}={}",
            manifest["settings"][setting]["default"].as_str().unwrap()
        ));
    }
    Some(Running(command.stderr(Stdio::null()).spawn().unwrap()))
}

#[test]
fn every_family_that_a_real_node_exporter_gives_too_agrees() {
    let address = own_address();
    let Some(_exporter) = node_exporter(&address) else { return };
    let theirs = || {
        eventually("node_exporter answers", || {
            String::from_utf8(request(&format!("http://{address}/metrics"), &[]).ok()?.body).ok()
        })
    };
    let daemon = Daemon::start(&["--plugin", "node", "--set", "node.enable=interrupts"]);
    let (ours, first) = (daemon.scrape().text, theirs());
    assert_same_types(&ours, &first);
    let (our_families, their_families) = (types_of(&ours), types_of(&first));
    let is_shared = |(name, _): &Identity| {
        our_families.contains_key(name.as_str())
            && their_families.contains_key(name.as_str())
            && !name.starts_with("node_scrape_")
    };
    // Later releases of node_exporter added these labels.
    let as_of_its_release = |text: &str| {
        let mut all = Vec::from_iter(series_of(text));
        for ((_, labels), _) in &mut all {
            labels.retain(|name, _| {
                !["rotational", "adminstate", "cntlid", "device_error"].contains(&name.as_str())
            });
        }
        BTreeMap::from_iter(all)
    };
    let mut unsettled: BTreeSet<_> = as_of_its_release(&ours)
        .into_keys()
        .chain(series_of(&first).into_keys())
        .filter(is_shared)
        .collect();
    assert!(unsettled.len() > 300, "{unsettled:?}");

    // The machine changes, so a series agrees once it lies between two of node_exporter's, give or take 2 %.
    let mut last = String::new();
    for _ in 0..40 {
        let_collection_age();
        let (before, ours, after) =
            (series_of(&theirs()), as_of_its_release(&daemon.scrape().text), series_of(&theirs()));
        unsettled.retain(|one| match [&before, &ours, &after].map(|side| side.get(one).copied()) {
            [Some(before), Some(ours), Some(after)] => {
                let slack = if one.0.ends_with("_total") { 1e-9 } else { 0.02 } * after.abs();
                !(before.min(after) - slack..=before.max(after) + slack).contains(&ours)
            }
            values => values != [None; 3],
        });
        if unsettled.is_empty() {
            return;
        }
        last = differences(&ours, &after, |one| unsettled.contains(one)).join("\n");
    }
    panic!("{last}");
}

#[test]
fn the_families_in_use_that_no_tree_has_come_from_this_machine() {
    let Some(data) = needs::upstream_data() else { return };
    let in_use = fs::read_to_string(data.join("node_exporter/families-in-use.txt")).unwrap();
    let output = once(&[
        "--plugin",
        "node",
        "--set",
        "node.enable=tcpstat",
        "--set",
        "node.filesystem_type_exclude=^$",
    ]);
    let is_live = |name: &&str| {
        NOT_IN_TREE.iter().any(|start| name.starts_with(start)) || name.starts_with("node_tcp_")
    };
    let ours = types_of(&output);
    let missing: Vec<_> =
        in_use.lines().filter(is_live).filter(|name| !ours.contains_key(name)).collect();
    assert_eq!(missing, [""; 0]);
}

#[test]
fn it_is_off_until_it_is_asked_for_and_doctor_says_so() {
    let root = fixture("v2");
    assert!(!once(&["--root", &root]).contains("\nnode_"));
    let doctor = stdout_of(&mut collecting(&["doctor"], &["--root", &root]));
    assert!(doctor.contains("[plugins.node] enabled = true"), "{doctor}");
    let tree = Tree::empty();
    let config = tree.write("config.toml", "[plugins.node]\nenabled = true");
    assert!(
        once(&["--root", &root, "--config", &config]).contains("\nnode_memory_MemTotal_bytes ")
    );
}

#[test]
fn a_sites_own_plugin_of_that_name_still_loads() {
    let tree = Tree::v2(&[]);
    let config = tree.write("config.toml", format!("plugins.node.file = {:?}", *PROBE));
    assert!(once(&["--root", tree.root(), "--config", &config]).contains("\nprobe_calls_total"));
}
