//! What the kernel tells through system calls and no file: `uname` and `adjtimex`.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::io;

use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Access, Cell, MACHINE, Table, TableName, TableSpec};

use crate::source::{Collection, Source, SourceSpec};

pub const SOURCE: SourceSpec = SourceSpec {
    name: "kernel",
    tables: TABLES,
    open: |_setup, health| Box::new(Kernel { health }),
};

const UNAME_KEYS: [&str; 6] =
    ["sysname", "nodename", "release", "version", "machine", "domainname"];

/// The call's result, and then the fields of <https://man7.org/linux/man-pages/man2/adjtimex.2.html>.
#[rustfmt::skip]
const TIMEX_KEYS: [&str; 17] = [
    "state", "offset", "freq", "maxerror", "esterror", "status", "constant", "tick", "ppsfreq",
    "jitter", "shift", "stabil", "jitcnt", "calcnt", "errcnt", "stbcnt", "tai",
];

const TABLES: &[TableSpec] = &[
    TableSpec::new("machine:uname", Access::Everyone, &UNAME_KEYS),
    TableSpec::new("machine:timex", Access::Everyone, &TIMEX_KEYS),
];

struct Kernel {
    health: Health,
}

impl Source for Kernel {
    fn read(&mut self, name: &TableName, columns: &BTreeSet<String>, _: &Collection) -> Table {
        let mut table = Table::new(columns);
        if *name == TableName::Named("machine:uname") {
            table.push_named(MACHINE, "", UNAME_KEYS.into_iter().zip(uname()));
            return table;
        }
        match timex() {
            Ok(numbers) => {
                let cell =
                    |number| u64::try_from(number).map_or(Cell::Signed(number), Cell::Unsigned);
                table.push_named(MACHINE, "", TIMEX_KEYS.into_iter().zip(numbers.map(cell)));
            }
            Err(error) => self.health.error(format_args!("adjtimex: {error}")),
        }
        table
    }
}

fn uname() -> [Cell; 6] {
    let name = rustix::system::uname();
    let parts: [&CStr; 6] = [
        name.sysname(),
        name.nodename(),
        name.release(),
        name.version(),
        name.machine(),
        name.domainname(),
    ];
    parts.map(|part| Cell::text(part.to_string_lossy()))
}

#[allow(unsafe_code, reason = "rustix has no adjtimex")]
fn timex() -> io::Result<[i64; 17]> {
    // SAFETY: the struct is all integers, and the call writes only to it. With `modes` 0 it sets nothing.
    let (state, clock) = unsafe {
        let mut clock: libc::timex = std::mem::zeroed();
        (libc::adjtimex(&mut clock), clock)
    };
    if state < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok([
        state.into(),
        clock.offset,
        clock.freq,
        clock.maxerror,
        clock.esterror,
        clock.status.into(),
        clock.constant,
        clock.tick,
        clock.ppsfreq,
        clock.jitter,
        clock.shift.into(),
        clock.stabil,
        clock.jitcnt,
        clock.calcnt,
        clock.errcnt,
        clock.stbcnt,
        clock.tai.into(),
    ])
}
