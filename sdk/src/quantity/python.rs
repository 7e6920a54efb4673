//! Writes the Python layer's `quantities.py` from this crate's constants, and holds the two to the same figures.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::process::Command;

use serde_json::{Value, json};

use super::{Formula, possible_values};
use crate::testing::Harness;
use crate::{Measure, NoSettings, Output, Plugin, Quantity, Result, Setup, Snapshot};

const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/python");
const MANIFEST: &str = "name = 'all'\nversion = '1'\ntables = ['*']";
const HEAD: &str = r#""""Figures that mean the same on every cgroup version, for `Setup.measure`.

They need the tables `cgroup*` and `machine:*`, or those of their kind. Sizes are in bytes, and a limit that is not
set is None. So is a figure that cannot be true: one that is negative, has wrapped, or is clearly above its whole.
"""

# This file is written from the Rust SDK's constants, by `UPDATE=1 cargo test -p gaugelet-sdk`.
# fmt: off
from . import _rules as rules
from ._formula import AMOUNT, ANY, NANOSECONDS, Column, Computed, FirstOf
from .block_io import IO_READ_BYTES as IO_READ_BYTES
from .block_io import IO_WRITTEN_BYTES as IO_WRITTEN_BYTES
from .plugin import Quantity as Quantity
"#;
/// The others have their module's name before their own.
const OWN_NAMES: [(&str, &str); 6] = [
    ("MEMORY_ANONYMOUS", "ANONYMOUS_MEMORY"),
    ("MEMORY_INACTIVE_FILE", "INACTIVE_FILE"),
    ("MEMORY_WORKING_SET", "WORKING_SET"),
    ("MEMORY_OOM_KILLS", "OOM_KILLS"),
    ("MEMORY_OOM_EVENTS", "OOM_EVENTS"),
    ("TASKS_THREADS", "THREADS"),
];

struct Entry {
    name: String,
    doc: String,
    quantity: Quantity,
}

macro_rules! table {
    ($($module:ident: $($name:ident)*;)*) => {
        [$(entries(
            stringify!($module),
            include_str!(concat!("../", stringify!($module), ".rs")),
            &[$((stringify!($name), crate::$module::$name)),*],
        )),*]
    };
}

fn all() -> Vec<Entry> {
    let modules = table! {
        machine: MEMORY SWAP SWAP_USED OOM_KILLS CLOCK_TICKS;
        cpu: SECONDS USER_SECONDS SYSTEM_SECONDS PERIODS THROTTLED_PERIODS THROTTLED_SECONDS
            BURST_PERIODS BURST_SECONDS QUOTA_MICROS PERIOD_MICROS LIMIT WEIGHT;
        memory: USAGE PEAK WORKING_SET ANONYMOUS CACHE MAPPED_FILE ACTIVE_FILE INACTIVE_FILE DIRTY
            WRITEBACK UNEVICTABLE SWAP KERNEL LIMIT LIMIT_OR_RAM RESERVATION LIMIT_HITS OOM_KILLS
            OOM_GROUP_KILLS OOM_GROUP OOM_EVENTS;
        pressure: CPU_SOME CPU_FULL MEMORY_SOME MEMORY_FULL IO_SOME IO_FULL;
        tasks: PROCESSES THREADS THREAD_LIMIT;
        gpu: UTILIZATION MEMORY_USED MEMORY_TOTAL POWER;
        process_tree: USER_SECONDS SYSTEM_SECONDS ANONYMOUS LARGEST_RSS MAJOR_FAULTS READ_BYTES
            WRITTEN_BYTES;
    };
    modules.into_iter().flatten().collect()
}

fn entries(module: &str, source: &str, constants: &[(&str, Quantity)]) -> Vec<Entry> {
    let mut entries = Vec::new();
    for item in source.split("\n\n") {
        let Some((docs, rest)) = item.split_once("pub const ") else { continue };
        let Some((own, _)) = rest.split_once(": Quantity =") else { continue };
        let listed = constants.iter().find(|(name, _)| *name == own);
        let (_, quantity) = listed.unwrap_or_else(|| panic!("add {module}::{own} to the table"));
        let name = format!("{}_{own}", module.to_uppercase());
        let renamed = OWN_NAMES.iter().find(|(usual, _)| *usual == name);
        let doc = docs.replace("/// ", "").replace(['[', ']'], "").replace('\n', " ");
        entries.push(Entry {
            name: renamed.map_or(name, |(_, own)| own.to_string()),
            doc: doc.trim().to_owned(),
            quantity: *quantity,
        });
    }
    assert_eq!(entries.len(), constants.len(), "{module}");
    entries
}

/// A part that is one of the `earlier` quantities goes by its name.
fn expression(quantity: &Quantity, earlier: &[Entry]) -> String {
    let list = |parts: &[Quantity]| {
        let each = parts.iter().map(|part| {
            let is_same =
                |entry: &&Entry| expression(&entry.quantity, &[]) == expression(part, &[]);
            let named = earlier.iter().find(is_same);
            named.map_or_else(|| expression(part, earlier), |entry| entry.name.clone())
        });
        Vec::from_iter(each).join(", ")
    };
    let mut text = match quantity.formula {
        Formula::Column { table, key, row } => {
            let range = match possible_values(table).end {
                f64::INFINITY => "ANY",
                end if end == super::MAX_AMOUNT as f64 => "AMOUNT",
                _ => "NANOSECONDS",
            };
            let row = row.map(|row| format!(", {row:?}")).unwrap_or_default();
            format!("Column({table:?}, {key:?}, {range}{row})")
        }
        Formula::FirstOf(choices) => format!("FirstOf({})", list(choices)),
        Formula::Computed(parts, _) => {
            assert!(!quantity.rule.is_empty(), "a computed quantity needs `by_rule`");
            format!("Computed(rules.{}, {})", quantity.rule, list(parts))
        }
    };
    if quantity.divisor != 1.0 {
        write!(text, ".per({:?})", quantity.divisor).unwrap();
    }
    if quantity.root_only { text + ".for_root()" } else { text }
}

#[test]
fn pythons_table_is_that_of_the_constants() {
    let all = all();
    let mut text = HEAD.to_owned();
    for (index, Entry { name, doc, quantity }) in all.iter().enumerate() {
        let expression = expression(quantity, &all[..index]);
        write!(text, "\n{name} = {expression}\n\"\"\"{doc}\"\"\"\n").unwrap();
    }
    let file = format!("{PYTHON}/gaugelet/quantities.py");
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(&file, &text).unwrap();
    }
    assert!(std::fs::read_to_string(file).unwrap() == text, "run this test with UPDATE=1");
}

/// Writes one line for each workload, with all its figures.
struct Everything(Vec<Measure>);

impl Plugin for Everything {
    type Settings = NoSettings;

    fn configure(_: NoSettings, setup: &mut Setup) -> Result<Everything> {
        all()
            .iter()
            .map(|entry| setup.measure(&entry.quantity))
            .collect::<Result<_>>()
            .map(Everything)
    }

    fn collect(&mut self, snapshot: &Snapshot, output: &mut Output) -> Result<()> {
        for workload in snapshot.workloads() {
            let figures: Vec<_> = self.0.iter().map(|measure| workload.get(measure)).collect();
            output.line(
                &json!(figures.iter().map(|one| one.map(f64::to_bits)).collect::<Vec<_>>())
                    .to_string(),
            );
        }
        Ok(())
    }
}

const IN_PYTHON: &str = r#"
import json, struct, sys
import gaugelet
from gaugelet.testing import Harness
manifest, names, machines = json.load(sys.stdin)
bits = lambda figure: None if figure is None else struct.unpack("Q", struct.pack("d", figure))[0]

class Everything(gaugelet.Plugin):
    def __init__(self, settings, setup):
        self.measures = [setup.measure(getattr(gaugelet.quantities, name)) for name in names]

    def collect(self, snapshot, output):
        for workload in snapshot.workloads:
            print(json.dumps([bits(workload.get(measure)) for measure in self.measures]))

for cells in machines:
    harness = Harness(Everything, manifest=manifest)
    for path, table, row, key, value, is_shared in cells:
        made = harness.cgroup(path) if path else harness.machine
        made.set(table, key, value, row)
        if is_shared:
            made.share(table)
    harness.collect()
"#;

fn columns(quantity: &Quantity, found: &mut BTreeSet<[&'static str; 3]>) {
    match quantity.formula {
        Formula::Column { table, key, row } => _ = found.insert([table, row.unwrap_or(""), key]),
        Formula::FirstOf(parts) | Formula::Computed(parts, _) => {
            parts.iter().for_each(|part| columns(part, found));
        }
    }
}

#[test]
fn python_gives_the_same_figures_on_random_machines() -> Result<()> {
    const VALUES: [&str; 10] =
        ["0", "0", "1", "1", "3", "5000", "9000000", "max", "junk", "18446744073709551000"];
    let all = all();
    let mut used = BTreeSet::new();
    all.iter().for_each(|entry| columns(&entry.quantity, &mut used));
    let mut random = fastrand::Rng::with_seed(1);
    let (mut machines, mut expected) = (Vec::new(), Vec::new());
    for _ in 0..150 {
        let mut harness = Harness::<Everything>::with_manifest(MANIFEST, "")?;
        let mut cells = Vec::new();
        let lacks_v1 = random.bool();
        for path in ["", "/", "/a", "/b"] {
            for [table, row, key] in &used {
                let is_set = table.starts_with("machine:") == path.is_empty()
                    && !(lacks_v1 && table.starts_with("cgroup1"))
                    && (random.u8(..4) > 0 || *key == "MemTotal");
                if !is_set {
                    continue;
                }
                let value = VALUES[random.usize(..VALUES.len())];
                let is_shared = table.starts_with("cgroup") && random.u8(..30) == 0;
                let made = if path.is_empty() { harness.machine() } else { harness.cgroup(path) };
                made.set_in_row(table, row, key, value);
                if is_shared {
                    made.share(table);
                }
                cells.push(json!([path, table, row, key, value, is_shared]));
            }
        }
        machines.push(cells);
        expected.append(&mut harness.collect()?.lines);
    }

    let names: Vec<_> = all.iter().map(|entry| &entry.name).collect();
    let mut input = tempfile::tempfile()?;
    serde_json::to_writer(std::io::BufWriter::new(&input), &json!([MANIFEST, names, machines]))?;
    std::io::Seek::rewind(&mut input)?;
    let python = Command::new("python3")
        .args(["-B", "-c", IN_PYTHON])
        .current_dir(PYTHON)
        .stdin(input)
        .output()?;
    assert!(python.status.success(), "{}", String::from_utf8_lossy(&python.stderr));
    let given = String::from_utf8(python.stdout)?;
    assert_eq!(given.lines().count(), expected.len());
    let mut present = BTreeSet::<&String>::new();
    for (index, (python, rust)) in given.lines().zip(&expected).enumerate() {
        let [python, rust]: [Vec<Value>; 2] =
            [serde_json::from_str(python)?, serde_json::from_str(rust)?];
        for ((name, python), rust) in names.iter().zip(python).zip(rust) {
            assert_eq!(python, rust, "{name} in {}", json!(machines[index / 3]));
            present.extend(rust.is_number().then_some(*name));
        }
    }
    assert_eq!(present.len(), names.len(), "some quantities never had a figure");
    Ok(())
}
