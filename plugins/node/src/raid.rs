//! Software RAID.
//!
//! ```text
//! md6 : active raid1 sdb2[2](F) sdc[1](S) sda2[0]
//!       195310144 blocks [2/1] [U_]
//!       [=>...................]  recovery =  8.5% (16775552/195310144) finish=17.0min
//! ```

use gaugelet_sdk::{Result, Setup};

use crate::Settings;
use crate::collectors::Collect;
use crate::files::{Files, number};
use crate::metrics::Metrics;

/// A word of an array's progress line, and the state that it means.
const PROGRESS: [(&str, &str); 4] = [
    ("recovery", "recovering"),
    ("resync", "resync"),
    ("check", "check"),
    ("reshape", "reshaping"),
];
const STATES: [&str; 5] = ["active", "inactive", "recovering", "resync", "check"];

pub fn mdadm(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let file = Files::new(setup, "/proc/mdstat")?;
    let arrays = Files::new(setup, "/sys/block/md*/md/{degraded,raid_disks}")?;
    Ok(Box::new(move |snapshot, metrics| {
        let lines: Vec<_> = file.text(snapshot)?.lines().collect();
        for (index, line) in lines.iter().enumerate() {
            if let Some((device, members)) =
                line.split_once(" : ").filter(|(name, _)| name.starts_with("md"))
            {
                let details =
                    lines[index + 1..].iter().take_while(|line| line.starts_with([' ', '\t']));
                report(device.trim(), members, &Vec::from_iter(details.copied()), metrics)?;
            }
        }
        for (device, files) in arrays.directories(snapshot) {
            let labels = [("device", device)];
            metrics.gauge(
                "md_degraded",
                "Disks that the array lacks.",
                &labels,
                files.number("degraded"),
            );
            metrics.gauge(
                "md_raid_disks",
                "Disks of the whole array.",
                &labels,
                files.number("raid_disks"),
            );
        }
        Some(())
    }))
}

fn report(device: &str, members: &str, details: &[&str], metrics: &mut Metrics<'_>) -> Option<()> {
    let count = |mark| members.matches(mark).count() as f64;
    let blocks = number(details.first()?.split_ascii_whitespace().next()?)?;
    let mut state = members.split(' ').next()?;
    // An array without redundancy has no counts of its own, and needs all its disks.
    let (required, active) = match pair_in(details[0], '[', ']') {
        _ if state == "inactive" => (0.0, 0.0),
        Some(counts) => counts,
        None => (count("["), count("[")),
    };
    let mut synced = blocks;
    for line in &details[1..] {
        if let Some((_, doing)) = PROGRESS.iter().find(|(word, _)| line.contains(word)) {
            state = doing;
            synced = pair_in(line, '(', ')').map_or(0.0, |(done, _)| done);
        }
    }
    let labels = [("device", device)];
    for (state, disks) in [("active", active), ("failed", count("(F)")), ("spare", count("(S)"))] {
        metrics.gauge(
            "md_disks",
            "The array's disks in each state.",
            &[labels[0], ("state", state)],
            disks,
        );
    }
    for one in STATES {
        metrics.gauge(
            "md_state",
            "1 for the array's state.",
            &[labels[0], ("state", one)],
            f64::from(one == state),
        );
    }
    metrics.gauge("md_disks_required", "Disks that the array should have.", &labels, required);
    metrics.gauge("md_blocks", "The array's size in KiB.", &labels, blocks);
    metrics.gauge("md_blocks_synced", "The KiB that are in step.", &labels, synced);
    Some(())
}

/// The numbers of the first `[2/1]` or `(5/8)` on a line.
fn pair_in(line: &str, open: char, close: char) -> Option<(f64, f64)> {
    let (first, second) = line.split_once(open)?.1.split_once(close)?.0.split_once('/')?;
    Some((number(first)?, number(second)?))
}
