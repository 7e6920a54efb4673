//! Memory and paging.

use gaugelet_sdk::{Result, Setup};

use crate::Settings;
use crate::collectors::Collect;
use crate::files::{Files, number};
use crate::matcher::Matcher;
use crate::metrics::Type;

/// Lines such as `Active(anon):  2020 kB` and `HugePages_Total:  0`.
pub fn meminfo(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let file = Files::new(setup, "/proc/meminfo")?;
    Ok(Box::new(move |snapshot, metrics| {
        for (key, rest) in file.text(snapshot)?.lines().filter_map(|line| line.split_once(':')) {
            let key = key.replace('(', "_").replace(')', "");
            let (name, value) = match rest.trim().strip_suffix(" kB") {
                Some(kib) => (format!("memory_{key}_bytes"), number(kib).map(|kib| kib * 1024.0)),
                None => (format!("memory_{key}"), number(rest.trim())),
            };
            metrics.gauge(&name, "The line of this name in /proc/meminfo.", &[], value);
        }
        Some(())
    }))
}

pub fn vmstat(setup: &mut Setup, settings: &Settings) -> Result<Collect> {
    let file = Files::new(setup, "/proc/vmstat")?;
    let mut fields = Matcher::new("vmstat_fields", &settings.vmstat_fields)?;
    Ok(Box::new(move |snapshot, metrics| {
        let lines = file.text(snapshot)?.lines().filter_map(|line| line.split_once(' '));
        for (key, value) in lines.filter(|(key, _)| fields.matches(key)) {
            let help = "The line of this name in /proc/vmstat.";
            metrics.set(Type::Untyped, &format!("vmstat_{key}"), help, &[], number(value));
        }
        Some(())
    }))
}
