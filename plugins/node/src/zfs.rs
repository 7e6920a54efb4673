//! ZFS. Most of its files have two lines of heading, and then a name, a type and a value on each.
//!
//! ```text
//! hits                            4    8772612
//! ```

use gaugelet_sdk::{Result, Setup};

use crate::Settings;
use crate::collectors::Collect;
use crate::files::{Files, numbers};
use crate::metrics::{Metrics, Pairs, Type};

/// A file, and its part of its families' names.
const MODULE_FILES: [(&str, &str); 11] = [
    ("abdstats", "abd"),
    ("arcstats", "arc"),
    ("dbufstats", "dbuf"),
    ("dmu_tx", "dmu_tx"),
    ("dnodestats", "dnode"),
    ("fm", "fm"),
    ("vdev_cache_stats", "vdev_cache"),
    ("vdev_mirror_stats", "vdev_mirror"),
    ("xuio_stats", "xuio"),
    ("zfetchstats", "zfetch"),
    ("zil", "zil"),
];
const POOL_STATES: [&str; 7] =
    ["online", "degraded", "faulted", "offline", "removed", "unavail", "suspended"];
/// The types of a signed and of an unsigned 64-bit number.
const NUMBER_TYPES: [&str; 2] = ["3", "4"];
const HELP: &str = "The ZFS statistic of this name.";

pub fn zfs(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let names = MODULE_FILES.map(|(file, _)| file).join(",");
    let module = Files::new(setup, &format!("/proc/spl/kstat/zfs/{{{names}}}"))?;
    let pools = Files::new(setup, "/proc/spl/kstat/zfs/*/{io,state,objset-*}")?;
    Ok(Box::new(move |snapshot, metrics| {
        for (file, part) in MODULE_FILES {
            report_named(module.get(snapshot, file).unwrap_or_default(), part, &[], metrics);
        }
        for (key, text) in pools.each(snapshot) {
            let (pool, file) = key.split_once('/')?;
            let pool = ("zpool", pool);
            if file == "state" {
                for state in POOL_STATES {
                    let is_in_it = f64::from(text.eq_ignore_ascii_case(state));
                    metrics.gauge(
                        "zfs_zpool_state",
                        "1 for the pool's state.",
                        &[pool, ("state", state)],
                        is_in_it,
                    );
                }
            } else if file == "io" {
                // It has one line of names, and one of values.
                let mut lines = text.lines().skip(1);
                for (name, value) in
                    lines.next()?.split_ascii_whitespace().zip(numbers(lines.next()?))
                {
                    metrics.set(Type::Untyped, &format!("zfs_zpool_{name}"), HELP, &[pool], value);
                }
            } else if let Some((.., dataset)) =
                named(text).find(|(name, ..)| *name == "dataset_name")
            {
                report_named(text, "zpool_dataset", &[pool, ("dataset", dataset)], metrics);
            }
        }
        module.each(snapshot).next().map(drop)
    }))
}

/// Each line's name, type and value. A dataset's name can hold spaces.
fn named(text: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    text.lines().skip(2).filter_map(|line| {
        let (name, rest) = line.split_once(' ')?;
        let (kind, value) = rest.trim_start().split_once(' ')?;
        Some((name, kind, value.trim()))
    })
}

fn report_named(text: &str, part: &str, labels: &Pairs, metrics: &mut Metrics<'_>) {
    for (name, _, value) in named(text).filter(|(_, kind, _)| NUMBER_TYPES.contains(kind)) {
        let name = format!("zfs_{part}_{}", name.replace('-', "_"));
        metrics.set(Type::Untyped, &name, HELP, labels, value.parse().ok());
    }
}
