//! The kernel's own counts, and the system's identity.

use gaugelet_sdk::{Result, Setup};

use crate::Settings;
use crate::collectors::Collect;
use crate::files::{Files, field, line, number, numbers};

const STAT: [(&str, &str, &str); 6] = [
    ("intr", "intr_total", "Interrupts served."),
    ("ctxt", "context_switches_total", "Context switches."),
    ("processes", "forks_total", "Processes and threads started."),
    ("btime", "boot_time_seconds", "When the machine started, in Unix seconds."),
    ("procs_running", "procs_running", "Threads that can run."),
    ("procs_blocked", "procs_blocked", "Threads that wait for I/O."),
];

/// A file, the line in it, and the family. A machine's CPUs are never all stalled.
const PRESSURE: [(&str, &str, &str); 6] = [
    ("cpu", "some", "pressure_cpu_waiting_seconds_total"),
    ("io", "some", "pressure_io_waiting_seconds_total"),
    ("io", "full", "pressure_io_stalled_seconds_total"),
    ("memory", "some", "pressure_memory_waiting_seconds_total"),
    ("memory", "full", "pressure_memory_stalled_seconds_total"),
    ("irq", "full", "pressure_irq_stalled_seconds_total"),
];

const UNAME: [&str; 6] = ["sysname", "release", "version", "machine", "nodename", "domainname"];

#[rustfmt::skip]
const OS_RELEASE: [&str; 12] = [
    "id", "id_like", "name", "build_id", "image_id", "image_version", "pretty_name", "variant",
    "variant_id", "version", "version_codename", "version_id",
];

pub fn stat(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let file = Files::new(setup, "/proc/stat")?;
    Ok(Box::new(move |snapshot, metrics| {
        let text = file.text(snapshot)?;
        for (key, name, help) in STAT {
            metrics.by_name(name, help, &[], field(text, key, 0));
        }
        Some(())
    }))
}

pub fn loadavg(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let file = Files::new(setup, "/proc/loadavg")?;
    Ok(Box::new(move |snapshot, metrics| {
        for (name, load) in
            ["load1", "load5", "load15"].into_iter().zip(numbers(file.text(snapshot)?))
        {
            metrics.gauge(name, "The load average over this many minutes.", &[], load?);
        }
        Some(())
    }))
}

pub fn entropy(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let files = Files::new(setup, "/proc/sys/kernel/random/{entropy_avail,poolsize}")?;
    Ok(Box::new(move |snapshot, metrics| {
        let bits = |file| number(files.get(snapshot, file)?);
        metrics.gauge(
            "entropy_available_bits",
            "Entropy in the kernel's pool.",
            &[],
            bits("entropy_avail")?,
        );
        metrics.gauge("entropy_pool_size_bits", "The size of that pool.", &[], bits("poolsize")?);
        Some(())
    }))
}

pub fn filefd(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let file = Files::new(setup, "/proc/sys/fs/file-nr")?;
    Ok(Box::new(move |snapshot, metrics| {
        let mut counts = numbers(file.text(snapshot)?);
        metrics.gauge("filefd_allocated", "Files that are open.", &[], counts.next()?);
        metrics.gauge("filefd_maximum", "The most files that can be open.", &[], counts.nth(1)?);
        Some(())
    }))
}

pub fn hung_tasks(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let file = Files::new(setup, "/proc/sys/kernel/hung_task_detect_count")?;
    Ok(Box::new(move |snapshot, metrics| {
        let count = number(file.text(snapshot)?)?;
        metrics.counter(
            "kernel_hung_tasks_total",
            "Tasks that the kernel has found hung.",
            &[],
            count,
        );
        Some(())
    }))
}

pub fn pressure(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let files = Files::new(setup, "/proc/pressure/{cpu,io,irq,memory}")?;
    Ok(Box::new(move |snapshot, metrics| {
        for (file, kind, name) in PRESSURE {
            let micros = files
                .get(snapshot, file)
                .and_then(|text| number(line(text, kind)?.split_once("total=")?.1));
            let help = "Time in which some tasks were waiting for this resource, or all were stalled on it.";
            metrics.counter(name, help, &[], micros.map(|micros| micros / 1e6));
        }
        files.each(snapshot).next().map(drop)
    }))
}

pub fn processes(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let limits = Files::new(setup, "/proc/sys/kernel/{pid_max,threads-max}")?;
    let processes = setup.reading::<f64>("machine:processes", "processes")?;
    let threads = setup.reading::<f64>("machine:processes", "threads")?;
    Ok(Box::new(move |snapshot, metrics| {
        let states: Vec<_> = snapshot.machine().rows(&processes).collect();
        states.first()?;
        for state in &states {
            metrics.gauge(
                "processes_state",
                "Processes in each state.",
                &[("state", state.key())],
                state.get(&processes),
            );
        }
        let total = |count| states.iter().map(|state| state.get(count)).sum::<Option<f64>>();
        let limit = |file| number(limits.get(snapshot, file)?);
        metrics.gauge("processes_pids", "Processes.", &[], total(&processes));
        metrics.gauge("processes_threads", "Threads.", &[], total(&threads));
        metrics.gauge("processes_max_processes", "The highest pid.", &[], limit("pid_max"));
        metrics.gauge(
            "processes_max_threads",
            "The most threads that can exist.",
            &[],
            limit("threads-max"),
        );
        Some(())
    }))
}

pub fn uname(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let parts = UNAME.into_iter().map(|key| Ok((key, setup.reading::<str>("machine:uname", key)?)));
    let parts: Vec<_> = parts.collect::<Result<_>>()?;
    Ok(Box::new(move |snapshot, metrics| {
        let labels = parts.iter().map(|(key, part)| Some((*key, snapshot.machine().get(part)?)));
        metrics.gauge(
            "uname_info",
            "Always 1, with what uname says.",
            &labels.collect::<Option<Vec<_>>>()?,
            1.0,
        );
        Some(())
    }))
}

pub fn os(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let files = [Files::new(setup, "/etc/os-release")?, Files::new(setup, "/usr/lib/os-release")?];
    Ok(Box::new(move |snapshot, metrics| {
        let text = files.iter().find_map(|file| file.text(snapshot))?;
        let value = |key: &str| {
            let mut pairs = text.lines().filter_map(|line| line.split_once('='));
            pairs
                .rfind(|(own, _)| own.eq_ignore_ascii_case(key))
                .map_or("", |(_, value)| value.trim_matches(['"', '\'']))
        };
        let labels = OS_RELEASE.map(|key| (key, value(key)));
        metrics.gauge("os_info", "Always 1, with what os-release says.", &labels, 1.0);
        let major_and_minor: Vec<_> = value("version_id").split('.').take(2).collect();
        metrics.gauge(
            "os_version",
            "The system's major and minor version.",
            &labels[..3],
            number(&major_and_minor.join(".")),
        );
        Some(())
    }))
}
