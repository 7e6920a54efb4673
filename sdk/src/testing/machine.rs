//! The made-up machine.

use std::collections::{BTreeMap, BTreeSet};

pub(super) const LOGS: &str = "docker:logs";
/// The keys that follow a log's cursor, as they are when nothing is new.
pub(super) const EMPTY_LOG: [(&str, &str); 3] =
    [("lines", ""), ("missed_lines", "0"), ("gaps", "0")];

/// A reading's value. Numbers and text turn into one by themselves.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Given {
    /// A number or a text, as a kernel file would spell it.
    Present(String),
    /// A limit that is not set.
    Unlimited,
    /// No such reading.
    Absent,
    /// Unreadable or malformed.
    Failed,
}

impl<T: ToString> From<T> for Given {
    fn from(value: T) -> Given {
        Given::Present(value.to_string())
    }
}

/// A made-up workload. What is set stays until it is set again.
#[derive(Default)]
pub struct MadeUp {
    pub(super) id: u64,
    pub(super) attributes: Vec<(String, String)>,
    /// By table, then by sub-key, then by key.
    pub(super) tables: BTreeMap<String, BTreeMap<String, BTreeMap<String, Given>>>,
    /// The texts of its files, by table and then by sub-key.
    pub(super) files: BTreeMap<String, BTreeMap<String, String>>,
    pub(super) shared_tables: BTreeSet<String>,
    pub(super) has_ended: bool,
    pub(super) is_final: bool,
    path: String,
}

impl MadeUp {
    /// Its [number](crate::Workload::id), by which the attribute `network.owner` names it.
    /// A [restart](super::Harness::restart) changes the number, in that attribute too.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Sets any attribute, such as `container.image` or `env.JOB`.
    pub fn attribute(&mut self, name: &str, value: &str) -> &mut MadeUp {
        match self.attributes.iter_mut().find(|(known, _)| known == name) {
            Some((_, old)) => value.clone_into(old),
            None => self.attributes.push((name.to_owned(), value.to_owned())),
        }
        self
    }

    /// Sets a container label. As under the host, the plugin sees it only if it is an identity label
    /// such as `team`, or is [granted](super::Harness::grant_labels).
    pub fn label(&mut self, key: &str, value: &str) -> &mut MadeUp {
        self.attribute(&format!("label.{key}"), value)
    }

    /// Sets any reading, such as key `anon` of `cgroup2:memory.stat`. As under the host, a log's `tail` or
    /// a row of `network:traffic` reaches the plugin only in the collections after it has [requested](crate::Workload::request) it.
    pub fn set(&mut self, table: &str, key: &str, value: impl Into<Given>) -> &mut MadeUp {
        self.set_in_row(table, "", key, value)
    }

    /// Sets a reading in the row of a device, an interface or a card.
    pub fn set_in_row(
        &mut self,
        table: &str,
        row: &str,
        key: &str,
        value: impl Into<Given>,
    ) -> &mut MadeUp {
        self.tables
            .entry(table.to_owned())
            .or_default()
            .entry(row.to_owned())
            .or_default()
            .insert(key.to_owned(), value.into());
        self
    }

    /// Makes its readings in a table [shared](crate::Value::Shared), as the host does when it reads
    /// a file from a cgroup that holds other workloads too.
    pub fn share(&mut self, table: &str) -> &mut MadeUp {
        self.shared_tables.insert(table.to_owned());
        self
    }

    /// Takes away its rows in a table, as when a file is gone or its processes have left a GPU.
    pub fn remove_rows(&mut self, table: &str) -> &mut MadeUp {
        self.tables.remove(table);
        self.files.remove(table);
        self
    }

    /// Sets [`cpu::SECONDS`](crate::cpu::SECONDS).
    pub fn cpu_seconds(&mut self, seconds: f64) -> &mut MadeUp {
        self.set("cgroup2:cpu.stat", "usage_usec", (seconds * 1e6).round())
    }

    /// Sets [`memory::USAGE`](crate::memory::USAGE) and [`WORKING_SET`](crate::memory::WORKING_SET), in bytes.
    pub fn memory(&mut self, bytes: f64) -> &mut MadeUp {
        self.set("cgroup2:memory.current", "", bytes).set("cgroup2:memory.stat", "inactive_file", 0)
    }

    /// Sets [`memory::LIMIT`](crate::memory::LIMIT), in bytes.
    pub fn memory_limit(&mut self, bytes: impl Into<Given>) -> &mut MadeUp {
        self.set("cgroup2:memory.max", "", bytes)
    }

    /// Gives it a GPU. The card's own readings are the machine's, in the row `uuid` of `gpu:devices`.
    pub fn give_gpu(&mut self, uuid: &str) -> &mut MadeUp {
        self.set_in_row("gpu:allocations", uuid, "gpu", uuid)
    }

    /// Adds a line to its [log](crate::ContainerLog).
    pub fn log(&mut self, line: &str) -> &mut MadeUp {
        self.append_to_log("lines", |lines| format!("{lines}{line}\n"))
    }

    /// Makes the plugin [miss](crate::Missed) some lines of its log, and unknown amounts at some gaps.
    pub fn miss_log(&mut self, lines: u64, gaps: u64) -> &mut MadeUp {
        let add =
            |more: u64| move |count: &str| (count.parse::<u64>().unwrap_or(0) + more).to_string();
        self.append_to_log("missed_lines", add(lines)).append_to_log("gaps", add(gaps))
    }

    fn append_to_log(&mut self, key: &str, change: impl FnOnce(&str) -> String) -> &mut MadeUp {
        let cells = self.tables.entry(LOGS.to_owned()).or_default().entry(String::new());
        let cells = cells.or_default();
        for (key, nothing) in EMPTY_LOG {
            cells.entry(key.to_owned()).or_insert_with(|| nothing.into());
        }
        if let Some(Given::Present(text)) = cells.get_mut(key) {
            *text = change(text);
        }
        self
    }

    /// Moves the cursor past all that is in its log.
    pub(super) fn clear_log(&mut self) {
        let Some(cells) = self.tables.get_mut(LOGS).and_then(|rows| rows.get_mut("")) else {
            return;
        };
        for (key, nothing) in EMPTY_LOG {
            cells.entry(key.to_owned()).and_modify(|cell| *cell = nothing.into());
        }
    }

    /// Ends it. It is shown once more, with its cgroup's readings as [final](crate::Workload::is_final),
    /// and again after each collection that returns an error.
    pub fn end(&mut self) {
        self.attribute("final", "true");
        (self.has_ended, self.is_final) = (true, true);
    }

    /// Ends it as a cgroup that was removed before the host could read it again. No reading is final.
    pub fn vanish(&mut self) {
        self.attribute("final", "false");
        (self.has_ended, self.is_final) = (true, false);
    }

    /// [Ends](MadeUp::end) it with this exit status.
    pub fn exit(&mut self, code: i32) {
        let reason = if code == 0 { "completed" } else { "error" };
        self.attribute("exit.code", &code.to_string()).attribute("exit.reason", reason).end();
    }

    /// [Ends](MadeUp::end) it by the signal with this number.
    pub fn kill(&mut self, signal: i32) {
        self.exit(128 + signal);
        self.attribute("exit.signal", &signal.to_string()).attribute("exit.reason", "signal");
    }

    /// [Ends](MadeUp::end) it for want of memory.
    pub fn oom_kill(&mut self) {
        self.kill(9);
        self.attribute("exit.reason", "oom");
    }
}

pub(super) struct Machine {
    /// Sorted by id. The first stands for the machine.
    pub workloads: Vec<MadeUp>,
    last_id: u64,
}

impl Machine {
    pub fn new() -> Machine {
        let mut machine = MadeUp::default();
        machine.set("machine:info", "clock_ticks", 100).set(
            "machine:meminfo",
            "MemTotal",
            16 << 20,
        );
        Machine { workloads: vec![machine], last_id: 0 }
    }

    pub fn cgroup(&mut self, path: &str) -> &mut MadeUp {
        assert!(path.starts_with('/'), "a cgroup's path begins with `/`, and `{path}` does not");
        let known =
            self.workloads.iter().position(|workload| workload.path == path && !workload.has_ended);
        let index = known.unwrap_or_else(|| {
            let above = path
                .rsplit_once('/')
                .filter(|_| path != "/")
                .map(|(above, _)| if above.is_empty() { "/" } else { above });
            let parent = above.map(|above| self.cgroup(above).id);
            self.last_id += 1;
            let mut made = MadeUp { id: self.last_id, path: path.to_owned(), ..MadeUp::default() };
            made.attribute("path", path)
                .attribute("uid", &format!("made-up-{}", self.last_id))
                .attribute("kind", if parent.is_some() { "cgroup" } else { "root" });
            parent.map(|parent| made.attribute("parent", &parent.to_string()));
            self.workloads.push(made);
            self.workloads.len() - 1
        });
        &mut self.workloads[index]
    }

    pub fn renumber(&mut self) {
        self.workloads.retain(|workload| !workload.has_ended);
        let offset = self.last_id;
        for workload in &mut self.workloads[1..] {
            workload.id += offset;
            let references = workload
                .attributes
                .iter_mut()
                .filter(|(name, _)| name == "parent" || name == "network.owner");
            references.for_each(|(_, id)| {
                *id = id.parse::<u64>().map_or(id.clone(), |id| (id + offset).to_string())
            });
        }
        self.last_id += offset;
    }
}
