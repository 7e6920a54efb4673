//! The NFS client and server.
//!
//! ```text
//! rpc 1218785755 374636 1218815394
//! proc3 22 0 1061909262 48906 ...
//! ```

use gaugelet_sdk::{Result, Setup};

use crate::Settings;
use crate::collectors::Collect;
use crate::files::{Files, field, line, numbers};
use crate::metrics::Metrics;

// The operations in the order of their counts. A `-` is one that is not reported.
const V2: &str = "Null GetAttr SetAttr Root Lookup ReadLink Read WrCache Write Create Remove Rename \
    Link SymLink MkDir RmDir ReadDir FsStat";
const V3: &str = "Null GetAttr SetAttr Lookup Access ReadLink Read Write Create MkDir SymLink MkNod \
    Remove RmDir Rename Link ReadDir ReadDirPlus FsStat FsInfo PathConf Commit";
const CLIENT_V4: &str = "Null Read Write Commit Open OpenConfirm OpenNoattr OpenDowngrade Close \
    Setattr FsInfo Renew SetClientID SetClientIDConfirm Lock Lockt Locku Access Getattr Lookup \
    LookupRoot Remove Rename Link Symlink Create Pathconf StatFs ReadLink ReadDir ServerCaps \
    DelegReturn GetACL SetACL FsLocations ReleaseLockowner Secinfo FsidPresent ExchangeID \
    CreateSession DestroySession Sequence GetLeaseTime ReclaimComplete LayoutGet GetDeviceInfo \
    LayoutCommit LayoutReturn SecinfoNoName TestStateID FreeStateID GetDeviceList \
    BindConnToSession DestroyClientID Seek Allocate DeAllocate LayoutStats Clone";
const SERVER_V4: &str = "- - - Access Close Commit Create DelegPurge DelegReturn GetAttr GetFH Link \
    Lock Lockt Locku Lookup LookupRoot Nverify Open OpenAttr OpenConfirm OpenDgrd PutFH - - Read \
    ReadDir ReadLink Remove Rename Renew RestoreFH SaveFH SecInfo SetAttr SetClientID \
    SetClientIDConfirm Verify Write RelLockOwner";

/// A line, the position of a number on it, its family, and its label's name and value.
type Figure = (&'static str, usize, &'static str, (&'static str, &'static str));
const NO_LABEL: (&str, &str) = ("", "");

const CLIENT: [Figure; 6] = [
    ("net", 1, "nfs_packets_total", ("protocol", "udp")),
    ("net", 2, "nfs_packets_total", ("protocol", "tcp")),
    ("net", 3, "nfs_connections_total", NO_LABEL),
    ("rpc", 0, "nfs_rpcs_total", NO_LABEL),
    ("rpc", 1, "nfs_rpc_retransmissions_total", NO_LABEL),
    ("rpc", 2, "nfs_rpc_authentication_refreshes_total", NO_LABEL),
];
const SERVER: [Figure; 16] = [
    ("rc", 0, "nfsd_reply_cache_hits_total", NO_LABEL),
    ("rc", 1, "nfsd_reply_cache_misses_total", NO_LABEL),
    ("rc", 2, "nfsd_reply_cache_nocache_total", NO_LABEL),
    ("fh", 0, "nfsd_file_handles_stale_total", NO_LABEL),
    ("io", 0, "nfsd_disk_bytes_read_total", NO_LABEL),
    ("io", 1, "nfsd_disk_bytes_written_total", NO_LABEL),
    ("th", 0, "nfsd_server_threads", NO_LABEL),
    ("ra", 0, "nfsd_read_ahead_cache_size_blocks", NO_LABEL),
    ("ra", 11, "nfsd_read_ahead_cache_not_found_total", NO_LABEL),
    ("net", 1, "nfsd_packets_total", ("proto", "udp")),
    ("net", 2, "nfsd_packets_total", ("proto", "tcp")),
    ("net", 3, "nfsd_connections_total", NO_LABEL),
    ("rpc", 0, "nfsd_server_rpcs_total", NO_LABEL),
    ("rpc", 2, "nfsd_rpc_errors_total", ("error", "fmt")),
    ("rpc", 3, "nfsd_rpc_errors_total", ("error", "auth")),
    ("rpc", 4, "nfsd_rpc_errors_total", ("error", "cInt")),
];
const REQUESTS_HELP: &str = "NFS requests of each kind.";

pub fn client(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let file = Files::new(setup, "/proc/net/rpc/nfs")?;
    Ok(Box::new(move |snapshot, metrics| {
        let text = file.text(snapshot)?;
        report_figures(text, &CLIENT, metrics);
        for (name, version, methods) in
            [("proc2", "2", V2), ("proc3", "3", V3), ("proc4", "4", CLIENT_V4)]
        {
            for (method, count) in counts(text, name, methods) {
                metrics.counter(
                    "nfs_requests_total",
                    REQUESTS_HELP,
                    &[("proto", version), ("method", method)],
                    count,
                );
            }
        }
        Some(())
    }))
}

pub fn server(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let file = Files::new(setup, "/proc/net/rpc/nfsd")?;
    Ok(Box::new(move |snapshot, metrics| {
        let text = file.text(snapshot)?;
        report_figures(text, &SERVER, metrics);
        for (name, version, methods) in
            [("proc2", "2", V2), ("proc3", "3", V3), ("proc4ops", "4", SERVER_V4)]
        {
            let delegated =
                (version == "4").then(|| ("WdelegGetattr", field(text, "wdeleg_getattr", 0)));
            let counts = counts(text, name, methods).chain(delegated);
            for (method, count) in counts.filter(|(method, _)| !matches!(*method, "Null" | "-")) {
                metrics.counter(
                    "nfsd_requests_total",
                    REQUESTS_HELP,
                    &[("proto", version), ("method", method)],
                    count,
                );
            }
        }
        Some(())
    }))
}

fn report_figures(text: &str, figures: &[Figure], metrics: &mut Metrics<'_>) {
    for (line, index, name, label) in figures {
        metrics.by_name(
            name,
            "A figure of NFS's statistics.",
            &[*label],
            field(text, line, *index),
        );
    }
}

/// The first number on such a line is how many follow.
fn counts<'a>(
    text: &'a str,
    name: &str,
    methods: &'static str,
) -> impl Iterator<Item = (&'static str, Option<f64>)> + use<'a> {
    methods.split(' ').zip(numbers(line(text, name).unwrap_or_default()).skip(1))
}
