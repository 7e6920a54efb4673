//! Facts about the machine: its identity, CPUs, memory and block devices.

mod device_stack;
mod files;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::time::Duration;

use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Access, Cell, MACHINE, Table, TableName, TableSpec};

use self::device_stack::{Device, DeviceStack};
use self::files::Files;
use crate::source::{Collection, Source, SourceSpec};

pub const SOURCE: SourceSpec = SourceSpec {
    name: "machine",
    tables: TABLES,
    open: |_setup, health| Box::new(Machine::new(health)),
};

#[rustfmt::skip]
const TABLES: &[TableSpec] = &[
    TableSpec::new("machine:info", Access::Everyone, &[
        "kernel", "os", "hostname", "machine_id", "system_uuid", "boot_id", "gaugelet_version",
        "boot_time", "clock_ticks", "page_size", "dying_cgroups",
    ]),
    TableSpec::new("machine:cpus", Access::Everyone, &[
        "core_id", "die_id", "physical_package_id", "book_id", "drawer_id", "thread_siblings_list",
    ]),
    TableSpec::new("machine:dimms", Access::Everyone, &["type", "size_mib"]),
    TableSpec::new("machine:meminfo", Access::Everyone, &[
        "MemTotal", "MemFree", "MemAvailable", "Buffers", "Cached", "SwapCached", "SwapTotal",
        "SwapFree", "Active", "Active(anon)", "Active(file)", "Inactive", "Inactive(anon)",
        "Inactive(file)", "Unevictable", "Mlocked", "Zswap", "Zswapped", "Dirty", "Writeback",
        "WritebackTmp", "AnonPages", "Mapped", "Shmem", "KReclaimable", "SReclaimable", "Slab",
        "SUnreclaim", "KernelStack", "PageTables", "SecPageTables", "NFS_Unstable", "Bounce",
        "CommitLimit", "Committed_AS", "VmallocTotal", "VmallocUsed", "VmallocChunk", "Percpu",
        "HardwareCorrupted", "AnonHugePages", "ShmemHugePages", "FileHugePages", "ShmemPmdMapped",
        "FilePmdMapped", "HugePages_Total", "HugePages_Free", "HugePages_Rsvd", "HugePages_Surp",
        "Hugepagesize", "Hugetlb", "DirectMap4k", "DirectMap2M", "DirectMap1G",
    ]),
    TableSpec::new("machine:vmstat", Access::Everyone, &[
        "oom_kill", "pgfault", "pgmajfault", "pgpgin", "pgpgout", "pswpin", "pswpout",
    ]),
    TableSpec::new("machine:disks", Access::Everyone, &[
        "name", "whole", "covered_by", "reads", "reads_merged", "writes", "writes_merged",
        "sectors_read", "sectors_written", "read_ms", "write_ms", "io_ms", "weighted_io_ms",
        "in_flight",
    ]),
];

/// These change only with the hardware or an upgrade, so each read serves for a while.
const CACHED_TABLES: [&str; 3] = ["machine:info", "machine:cpus", "machine:dimms"];
const CACHE_LIFETIME: Duration = Duration::from_secs(60);

/// The numbers after a device's name: <https://docs.kernel.org/admin-guide/iostats.html>
#[rustfmt::skip]
const DISK_COUNTERS: [&str; 11] = [
    "reads", "reads_merged", "sectors_read", "read_ms",
    "writes", "writes_merged", "sectors_written", "write_ms",
    "in_flight", "io_ms", "weighted_io_ms",
];

/// Files of each CPU's `topology` directory. The last is text, and the others are numbers.
const TOPOLOGY: [&str; 6] =
    ["core_id", "die_id", "physical_package_id", "book_id", "drawer_id", SIBLINGS];
const SIBLINGS: &str = "thread_siblings_list";

pub struct Machine {
    cache: HashMap<&'static str, Table>,
    stack: DeviceStack,
    health: Health,
}

impl Source for Machine {
    fn read(
        &mut self,
        name: &TableName,
        columns: &BTreeSet<String>,
        collection: &Collection,
    ) -> Table {
        let TableName::Named(name) = name else { return Table::new(columns) };
        self.read_table(name, columns, &collection.root)
    }
}

impl Machine {
    pub fn new(health: Health) -> Machine {
        Machine { cache: HashMap::new(), stack: DeviceStack::default(), health }
    }

    pub fn read_table(
        &mut self,
        name: &'static str,
        columns: &BTreeSet<String>,
        root: &Path,
    ) -> Table {
        if let Some(table) = self.cache.get(name)
            && table.age() < CACHE_LIFETIME
            && table.columns().iter().eq(columns)
        {
            return table.clone();
        }
        let mut table = Table::new(columns);
        let mut files = Files { root, health: &self.health, has_blocked: false };
        match name {
            "machine:info" => read_info(&mut files, &mut table),
            "machine:cpus" => read_cpus(&mut files, &mut table),
            "machine:dimms" => read_dimms(&mut files, &mut table),
            "machine:meminfo" => read_meminfo(&mut files, &mut table),
            "machine:vmstat" => read_vmstat(&mut files, &mut table),
            "machine:disks" => read_disks(&mut files, &mut self.stack, &mut table),
            _ => {}
        }
        if CACHED_TABLES.contains(&name) && !files.has_blocked {
            self.cache.insert(name, table.clone());
        }
        table
    }
}

fn text(text: Option<impl Into<String>>) -> Cell {
    text.map_or(Cell::Absent, Cell::text)
}

fn number(text: Option<String>) -> Cell {
    text.map_or(Cell::Absent, |text| Cell::number(&text))
}

fn read_info(files: &mut Files<'_>, table: &mut Table) {
    let version = files.line_after(&["proc/version"], "Linux version ");
    let os = files.line_after(&["etc/os-release", "usr/lib/os-release"], "PRETTY_NAME=");
    let machine_id = files.text("etc/machine-id").or_else(|| files.text("var/lib/dbus/machine-id"));
    let cgroup_stat = ["sys/fs/cgroup/cgroup.stat", "sys/fs/cgroup/unified/cgroup.stat"];
    let cells = [
        ("kernel", text(version.as_deref().and_then(|rest| rest.split(' ').next()))),
        ("os", text(os.as_deref().map(|name| name.trim_matches(['"', '\''])))),
        ("hostname", text(files.text("proc/sys/kernel/hostname"))),
        ("machine_id", text(machine_id)),
        ("system_uuid", text(files.text("sys/class/dmi/id/product_uuid"))),
        ("boot_id", text(files.text("proc/sys/kernel/random/boot_id"))),
        ("gaugelet_version", Cell::text(env!("CARGO_PKG_VERSION"))),
        ("boot_time", number(files.line_after(&["proc/stat"], "btime "))),
        ("dying_cgroups", number(files.line_after(&cgroup_stat, "nr_dying_descendants "))),
        ("clock_ticks", Cell::Unsigned(rustix::param::clock_ticks_per_second())),
        ("page_size", Cell::Unsigned(rustix::param::page_size() as u64)),
    ];
    table.push_named(MACHINE, "", cells);
}

/// Each CPU that is online has a line such as `cpu3 71 0 591` in `/proc/stat`, and `processor : 3` in `cpuinfo`.
fn read_cpus(files: &mut Files<'_>, table: &mut Table) {
    let listing =
        files.text("proc/stat").or_else(|| files.text("proc/cpuinfo")).unwrap_or_default();
    let cpus = listing.lines().filter_map(|line| match line.strip_prefix("processor") {
        Some(rest) => rest.rsplit(' ').next(),
        None => line.strip_prefix("cpu")?.split(' ').next(),
    });
    for cpu in cpus.filter(|cpu| cpu.parse::<u32>().is_ok()) {
        let values = files.texts(&format!("sys/devices/system/cpu/cpu{cpu}/topology"), &TOPOLOGY);
        let cells = TOPOLOGY.into_iter().zip(values).map(|(name, value)| {
            (name, if name == SIBLINGS { text(value) } else { number(value) })
        });
        table.push_named(MACHINE, cpu, cells);
    }
}

/// <https://docs.kernel.org/admin-guide/RAS/main.html#dimmx-or-rankx-directories>
fn read_dimms(files: &mut Files<'_>, table: &mut Table) {
    let base = Path::new("sys/devices/system/edac/mc");
    for controller in files.names_starting(base, "mc") {
        for dimm in files.names_starting(&base.join(&controller), "dimm") {
            let key = format!("{controller}/{dimm}");
            let cells = [
                ("type", text(files.text(base.join(&key).join("dimm_mem_type")))),
                ("size_mib", number(files.text(base.join(&key).join("size")))),
            ];
            table.push_named(MACHINE, &key, cells);
        }
    }
}

/// Lines such as `MemTotal:  24689764 kB`. Every machine has the file, so the source is down without it.
fn read_meminfo(files: &mut Files<'_>, table: &mut Table) {
    let text = files.text("proc/meminfo");
    files.health.set_up(text.is_some());
    let Some(text) = text else { return };
    let cells = text.lines().filter_map(|line| {
        let (key, rest) = line.split_once(':')?;
        Some((key, Cell::number(rest.split_ascii_whitespace().next()?)))
    });
    table.push_named(MACHINE, "", cells);
}

/// Lines such as `oom_kill 3`.
fn read_vmstat(files: &mut Files<'_>, table: &mut Table) {
    let Some(text) = files.text("proc/vmstat") else { return };
    let lines = text.lines().filter_map(|line| line.split_once(' '));
    table.push_named(MACHINE, "", lines.map(|(key, number)| (key, Cell::number(number))));
}

/// Lines such as `254 0 vda 45 0 16482 202 50 10 25728 334 0 452 585`.
fn read_disks(files: &mut Files<'_>, stack: &mut DeviceStack, table: &mut Table) {
    let text = files.text("proc/diskstats").unwrap_or_default();
    let mut devices = Vec::new();
    let mut counters = Vec::new();
    for line in text.lines() {
        let mut fields = line.split_ascii_whitespace();
        if let Some(major) = fields.next()
            && let Some(minor) = fields.next()
            && let Some(name) = fields.next()
        {
            devices.push(Device {
                numbers: format!("{major}:{minor}"),
                name: name.to_owned(),
                is_used: fields.clone().any(|counter| counter != "0"),
            });
            counters.push(fields);
        }
    }
    let positions = stack.positions(files.root, &devices);
    for ((device, position), counters) in devices.iter().zip(positions).zip(counters) {
        let about = [
            ("name", Cell::text(&device.name)),
            ("whole", Cell::Unsigned(position.is_whole.into())),
            ("covered_by", position.covered_by.clone()),
        ];
        let counters = DISK_COUNTERS.into_iter().zip(counters.map(Cell::number));
        table.push_named(MACHINE, &device.numbers, counters.chain(about));
    }
}
