//! Writing the frames of one block.

use std::io::{self, Write};
use std::mem;
use std::sync::Arc;

use gaugelet_model::snapshot::{Frame, MACHINE, Snapshot, Tables, Workload};
use zstd::stream::raw::CParameter;

use super::WINDOW_LOG;
use super::bytes::{put_bytes, put_count, put_difference, put_number};
use super::table_encoder::TableEncoder;

const LEVEL: i32 = 5;
/// Keeps zstd's own tables at 256 KiB.
const TABLE_LOG: u32 = 15;

pub struct Encoder {
    stream: zstd::Encoder<'static, Vec<u8>>,
    tables: TableEncoder,
    previous: Option<Arc<Snapshot>>,
    /// The bytes of the frames after the first, before compression.
    pub difference_bytes: usize,
}

impl Encoder {
    pub fn new() -> io::Result<Encoder> {
        let mut stream = zstd::Encoder::new(Vec::new(), LEVEL)?;
        stream.set_parameter(CParameter::WindowLog(WINDOW_LOG))?;
        stream.set_parameter(CParameter::HashLog(TABLE_LOG))?;
        stream.set_parameter(CParameter::ChainLog(TABLE_LOG))?;
        Ok(Encoder { stream, tables: TableEncoder::default(), previous: None, difference_bytes: 0 })
    }

    /// Returns the frame's part of the stream. Its two times are left to the caller.
    pub fn encode(&mut self, frame: &Frame) -> io::Result<Vec<u8>> {
        let is_first = self.previous.is_none();
        let bytes = self.uncompressed(frame);
        self.difference_bytes += if is_first { 0 } else { bytes.len() };
        self.stream.write_all(&bytes)?;
        self.stream.flush()?;
        Ok(mem::take(self.stream.get_mut()))
    }

    pub fn uncompressed(&mut self, frame: &Frame) -> Vec<u8> {
        let snapshot = &frame.snapshot;
        let previous = self.previous.replace(snapshot.clone());
        let before = previous.as_ref().map_or(&[][..], |previous| &previous.workloads);
        let mut output = Vec::new();

        let gone = before.iter().filter(|old| find(&snapshot.workloads, old).is_none());
        put_count(&mut output, gone.clone().count());
        gone.for_each(|workload| put_number(&mut output, workload.id));
        put_workloads(&mut output, &changed_workloads(before, &snapshot.workloads));
        let old_tables = previous.as_ref().map(|previous| &previous.tables);
        self.put_tables(&mut output, old_tables, &snapshot.tables, snapshot.monotonic_nanos);

        put_count(&mut output, frame.ended.len());
        for ended in &frame.ended {
            put_difference(&mut output, ended.unix_nanos, snapshot.unix_nanos);
            put_workloads(&mut output, &ended.workloads);
            self.put_tables(&mut output, None, &ended.tables, snapshot.monotonic_nanos);
        }
        output
    }

    fn put_tables(
        &mut self,
        output: &mut Vec<u8>,
        old: Option<&Tables>,
        tables: &Tables,
        now: u64,
    ) {
        let mut tables: Vec<_> = tables.iter().collect();
        tables.sort_by_key(|(name, _)| *name);
        put_count(output, tables.len());
        let mut last_read = now;
        for (_, table) in &tables {
            put_difference(output, table.read_at_nanos, last_read);
            last_read = table.read_at_nanos;
        }
        // The names stand together, so that zstd finds them as one match.
        for (name, _) in &tables {
            put_bytes(output, name.to_string().as_bytes());
        }
        for (name, table) in tables {
            let before = old.and_then(|old| old.get(name));
            self.tables.encode(output, before.map(Arc::as_ref), table);
        }
    }
}

/// The workloads of `now` that are new, or have other attributes. Both lists are sorted.
pub fn changed_workloads(before: &[Arc<Workload>], now: &[Arc<Workload>]) -> Vec<Arc<Workload>> {
    let is_known = |new: &Arc<Workload>| {
        find(before, new).is_some_and(|old| Arc::ptr_eq(old, new) || old == new)
    };
    now.iter().filter(|new| !is_known(new)).cloned().collect()
}

fn find<'a>(sorted: &'a [Arc<Workload>], wanted: &Workload) -> Option<&'a Arc<Workload>> {
    sorted.binary_search_by_key(&wanted.id, |workload| workload.id).ok().map(|at| &sorted[at])
}

fn put_workloads(output: &mut Vec<u8>, workloads: &[Arc<Workload>]) {
    put_count(output, workloads.len());
    let mut last = MACHINE;
    for workload in workloads {
        put_difference(output, workload.id, last);
        last = workload.id;
        put_count(output, workload.attributes.len());
        for (name, value) in &workload.attributes {
            put_bytes(output, name.as_bytes());
            put_bytes(output, value.as_bytes());
        }
    }
}
