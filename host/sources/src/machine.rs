//! Facts about the machine: its identity, CPUs, memory and block devices.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::device_stack::{Device, DeviceStack};
use gaugelet_cgroupfs::blocking::is_blocked;
use gaugelet_cgroupfs::files::{is_absence, names_in, read_text, read_texts};
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Cell, MACHINE, Table};

/// How long the facts that change only with hardware or an upgrade are kept.
const FACTS_KEPT: Duration = Duration::from_secs(60);

/// The numbers after a device's name: <https://docs.kernel.org/admin-guide/iostats.html>
const DISK_COLUMNS: [&str; 11] = [
    "reads",
    "reads_merged",
    "sectors_read",
    "read_ms",
    "writes",
    "writes_merged",
    "sectors_written",
    "write_ms",
    "in_flight",
    "io_ms",
    "weighted_io_ms",
];

/// Files of each CPU's `topology` directory. The last is text, and the others are numbers.
const TOPOLOGY: [&str; 6] =
    ["core_id", "die_id", "physical_package_id", "book_id", "drawer_id", SIBLINGS];
const SIBLINGS: &str = "thread_siblings_list";

pub struct Machine {
    root: PathBuf,
    facts: HashMap<&'static str, (Instant, Arc<Table>)>,
    stack: DeviceStack,
    /// Whether a file of the table being read has blocked.
    has_blocked: std::cell::Cell<bool>,
    health: Health,
}

impl Machine {
    pub fn new(root: &Path, health: Health) -> Machine {
        Machine {
            root: root.to_owned(),
            facts: HashMap::new(),
            stack: DeviceStack::default(),
            has_blocked: false.into(),
            health,
        }
    }

    pub fn read(&mut self, name: &'static str, columns: &BTreeSet<String>) -> Arc<Table> {
        if let Some((read_at, table)) = self.facts.get(&name)
            && read_at.elapsed() < FACTS_KEPT
            && table.columns().iter().eq(columns)
        {
            return table.clone();
        }
        let mut table = Table::new(columns);
        match name {
            "machine:info" => self.read_info(&mut table),
            "machine:cpus" => self.read_cpus(&mut table),
            "machine:dimms" => self.read_dimms(&mut table),
            "machine:meminfo" => self.read_meminfo(&mut table),
            "machine:vmstat" => self.read_vmstat(&mut table),
            _ => self.read_disks(&mut table),
        }
        let table = Arc::new(table);
        let is_fact = matches!(name, "machine:info" | "machine:cpus" | "machine:dimms");
        if !self.has_blocked.take() && is_fact {
            self.facts.insert(name, (Instant::now(), table.clone()));
        }
        table
    }

    /// A file's trimmed text, if it has any. Some identifiers are for root alone, which is no fault.
    fn text(&self, file: impl AsRef<Path>) -> Option<String> {
        let path = self.root.join(file);
        self.text_from(&path, read_text(&path))
    }

    fn text_from(&self, path: &Path, read: io::Result<String>) -> Option<String> {
        match read {
            Ok(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
            Err(error) if is_absence(&error) || error.kind() == io::ErrorKind::PermissionDenied => {
                None
            }
            Err(error) if is_blocked(&error) => {
                self.has_blocked.set(true);
                None
            }
            Err(error) => {
                self.health.error(format_args!("cannot read {}: {error}", path.display()));
                None
            }
        }
    }

    fn number(&self, file: impl AsRef<Path>) -> Cell {
        self.text(file).map_or(Cell::Absent, |text| Cell::number(&text))
    }

    fn line_after(&self, file: &str, prefix: &str) -> Option<String> {
        self.text(file)?.lines().find_map(|line| Some(line.strip_prefix(prefix)?.to_owned()))
    }

    fn read_info(&self, table: &mut Table) {
        let kernel = self.line_after("proc/version", "Linux version ");
        let system = ["etc/os-release", "usr/lib/os-release"]
            .iter()
            .find_map(|file| self.line_after(file, "PRETTY_NAME="));
        let texts = [
            ("kernel", kernel.and_then(|rest| Some(rest.split(' ').next()?.to_owned()))),
            ("os", system.map(|name| name.trim_matches(['"', '\'']).to_owned())),
            ("hostname", self.text("proc/sys/kernel/hostname")),
            (
                "machine_id",
                self.text("etc/machine-id").or_else(|| self.text("var/lib/dbus/machine-id")),
            ),
            ("system_uuid", self.text("sys/class/dmi/id/product_uuid")),
            ("boot_id", self.text("proc/sys/kernel/random/boot_id")),
            ("gaugelet_version", Some(env!("CARGO_PKG_VERSION").to_owned())),
        ];
        let numbers = [
            (
                "boot_time",
                self.line_after("proc/stat", "btime ")
                    .map_or(Cell::Absent, |time| Cell::number(&time)),
            ),
            (
                "dying_cgroups",
                ["sys/fs/cgroup/cgroup.stat", "sys/fs/cgroup/unified/cgroup.stat"]
                    .iter()
                    .find_map(|file| self.line_after(file, "nr_dying_descendants "))
                    .map_or(Cell::Absent, |count| Cell::number(&count)),
            ),
            ("clock_ticks", Cell::Unsigned(rustix::param::clock_ticks_per_second())),
            ("page_size", Cell::Unsigned(rustix::param::page_size() as u64)),
        ];
        let texts =
            texts.into_iter().map(|(name, text)| (name, text.map_or(Cell::Absent, Cell::text)));
        table.push_named(MACHINE, "", texts.chain(numbers));
    }

    /// Each CPU that is online has a line such as `cpu3 71 0 591` in `/proc/stat`, and `processor : 3` in `cpuinfo`.
    fn read_cpus(&self, table: &mut Table) {
        let text = self.text("proc/stat").or_else(|| self.text("proc/cpuinfo")).unwrap_or_default();
        let cpus = text.lines().filter_map(|line| match line.strip_prefix("processor") {
            Some(rest) => rest.rsplit(' ').next(),
            None => line.strip_prefix("cpu")?.split(' ').next(),
        });
        for cpu in cpus.filter(|cpu| cpu.parse::<u32>().is_ok()) {
            let topology = self.root.join(format!("sys/devices/system/cpu/cpu{cpu}/topology"));
            let paths = TOPOLOGY.map(|name| topology.join(name));
            let files = TOPOLOGY.into_iter().zip(&paths).zip(read_texts(&paths, &self.health));
            let cells = files.filter_map(|((name, path), read)| {
                let text = self.text_from(path, read)?;
                Some((name, if name == SIBLINGS { Cell::text(text) } else { Cell::number(&text) }))
            });
            table.push_named(MACHINE, cpu, cells);
        }
    }

    /// <https://docs.kernel.org/admin-guide/RAS/main.html#dimmx-or-rankx-directories>
    fn read_dimms(&self, table: &mut Table) {
        let base = Path::new("sys/devices/system/edac/mc");
        for controller in self.entries(base, "mc") {
            for dimm in self.entries(&base.join(&controller), "dimm") {
                let key = format!("{controller}/{dimm}");
                let kind = self
                    .text(base.join(&key).join("dimm_mem_type"))
                    .map_or(Cell::Absent, Cell::text);
                table.push_named(
                    MACHINE,
                    &key,
                    [("type", kind), ("size_mib", self.number(base.join(&key).join("size")))],
                );
            }
        }
    }

    fn entries(&self, directory: &Path, prefix: &str) -> BTreeSet<String> {
        names_in(&self.root.join(directory))
            .into_iter()
            .filter(|name| name.starts_with(prefix))
            .collect()
    }

    /// Lines such as `MemTotal:  24689764 kB`.
    fn read_meminfo(&self, table: &mut Table) {
        let text = self.text("proc/meminfo");
        self.health.set_up(text.is_some());
        let Some(text) = text else { return };
        let cells = text.lines().filter_map(|line| {
            let (key, rest) = line.split_once(':')?;
            Some((key, Cell::number(rest.split_ascii_whitespace().next()?)))
        });
        table.push_named(MACHINE, "", cells);
    }

    /// Lines such as `oom_kill 3`.
    fn read_vmstat(&self, table: &mut Table) {
        let Some(text) = self.text("proc/vmstat") else { return };
        let lines = text.lines().filter_map(|line| line.split_once(' '));
        table.push_named(MACHINE, "", lines.map(|(key, number)| (key, Cell::number(number))));
    }

    /// Lines such as `254 0 vda 45 0 16482 202 50 10 25728 334 0 452 585`.
    fn read_disks(&mut self, table: &mut Table) {
        let text = self.text("proc/diskstats").unwrap_or_default();
        let mut devices = Vec::new();
        let mut counters = Vec::new();
        for line in text.lines() {
            let mut fields = line.split_ascii_whitespace();
            if let (Some(major), Some(minor), Some(name)) =
                (fields.next(), fields.next(), fields.next())
            {
                devices.push(Device {
                    numbers: format!("{major}:{minor}"),
                    name: name.to_owned(),
                    is_used: fields.clone().any(|counter| counter != "0"),
                });
                counters.push(fields);
            }
        }
        let positions = self.stack.positions(&self.root, &devices);
        for ((device, position), counters) in devices.iter().zip(positions).zip(counters) {
            let about = [
                ("name", Cell::text(&device.name)),
                ("whole", Cell::Unsigned(position.is_whole.into())),
                ("covered_by", position.covered_by.clone()),
            ];
            let counters = DISK_COLUMNS.into_iter().zip(counters.map(Cell::number));
            table.push_named(MACHINE, &device.numbers, counters.chain(about));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_machine_files() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join("proc")).unwrap();
        for name in ["stat", "meminfo", "vmstat", "diskstats", "version"] {
            std::os::unix::fs::symlink("../text", root.path().join("proc").join(name)).unwrap();
        }
        let columns = ["MemTotal", "name", "reads", "kernel", "boot_time"].map(String::from).into();
        let seeds = [
            "MemTotal:  24 kB\n254 0 vda 45 0 16482 202\n",
            "cpu3 71\nprocessor : 3\nbtime 7\nLinux version 6.1 (a)",
        ];
        gaugelet_util::fuzz::text(&seeds, |text| {
            std::fs::write(root.path().join("text"), text).unwrap();
            for name in [
                "machine:info",
                "machine:cpus",
                "machine:meminfo",
                "machine:vmstat",
                "machine:disks",
            ] {
                Machine::new(root.path(), Health::new("test")).read(name, &columns);
            }
        });
    }
}
