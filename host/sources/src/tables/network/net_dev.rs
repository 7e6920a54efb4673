//! Reading and parsing a network namespace's `net/dev`.
//!
//! ```text
//!  face |bytes    packets errs drop fifo frame compressed multicast|bytes    packets errs drop ...
//!   eth0:  315849    1172    0    0    0     0          0         0   315850    1173    0    0 ...
//! ```
//! <https://docs.kernel.org/networking/statistics.html#procfs>

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use gaugelet_cgroupfs::blocking;
use gaugelet_cgroupfs::descriptors::{OpenFile, Permit};
use gaugelet_cgroupfs::files::Buffer;
use gaugelet_model::health::Health;
use rustix::io::Errno;

use crate::inventory::Namespace;

/// The numbers of a line, in their order.
#[rustfmt::skip]
pub const COUNTERS: [&str; 16] = [
    "rx_bytes", "rx_packets", "rx_errors", "rx_dropped", "rx_fifo", "rx_frame", "rx_compressed", "rx_multicast",
    "tx_bytes", "tx_packets", "tx_errors", "tx_dropped", "tx_fifo", "tx_collisions", "tx_carrier", "tx_compressed",
];

/// A read that another thread can make.
pub enum Fetch {
    Reread(OpenFile),
    /// With a permit, the file stays open.
    Open(Namespace, Option<Permit>),
}

pub struct Fetched {
    pub text: String,
    pub open_file: Option<OpenFile>,
}

impl Fetch {
    fn run(self, buffer: &mut Buffer) -> io::Result<Fetched> {
        match self {
            Fetch::Reread(open_file) => {
                let text = buffer.read(&open_file.file)?.into_owned();
                Ok(Fetched { text, open_file: Some(open_file) })
            }
            Fetch::Open(namespace, permit) => {
                let file = File::open(&namespace.counters)?;
                if file.metadata()?.ino() != namespace.id {
                    // The process has moved to another namespace, or its pid has been reused.
                    return Err(Errno::SRCH.into());
                }
                let text = buffer.read(&file)?.into_owned();
                Ok(Fetched { text, open_file: permit.map(|permit| permit.keep(file)) })
            }
        }
    }
}

/// Makes the reads in turn. One that blocks gives an error, which has been reported.
pub fn fetch_each(
    fetches: Vec<Fetch>,
    path_of: impl Fn(usize) -> PathBuf,
    health: &Health,
) -> Vec<io::Result<Fetched>> {
    let results = blocking::read_each(fetches, path_of, Fetch::run, health);
    results.into_iter().map(|result| result.unwrap_or_else(|_| Err(blocking::error()))).collect()
}

/// One line for each interface.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().skip(2)
}

/// Returns the interface's name and its [`COUNTERS`].
pub fn parse_line(line: &str) -> Option<(&str, [u64; COUNTERS.len()])> {
    let (interface, rest) = line.rsplit_once(':')?;
    let mut tokens = rest.split_ascii_whitespace();
    let mut numbers = [0; COUNTERS.len()];
    for number in &mut numbers {
        *number = tokens.next()?.parse().ok()?;
    }
    Some((interface.trim_ascii(), numbers))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_needs_all_its_numbers() {
        let (interface, cells) =
            parse_line("  eth0:1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16").unwrap();
        assert_eq!((interface, cells[0], cells[8]), ("eth0", 1, 9));
        assert_eq!(parse_line("eth0: 1 2 3"), None);
        assert_eq!(parse_line("eth0: x 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16"), None);
    }
}
