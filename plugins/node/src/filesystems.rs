//! The space on each mounted filesystem.

use gaugelet_sdk::{Result, Setup};

use crate::Settings;
use crate::collectors::Collect;
use crate::matcher::Matcher;

const TABLE: &str = "machine:filesystems";

const FIGURES: [(&str, &str, &str); 6] = [
    ("size_bytes", "filesystem_size_bytes", "The filesystem's size."),
    ("free_bytes", "filesystem_free_bytes", "Its free space."),
    ("available_bytes", "filesystem_avail_bytes", "The free space that others than root can use."),
    ("inodes", "filesystem_files", "Its inodes."),
    ("free_inodes", "filesystem_files_free", "Those that are free."),
    ("read_only", "filesystem_readonly", "1 if it cannot be written to."),
];

pub fn filesystem(setup: &mut Setup, settings: &Settings) -> Result<Collect> {
    let mut text = |key| setup.reading::<str>(TABLE, key);
    let [device, kind, error, major, minor] =
        [text("device")?, text("type")?, text("error")?, text("major")?, text("minor")?];
    let figures = FIGURES.iter().map(|(key, ..)| setup.reading::<f64>(TABLE, key));
    let figures: Vec<_> = figures.collect::<Result<_>>()?;
    let mut excluded_points = Matcher::new("mount_point_exclude", &settings.mount_point_exclude)?;
    let mut excluded_types =
        Matcher::new("filesystem_type_exclude", &settings.filesystem_type_exclude)?;
    Ok(Box::new(move |snapshot, metrics| {
        for mount in snapshot.machine().rows(&device) {
            let text = |reading| mount.get(reading).unwrap_or_default();
            if excluded_types.matches(text(&kind)) || excluded_points.matches(mount.key()) {
                continue;
            }
            let labels = [
                ("device", text(&device)),
                ("mountpoint", mount.key()),
                ("fstype", text(&kind)),
                ("device_error", text(&error)),
            ];
            let has_failed = f64::from(mount.get(&error).is_some());
            metrics.gauge(
                "filesystem_device_error",
                "1 if its space could not be read.",
                &labels,
                has_failed,
            );
            for ((_, name, help), reading) in FIGURES.into_iter().zip(&figures) {
                metrics.gauge(name, help, &labels, mount.get(reading));
            }
            let labels = [labels[0], labels[1], ("major", text(&major)), ("minor", text(&minor))];
            metrics.gauge(
                "filesystem_mount_info",
                "Always 1, with its device's numbers.",
                &labels,
                1.0,
            );
        }
        snapshot.machine().rows(&device).next().map(drop)
    }))
}
