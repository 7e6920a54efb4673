//! A case's machine as the real host can read it: a recording, or a directory tree and a Docker socket.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::case::{Case, Collection};
use crate::support::engine_double::EngineDouble;
use crate::support::tree::Tree;

pub struct Machine {
    /// The flags that make `once` read this machine.
    pub flags: Vec<String>,
    _tree: Tree,
    _engine: Option<EngineDouble>,
}

/// Values by row, and then by key.
type Rows = BTreeMap<String, BTreeMap<String, String>>;

#[derive(Default)]
struct Workload {
    name: String,
    attributes: BTreeMap<String, String>,
    tables: BTreeMap<String, Rows>,
    shared: BTreeSet<String>,
    log: Option<Log>,
    life: Life,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Life {
    #[default]
    Live,
    Ending {
        is_final: bool,
    },
    Gone,
}

/// A container's log, as a snapshot holds it.
#[derive(Default)]
struct Log {
    lines: Vec<String>,
    earlier_lines: u64,
    gaps: u64,
}

/// A workload's number is its index, so the first stands for the machine.
struct Workloads(Vec<Workload>);

impl Machine {
    pub fn of(case: &Case) -> Machine {
        if case.live { Machine::live(&case.collections[0]) } else { Machine::recorded(case) }
    }

    fn live(collection: &Collection) -> Machine {
        let mut workloads = Workloads::new();
        workloads.change(collection);
        let tree = Tree::v2(&[]);
        let mut containers = Vec::new();
        for workload in &workloads.0[1..] {
            let path = &workload.attributes["path"];
            tree.cgroup_files(&[(&format!("{path}/cgroup.procs"), "")]);
            for (table, rows) in &workload.tables {
                if let Some(file) = table.strip_prefix("cgroup2:") {
                    tree.cgroup_files(&[(&format!("{path}/{file}"), &file_text(rows))]);
                }
            }
            if let Some(id) = workload.attributes.get("container.id") {
                containers.push(json!({
                    "Id": id,
                    "Name": format!("/{}", workload.name),
                    "State": {"Status": "running", "Running": true},
                    "Logs": workload.tables.get("docker:logs").map(|rows| &rows[""]["tail"]),
                }));
            }
        }
        let engine = EngineDouble::new(containers);
        let flags = ["--root", tree.root(), "--docker", &engine.url, "--interval", "300ms"];
        Machine { flags: flags.map(str::to_owned).into(), _tree: tree, _engine: Some(engine) }
    }

    fn recorded(case: &Case) -> Machine {
        let mut file = GzEncoder::new(Vec::new(), Compression::fast());
        writeln!(file, "{}", json!({"format": "gaugelet-recording", "version": 2})).unwrap();
        let mut workloads = Workloads::new();
        for number in 0..case.collections.len().max(1) {
            workloads.change(case.collections.get(number).unwrap_or(&Collection::default()));
            writeln!(file, "{}", workloads.frame(number as u64 * 10_000_000_000)).unwrap();
        }
        writeln!(file, r#"{{"end":true}}"#).unwrap();
        let tree = Tree::empty();
        let recording = tree.write("case.rec", file.finish().unwrap());
        Machine { flags: vec!["--replay".to_owned(), recording], _tree: tree, _engine: None }
    }
}

impl Workloads {
    fn new() -> Workloads {
        Workloads(vec![Workload { name: "machine".to_owned(), ..Workload::default() }])
    }

    fn named(&mut self, name: &str) -> &mut Workload {
        if !self.0.iter().any(|workload| workload.name == name) {
            let mut attributes = BTreeMap::from([("path".to_owned(), name.to_owned())]);
            if !name.starts_with('/') {
                let id: String = name.bytes().map(|byte| format!("{byte:02x}")).collect();
                let id = format!("{id:0<64}");
                attributes.insert("path".to_owned(), format!("/docker/{id}"));
                attributes.insert("container.id".to_owned(), id);
                attributes.insert("container.name".to_owned(), name.to_owned());
            }
            self.0.push(Workload { name: name.to_owned(), attributes, ..Workload::default() });
        }
        self.0.iter_mut().find(|workload| workload.name == name).unwrap()
    }

    fn change(&mut self, collection: &Collection) {
        for workload in self.0.iter_mut().filter(|workload| workload.life != Life::Live) {
            workload.life = Life::Gone;
        }
        for [name, attribute, value] in collection.attributes.clone() {
            self.named(&name).attributes.insert(attribute, value);
        }
        for [name, table, row, key, value] in collection.readings.clone() {
            let rows = self.named(&name).tables.entry(table).or_default();
            rows.entry(row).or_default().insert(key, value);
        }
        for [name, table, row, text] in collection.files.clone() {
            let rows = self.named(&name).tables.entry(table).or_default();
            rows.entry(row).or_default().insert("#text".to_owned(), json!(text).to_string());
        }
        for [name, table] in collection.shared.clone() {
            self.named(&name).shared.insert(table);
        }
        for (name, lines, gaps) in &collection.missed {
            let log = self.named(name).log.get_or_insert_default();
            log.earlier_lines += std::mem::take(&mut log.lines).len() as u64 + lines;
            log.gaps += gaps;
        }
        for [name, line] in &collection.log {
            self.named(name).log.get_or_insert_default().lines.push(format!("{line}\n"));
        }
        for (names, is_final) in [(&collection.ended, true), (&collection.vanished, false)] {
            for name in names {
                let workload = self.named(name);
                workload.life = Life::Ending { is_final };
                workload.attributes.insert("final".to_owned(), is_final.to_string());
            }
        }
    }

    /// The rows of these workloads. A table that has lost its rows is still listed.
    fn tables(&self, workloads: &[(usize, &Workload)]) -> BTreeMap<String, Value> {
        let names = self.0.iter().flat_map(|workload| workload.tables.keys());
        let mut tables: BTreeMap<_, _> =
            names.map(|name| (name.clone(), table(name, workloads))).collect();
        let logs = workloads.iter().filter_map(|(id, workload)| {
            let log = workload.log.as_ref()?;
            Some(json!([id, "", false, [log.gaps, log.lines.concat(), id, log.earlier_lines]]))
        });
        let rows: Vec<_> = logs.collect();
        if !rows.is_empty() {
            let columns = ["gaps", "lines", "log_id", "missed_lines"];
            tables.insert("docker:logs".to_owned(), json!({"columns": columns, "rows": rows}));
        }
        tables
    }

    fn frame(&self, nanos: u64) -> Value {
        let all = || self.0.iter().enumerate();
        let (live, over): (Vec<_>, Vec<_>) = all().partition(|(_, one)| one.life == Life::Live);
        let ending: Vec<_> =
            over.iter().filter(|(_, one)| one.life != Life::Gone).copied().collect();
        let live_tables = self.tables(&live);
        json!({
            "unix_nanos": nanos,
            "monotonic_nanos": nanos,
            "workloads": attributes(&live[1..]),
            "ended": Vec::from_iter(over.iter().map(|(id, _)| id)),
            "read_at_nanos": BTreeMap::from_iter(live_tables.keys().map(|name| (name, nanos))),
            "tables": live_tables,
            "endings": [{"unix_nanos": nanos, "workloads": attributes(&ending), "tables": self.tables(&ending)}],
        })
    }
}

fn attributes(workloads: &[(usize, &Workload)]) -> Value {
    let each = workloads.iter().map(|(id, workload)| (id, Vec::from_iter(&workload.attributes)));
    json!(BTreeMap::from_iter(each))
}

/// A recording holds a cgroup file as its text, and any other table as cells.
fn table(name: &str, workloads: &[(usize, &Workload)]) -> Value {
    let mut columns = BTreeSet::new();
    let (mut recorded, mut final_rows, mut stale_rows) = (Vec::new(), Vec::new(), Vec::new());
    for (id, workload) in workloads {
        let Some(rows) = workload.tables.get(name) else { continue };
        let is_shared = workload.shared.contains(name);
        if name.starts_with("cgroup") {
            match workload.life {
                Life::Live => {}
                Life::Ending { is_final: true } if !is_shared => final_rows.push(recorded.len()),
                _ => stale_rows.push(recorded.len()),
            }
            columns.insert("#text");
            recorded.push(json!([id, "", is_shared, [file_text(rows)]]));
            continue;
        }
        for (row, cells) in rows {
            columns.extend(cells.keys().map(String::as_str));
            let cells = cells.values().map(|text| text.parse().unwrap_or_else(|_| json!(text)));
            recorded.push(json!([id, row, is_shared, Vec::<Value>::from_iter(cells)]));
        }
    }
    json!({"columns": columns, "rows": recorded, "final": final_rows, "stale": stale_rows})
}

/// A cgroup file, as the kernel lays it out.
fn file_text(rows: &Rows) -> String {
    let mut text = String::new();
    for (row, cells) in rows {
        for (key, value) in cells {
            text += &match (row.as_str(), key.as_str()) {
                ("", "") => format!("{value}\n"),
                ("", key) => format!("{key} {value}\n"),
                (row, key) => format!("{row} {key}={value}\n"),
            };
        }
    }
    text
}
