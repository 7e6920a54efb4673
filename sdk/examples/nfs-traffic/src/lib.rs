//! The traffic of the NFS mounts that each container has.
//!
//! ```text
//! device files:/export mounted on /data with fstype nfs4 statvers=1.1
//!         bytes:  1207640230 0 0 0 1210214218 0 295483 0
//! ```
//! The kernel counts for a mounted filesystem, and not for a process. So containers that share one
//! show the same figures, and a total takes `max by (export)`.

use gaugelet_sdk::{Family, NoSettings, Output, Plugin, Reading, Result, Setup, Snapshot};

struct NfsTraffic {
    mountstats: Reading<str>,
    read: Family,
    written: Family,
}

/// A mount's export, its mount point, and the bytes read from the server and written to it.
fn parse(section: &str) -> Option<(&str, &str, f64, f64)> {
    let (export, rest) = section.split_once(" mounted on ")?;
    let (mount_point, rest) = rest.split_once(" with fstype ")?;
    let rest = rest.strip_prefix("nfs")?;
    let counts = rest.lines().find_map(|line| line.trim_start().strip_prefix("bytes:"))?;
    let mut counts = counts.split_ascii_whitespace().skip(4).map(|count| count.parse().ok());
    Some((export, mount_point, counts.next()??, counts.next()??))
}

impl Plugin for NfsTraffic {
    type Settings = NoSettings;

    fn configure(_: NoSettings, setup: &mut Setup) -> Result<NfsTraffic> {
        Ok(NfsTraffic {
            mountstats: setup.reading("pid:mountstats", "#text")?,
            read: setup.counter("container_nfs_read_bytes_total", "Bytes read from the server.")?,
            written: setup.counter("container_nfs_written_bytes_total", "Bytes written to it.")?,
        })
    }

    fn collect(&mut self, snapshot: &Snapshot, output: &mut Output) -> Result<()> {
        for container in snapshot.containers() {
            let Some(text) =
                container.rows(&self.mountstats).find_map(|row| row.get(&self.mountstats))
            else {
                continue;
            };
            let sections = text.trim_start_matches("device ").split("\ndevice ");
            for (export, mount_point, read, written) in sections.filter_map(parse) {
                let labels =
                    container.labels().with(&[("export", export), ("mountpoint", mount_point)]);
                output.set(self.read, &labels, read);
                output.set(self.written, &labels, written);
            }
        }
        Ok(())
    }
}

gaugelet_sdk::export!(NfsTraffic);

#[cfg(test)]
mod tests {
    use gaugelet_sdk::testing::Harness;

    use super::*;

    #[test]
    fn only_an_nfs_mount_has_traffic() -> Result<()> {
        let mut harness = Harness::<NfsTraffic>::new("")?;
        let text = "device proc mounted on /proc with fstype proc\n\
            device files:/export mounted on /data with fstype nfs4 statvers=1.1\n\tage:\t9\n\tbytes:\t1 2 3 4 500 60 7 8\n\
            device nfsd mounted on /proc/fs/nfsd with fstype nfsd\n";
        harness.container("web").file("pid:mountstats", "7", text);
        let collected = harness.collect()?;
        assert_eq!(collected.get("container_nfs_read_bytes_total", &[]), Some(500.0));
        let labels = [("export", "files:/export"), ("mountpoint", "/data")];
        assert_eq!(collected.get("container_nfs_written_bytes_total", &labels), Some(60.0));
        Ok(())
    }
}
