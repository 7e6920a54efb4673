//! A recording may be anyone's, so a small file cannot take much memory. A large machine's still replays.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::support::binary::{Daemon, collecting, gaugelet};
use crate::support::jobs::ran;
use crate::support::scrape::Scrape;
use crate::support::stdout_of;
use crate::support::tree::Tree;

const ROOT: &str = r#""1":[["path","/"],["kind","root"]]"#;

fn frame(workloads: &str, tables: &str) -> String {
    format!(
        r#"{{"unix_nanos":1,"monotonic_nanos":2,"workloads":{{{workloads}}},"ended":[],"read_at_nanos":{{}},"tables":{{{tables}}}}}"#
    ) + "\n"
}

/// With one row, of the root.
fn table(name: &str, cells: &str) -> String {
    format!(r##""{name}":{{"columns":["#text"],"rows":[[1,"",false,[{cells}]]]}}"##)
}

/// Its first collection is sound.
fn recording(tree: &Tree, frames: &str) -> String {
    let mut packed = GzEncoder::new(Vec::new(), Compression::default());
    let header = r#"{"format":"gaugelet-recording","version":1}"#;
    writeln!(packed, "{header}\n{}{frames}{{\"end\":true}}", frame(ROOT, "")).unwrap();
    tree.write("recording", packed.finish().unwrap())
}

#[test]
fn a_small_file_takes_little_memory_however_it_is_packed() {
    let tree = Tree::empty();
    let of_cells = |cell: &str, count: usize| {
        frame("", &table("cgroup2:cpu.stat", &format!("{}0", cell.repeat(count))))
    };
    let of_text = |name: &str, text: &str| frame("", &table(name, &format!("\"{text}\"")));
    let attributes = |count: usize| r#"["a","b"],"#.repeat(count) + r#"["path","/a"]"#;
    let growing = (2..40).map(|id| frame(&format!(r#""{id}":[{}]"#, attributes(50_000)), ""));
    for (frames, said) in [
        (of_cells(r#"{"":0},"#, 300_000), "it is damaged"),
        (of_cells("0,", 8_000_000), "it is too large"),
        (of_cells(r#""a","#, 3_000_000), "it is too large"),
        (frame(&format!(r#""2":[{}]"#, attributes(2_000_000)), ""), "it is too large"),
        (of_text("cgroup2:cpu.stat", &"x".repeat(40 << 20)), "it is too large"),
        (growing.collect(), "it is too large"),
        (of_text("cgroup2:io.stat", &r"8:0 rios=1\n8:1 rios=1\n".repeat(400_000)), "is left out"),
        (of_text("cgroup2:cpuset.cpus.effective", &"0-8000,".repeat(5000)), "has ended"),
    ] {
        let file = recording(&tree, &frames);
        let plugins = ["--plugin", "containers", "--plugin", "crunchstat"];
        let daemon =
            Daemon::start(&[&["--replay", &file, "--interval", "1ms"], &plugins[..]].concat());
        daemon.wait_for_log("the recording has ended", 1);
        daemon.wait_for_log(said, 1);
        assert!(daemon.peak_memory() < 200, "{} MiB:\n{}", daemon.peak_memory(), daemon.log());
    }
}

/// Idle cgroups are all alike, so their recording packs better than any other real one.
#[test]
fn thousands_of_idle_cgroups_are_replayed_whole() {
    const CGROUPS: usize = 12_000;
    let tree = Tree::empty();
    let small = format!("{}/small", tree.root());
    let machine = crate::support::tree::fixture("v2");
    stdout_of(&mut collecting(&["record", &small, "--count", "1"], &["--root", &machine]));
    let text = stdout_of(std::process::Command::new("gzip").args(["-dc", &small]));
    let recorded: serde_json::Value = serde_json::from_str(text.lines().nth(1).unwrap()).unwrap();

    // Each gets the files that a real kernel gave one cgroup.
    let ids = 2..2 + CGROUPS;
    let workloads = ids.clone().map(|id| format!(r#""{id}":[["path","/{id}"],["parent","1"]]"#));
    let tables = recorded["tables"].as_object().unwrap().iter().filter_map(|(name, table)| {
        let last = table["rows"].as_array()?.last().filter(|_| name.starts_with("cgroup2:"))?;
        let cells = last[3].to_string();
        let rows: Vec<_> = ids.clone().map(|id| format!(r#"[{id},"",false,{cells}]"#)).collect();
        Some(format!(r##""{name}":{{"columns":["#text"],"rows":[{}]}}"##, rows.join(",")))
    });
    let tables: Vec<_> = tables.collect();
    assert!(tables.len() >= 20, "{}", tables.len());
    let file =
        recording(&tree, &frame(&workloads.collect::<Vec<_>>().join(","), &tables.join(",")));

    let config = tree.write("config.toml", "plugins.summary.limits.time = '5m'");
    let replay = ["once", "--replay", &file, "--plugin", "summary", "--config", &config];
    let said = ran(&mut gaugelet(&replay)).expect(0, "");
    assert!(!said.stderr.contains("too large"), "{}", said.stderr);
    let own = said.stdout.lines().filter(|line| line.starts_with("gaugelet_workloads "));
    assert_eq!(Scrape::parse(&own.collect::<String>()).value("gaugelet_workloads"), 12_001.0);
}
