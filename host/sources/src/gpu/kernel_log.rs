//! Reading XIDs from the kernel's log. NVML may raise no event for the gravest, such as 79, 119 and 120.
//!
//! ```text
//! 4,1802,5140900,-;NVRM: Xid (PCI:0000:3b:00): 79, pid=1234, GPU has fallen off the bus.
//! ```
//! <https://www.kernel.org/doc/Documentation/ABI/testing/dev-kmsg>

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::bus::Address;

/// A read that has no room for the whole record fails.
const MAX_RECORD_BYTES: usize = 8192;
/// The limit for one call, so that a flood cannot hold up the samples.
const MAX_RECORDS_PER_READ: usize = 10_000;
/// A priority from this up has a facility other than the kernel's, and any program may have written it.
const FIRST_USER_PRIORITY: u32 = 8;

pub struct KernelLog(BufReader<File>);

pub struct LoggedXid {
    pub address: Address,
    pub code: u64,
}

impl KernelLog {
    /// Opens the log at its end, so earlier XIDs are not counted.
    pub fn open(root: &Path) -> io::Result<KernelLog> {
        let path = root.join("dev/kmsg");
        let mut file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        file.seek(SeekFrom::End(0))?;
        Ok(KernelLog(BufReader::with_capacity(MAX_RECORD_BYTES, file)))
    }

    /// The XIDs logged since the last call.
    pub fn new_xids(&mut self) -> Vec<LoggedXid> {
        let mut xids = Vec::new();
        for _ in 0..MAX_RECORDS_PER_READ {
            let mut record = Vec::new();
            match self.0.read_until(b'\n', &mut record) {
                Ok(1..) => xids.extend(parse(&String::from_utf8_lossy(&record))),
                // Records were overwritten, and the next read gives the oldest that is left.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
                Ok(0) | Err(_) => break,
            }
        }
        xids
    }
}

fn parse(record: &str) -> Option<LoggedXid> {
    let (header, text) = record.split_once(';')?;
    let priority: u32 = header.split(',').next()?.parse().ok()?;
    if priority >= FIRST_USER_PRIORITY {
        return None;
    }
    let (address, rest) = text.strip_prefix("NVRM: Xid (")?.split_once("): ")?;
    Some(LoggedXid {
        address: Address::parse(address.trim_start_matches("PCI:").split(' ').next()?)?,
        code: rest.split(',').next()?.trim().parse().ok()?,
    })
}
