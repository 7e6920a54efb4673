//! Block devices.

use gaugelet_sdk::{Result, Setup};

use crate::Settings;
use crate::collectors::Collect;
use crate::files::{Files, number};
use crate::matcher::Matcher;
use crate::metrics::Metrics;

const SECTOR: f64 = 512.0;
const MILLISECOND: f64 = 1e-3;

/// The columns after a device's name, each with its unit: <https://docs.kernel.org/admin-guide/iostats.html>
const COLUMNS: [(&str, &str, f64); 17] = [
    ("disk_reads_completed_total", "Reads.", 1.0),
    ("disk_reads_merged_total", "Reads that were joined to another.", 1.0),
    ("disk_read_bytes_total", "Bytes read.", SECTOR),
    ("disk_read_time_seconds_total", "The time of all reads.", MILLISECOND),
    ("disk_writes_completed_total", "Writes.", 1.0),
    ("disk_writes_merged_total", "Writes that were joined to another.", 1.0),
    ("disk_written_bytes_total", "Bytes written.", SECTOR),
    ("disk_write_time_seconds_total", "The time of all writes.", MILLISECOND),
    ("disk_io_now", "Requests under way.", 1.0),
    ("disk_io_time_seconds_total", "Time with a request under way.", MILLISECOND),
    ("disk_io_time_weighted_seconds_total", "The time of all requests.", MILLISECOND),
    ("disk_discards_completed_total", "Discards.", 1.0),
    ("disk_discards_merged_total", "Discards that were joined to another.", 1.0),
    ("disk_discarded_sectors_total", "Sectors discarded.", 1.0),
    ("disk_discard_time_seconds_total", "The time of all discards.", MILLISECOND),
    ("disk_flush_requests_total", "Flushes.", 1.0),
    ("disk_flush_requests_time_seconds_total", "The time of all flushes.", MILLISECOND),
];

const ATA: [(&str, &str); 3] = [
    ("ID_ATA_WRITE_CACHE", "disk_ata_write_cache"),
    ("ID_ATA_WRITE_CACHE_ENABLED", "disk_ata_write_cache_enabled"),
    ("ID_ATA_ROTATION_RATE_RPM", "disk_ata_rotation_rate_rpm"),
];

/// What udev knows of a device, in lines such as `E:ID_MODEL=ST4000`.
struct Udev<'a>(&'a str);

pub fn diskstats(setup: &mut Setup, settings: &Settings) -> Result<Collect> {
    let file = Files::new(setup, "/proc/diskstats")?;
    let rotational = Files::new(setup, "/sys/block/*/queue/rotational")?;
    let udev = Files::new(setup, "/run/udev/data/b*")?;
    let mut excluded = Matcher::new("disk_exclude", &settings.disk_exclude)?;
    Ok(Box::new(move |snapshot, metrics| {
        for line in file.text(snapshot)?.lines() {
            let mut words = line.split_ascii_whitespace();
            let [major, minor, device] = [words.next()?, words.next()?, words.next()?];
            if excluded.matches(device) {
                continue;
            }
            for ((name, help, unit), word) in COLUMNS.into_iter().zip(words) {
                metrics.by_name(
                    name,
                    help,
                    &[("device", device)],
                    number(word).map(|count| count * unit),
                );
            }
            let udev_name = format!("b{major}:{minor}");
            let udev = Udev(udev.get(snapshot, &udev_name).unwrap_or_default());
            let serial =
                ["SCSI_IDENT_SERIAL", "ID_SERIAL_SHORT", "ID_SERIAL"].map(|key| udev.get(key));
            let labels = [
                ("device", device),
                ("major", major),
                ("minor", minor),
                ("path", udev.get("ID_PATH")),
                ("wwn", udev.get("ID_WWN")),
                ("model", udev.get("ID_MODEL")),
                ("serial", serial.into_iter().find(|one| !one.is_empty()).unwrap_or_default()),
                ("revision", udev.get("ID_REVISION")),
                ("rotational", rotational.get(snapshot, device).unwrap_or_default()),
            ];
            metrics.gauge("disk_info", "Always 1, with the device's identity.", &labels, 1.0);
            udev.report(device, metrics);
        }
        Some(())
    }))
}

impl<'a> Udev<'a> {
    /// Empty if it is not known.
    fn get(&self, key: &str) -> &'a str {
        let value = |line: &'a str| line.strip_prefix("E:")?.strip_prefix(key)?.strip_prefix('=');
        self.0.lines().find_map(value).unwrap_or_default()
    }

    fn report(&self, device: &str, metrics: &mut Metrics<'_>) {
        let filesystem = [
            ("type", "ID_FS_TYPE"),
            ("usage", "ID_FS_USAGE"),
            ("uuid", "ID_FS_UUID"),
            ("version", "ID_FS_VERSION"),
        ];
        let mapper = [
            ("name", "DM_NAME"),
            ("uuid", "DM_UUID"),
            ("vg_name", "DM_VG_NAME"),
            ("lv_name", "DM_LV_NAME"),
            ("lv_layer", "DM_LV_LAYER"),
        ];
        for (name, keys) in
            [("disk_filesystem_info", &filesystem[..]), ("disk_device_mapper_info", &mapper)]
        {
            let mut labels: Vec<_> =
                keys.iter().map(|(label, key)| (*label, self.get(key))).collect();
            if !labels[0].1.is_empty() {
                labels.push(("device", device));
                metrics.gauge(name, "Always 1, with what udev says of the device.", &labels, 1.0);
            }
        }
        for (key, name) in ATA {
            metrics.gauge(
                name,
                "What an ATA disk says of itself.",
                &[("device", device)],
                number(self.get(key)),
            );
        }
    }
}

pub fn nvme(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let controllers =
        Files::new(setup, "/sys/class/nvme/*/{cntlid,firmware_rev,model,serial,state}")?;
    let namespaces = Files::new(setup, "/sys/class/nvme/*/nvme*n*/{ana_state,nuse,size}")?;
    let block_sizes = Files::new(setup, "/sys/class/nvme/*/nvme*n*/queue/logical_block_size")?;
    Ok(Box::new(move |snapshot, metrics| {
        for (device, files) in controllers.directories(snapshot) {
            let mut labels =
                vec![("device", device), ("firmware_revision", files.text("firmware_rev"))];
            labels.extend(
                ["cntlid", "model", "serial", "state"].map(|file| (file, files.text(file))),
            );
            metrics.gauge(
                "nvme_info",
                "Always 1, with the controller's identity and state.",
                &labels,
                1.0,
            );
        }
        for (key, files) in namespaces.directories(snapshot) {
            let labels = [("device", key.split_once('/')?.0), ("nsid", key.rsplit_once('n')?.1)];
            let info = [labels[0], labels[1], ("ana_state", files.text("ana_state"))];
            metrics.gauge(
                "nvme_namespace_info",
                "Always 1, with the namespace's access state.",
                &info,
                1.0,
            );
            let block = block_sizes.get(snapshot, key).and_then(number);
            // `size` is in sectors whatever the block size, and `nuse` is in blocks.
            let size = files.number("size").map(|sectors| sectors * SECTOR);
            let used = files.number("nuse").zip(block).map(|(blocks, block)| blocks * block);
            for (name, bytes) in
                [("size", size), ("capacity", size), ("used", used), ("logical_block_size", block)]
            {
                metrics.gauge(
                    &format!("nvme_namespace_{name}_bytes"),
                    "A size of the namespace.",
                    &labels,
                    bytes,
                );
            }
        }
        controllers.each(snapshot).next().map(drop)
    }))
}
