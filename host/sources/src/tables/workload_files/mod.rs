//! Files of each workload's network namespace and of its processes.

mod descriptors;
mod fdinfo;

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gaugelet_cgroupfs::confined::read_whole;
use gaugelet_cgroupfs::file_rows::{Contents, FileRows};
use gaugelet_cgroupfs::files::{is_absence, names_in};
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Access, FileTable, Marks, Table, TableName, TableSpec};

use self::fdinfo::Fdinfo;
use crate::file_reads::{Budget, note_failure};
use crate::inventory::{Inventory, Tracked};
use crate::processes::{self, Process};
use crate::source::{Collection, LONG_DEADLINE, Setup, Source, SourceSpec, WORKLOAD_FILES_SOURCE};

pub const SOURCE: SourceSpec = SourceSpec { name: WORKLOAD_FILES_SOURCE, tables: TABLES, open };

const TABLES: &[TableSpec] =
    &[TableSpec::new("process:descriptors", Access::Everyone, &["open", "sockets"])];

/// Where AMD's driver has a directory for each process that computes on a card.
const KFD_PROCESSES: &str = "sys/class/kfd/kfd/proc";

/// One process's files, each with its sub-key.
type Rows = Vec<(String, Contents)>;

struct WorkloadFiles {
    /// Listed at most once in a collection.
    processes: Option<Vec<Process>>,
    fdinfo: Fdinfo,
    health: Health,
}

fn open(_: &Setup, health: Health) -> Box<dyn Source> {
    Box::new(WorkloadFiles { processes: None, fdinfo: Fdinfo::default(), health })
}

impl Source for WorkloadFiles {
    fn read(
        &mut self,
        name: &TableName,
        columns: &BTreeSet<String>,
        collection: &Collection,
    ) -> Table {
        let proc = collection.root.join("proc");
        let TableName::File(table) = name else {
            return descriptors::count(&self.processes(collection), &proc, columns, &self.health);
        };
        let mut rows = FileRows::new(table, columns);
        match table {
            FileTable::Network(file) => self.read_namespaces(&mut rows, file, collection),
            FileTable::Process(file) if file == "fdinfo" => {
                self.read_fdinfo(&mut rows, None, collection)
            }
            FileTable::Descriptors(target) => self.read_fdinfo(&mut rows, Some(target), collection),
            FileTable::Process(file) if file == "kfd" => self.read_kfd(&mut rows, collection),
            FileTable::Process(file) if file == "schedstat" => {
                self.read_schedstat(&mut rows, collection)
            }
            FileTable::Process(file) => self.read_process_file(&mut rows, file, collection),
            FileTable::Machine(_) => {}
        }
        rows.finish()
    }

    /// Each table has a bound of its own.
    fn deadline(&self) -> Option<Duration> {
        Some(LONG_DEADLINE)
    }

    fn begin(&mut self, _: &Collection) {
        self.processes = None;
    }

    fn unsubscribe(&mut self, table: &TableName, _: &Inventory) {
        match table {
            TableName::File(FileTable::Descriptors(target)) => self.fdinfo.forget(Some(target)),
            TableName::File(FileTable::Process(file)) if file == "fdinfo" => {
                self.fdinfo.forget(None)
            }
            _ => {}
        }
    }
}

impl WorkloadFiles {
    fn processes(&mut self, collection: &Collection) -> Vec<Process> {
        self.processes.get_or_insert_with(|| processes::list(collection, &self.health)).clone()
    }

    fn read_namespaces(&self, rows: &mut FileRows<'_>, file: &str, collection: &Collection) {
        let owners = collection.inventory.workloads().iter();
        let owners: Vec<_> = owners
            .filter_map(|tracked| Some((tracked, tracked.own_namespace()?.clone())))
            .collect();
        let namespaces: Vec<_> = owners.iter().map(|(_, namespace)| namespace.clone()).collect();
        let owned_file = file.to_owned();
        let results = Budget::new().read_each(
            &namespaces,
            |namespace| namespace.path_of(file),
            &self.health,
            move |namespace, budget| Ok(budget.charge(read_whole(namespace.open(&owned_file)?)?)),
        );
        for ((tracked, namespace), result) in owners.iter().zip(results) {
            let contents = match result {
                Ok(contents) => contents,
                Err(error) if note_failure(&error, || namespace.path_of(file), &self.health) => {
                    Contents::failed()
                }
                Err(_) => {
                    refresh_if_left(tracked);
                    continue;
                }
            };
            rows.push(tracked.id(), "", Marks::default(), &contents);
        }
    }

    fn read_process_file(&mut self, rows: &mut FileRows<'_>, file: &str, collection: &Collection) {
        let mut processes = self.processes(collection);
        // It is large, and the same for all the processes of a mount namespace.
        if file == "mountstats" {
            processes.dedup_by_key(|process| process.workload);
        }
        let (proc, file) = (collection.root.join("proc"), file.to_owned());
        let path_of = move |pid| proc.join(format!("{pid}/{file}"));
        self.push_each(rows, &processes, path_of, |path, pid, budget| {
            Ok(vec![(pid.to_string(), read_file(path, budget)?)])
        });
    }

    /// A process's own file counts only its first thread, so each thread has a row.
    fn read_schedstat(&mut self, rows: &mut FileRows<'_>, collection: &Collection) {
        let (processes, proc) = (self.processes(collection), collection.root.join("proc"));
        let path_of = move |pid| proc.join(format!("{pid}/task"));
        self.push_each(rows, &processes, path_of, |tasks, pid, budget| {
            let mut threads = Vec::new();
            for thread in processes::pids(tasks) {
                budget.check()?;
                match read_file(&tasks.join(format!("{thread}/schedstat")), budget) {
                    Err(error) if is_absence(&error) => {}
                    outcome => threads.push((format!("{pid}/{thread}"), outcome?)),
                }
            }
            Ok(threads)
        });
    }

    fn read_kfd(&mut self, rows: &mut FileRows<'_>, collection: &Collection) {
        let directory = collection.root.join(KFD_PROCESSES);
        let users = names_in(&directory);
        let mut processes = if users.is_empty() { Vec::new() } else { self.processes(collection) };
        processes.retain(|process| users.contains(&process.pid.to_string()));
        let path_of = move |pid: u32| directory.join(pid.to_string());
        self.push_each(rows, &processes, path_of, |path, pid, budget| {
            let files = names_in(path).into_iter().filter(|name| name.starts_with("vram_"));
            let read = |name| Ok((format!("{pid}/{name}"), read_file(&path.join(&name), budget)?));
            files.map(read).collect()
        });
    }

    fn read_fdinfo(&mut self, rows: &mut FileRows<'_>, target: Option<&str>, at: &Collection) {
        let processes = self.processes(at);
        let search = self.fdinfo.search_for(target, &processes);
        let proc = at.root.join("proc");
        let path_of = move |pid| proc.join(format!("{pid}/fdinfo"));
        self.push_each(rows, &processes, path_of, move |path, pid, budget| {
            search.read(path, pid, budget)
        });
    }

    /// Adds the rows that `read` gives for each process, or a failed row under its pid.
    fn push_each(
        &self,
        rows: &mut FileRows<'_>,
        processes: &[Process],
        path_of: impl Fn(u32) -> PathBuf,
        read: impl Fn(&Path, u32, &Budget) -> io::Result<Rows> + Send + Sync + 'static,
    ) {
        let turns = processes::in_turns(processes).into_iter();
        let inputs: Vec<_> = turns.map(|process| (process, path_of(process.pid))).collect();
        let results = Budget::new().read_each(
            &inputs,
            |(_, path)| path.clone(),
            &self.health,
            move |(process, path), budget| read(&path, process.pid, budget),
        );
        let mut results: Vec<_> = inputs.into_iter().zip(results).collect();
        results.sort_by_key(|((process, _), _)| *process);
        for ((process, path), result) in results {
            let files = match result {
                Ok(files) => files,
                Err(error) if is_failure(&error, &path, &self.health) => {
                    vec![(process.pid.to_string(), Contents::failed())]
                }
                Err(_) => continue,
            };
            for (key, contents) in files {
                rows.push(process.workload, &key, Marks::default(), &contents);
            }
        }
    }
}

/// As [`note_failure`]. Some processes are closed even to root, so a refusal is not counted.
fn is_failure(error: &io::Error, path: &Path, health: &Health) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied
        || note_failure(error, || path.to_owned(), health)
}

fn read_file(path: &Path, budget: &Budget) -> io::Result<Contents> {
    Ok(budget.charge(read_whole(File::open(path)?)?))
}

/// The process that a namespace was seen through may have gone, and the next collection finds another.
pub fn refresh_if_left(tracked: &Tracked) {
    if tracked.namespace().is_some_and(|namespace| !namespace.counters.exists()) {
        tracked.request_refresh();
    }
}
