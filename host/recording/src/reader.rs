//! Reading a recording, frame by frame.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use flate2::read::GzDecoder;
use gaugelet_manifest::units::format_size;

use super::allowance::{self, LineCost, Packed};
use super::format::{END, Frame, Header, NAME, VERSION};
use gaugelet_model::snapshot::{Catalogue, MACHINE, Snapshot, Table, Tables, Workload, WorkloadId};

/// Made by `tests/rigs/record_demo.py`.
const DEMO: &[u8] = include_bytes!("../../../plugins/demo/demo.recording");
const MAX_WORKLOADS: usize = 200_000;
const MAX_TABLES: usize = 1024;
/// No plugin can subscribe to a longer one.
const MAX_TABLE_NAME: usize = 256;
/// What is unpacked after the last line, on the way to gzip's checksum.
const MAX_TRAILING_BYTES: u64 = 1 << 20;
/// What the header and the last line may always take, whatever is held.
const MIN_LINE_ALLOWANCE: usize = 1 << 20;

/// The recording is past one of the bounds, and need not be damaged.
#[derive(Debug, thiserror::Error)]
#[error("it is too large ({0})")]
struct TooLarge(String);

pub struct Reader {
    /// The file, as messages name it.
    pub name: String,
    pub label: String,
    catalogue: Catalogue,
    lines: BufReader<GzDecoder<Packed>>,
    /// The memory that the workloads and tables take.
    held: usize,
    frames: u64,
    workloads: BTreeMap<WorkloadId, Arc<Workload>>,
    tables: Tables,
}

impl Reader {
    /// The word `demo` is the embedded recording, unless a file has that name.
    pub fn open(path: &Path, catalogue: Catalogue) -> Result<Reader> {
        if path == Path::new("demo") && !path.is_file() {
            return Reader::demo(catalogue);
        }
        let open = || {
            let file = File::open(path)?;
            let size = file.metadata()?.len().try_into()?;
            Reader::new(path.display().to_string(), Packed::new(file, size), catalogue)
        };
        open().with_context(|| format!("recording {}", path.display()))
    }

    pub fn demo(catalogue: Catalogue) -> Result<Reader> {
        Reader::new("demo".to_owned(), Packed::new(DEMO, DEMO.len()), catalogue)
    }

    fn new(name: String, bytes: Packed, catalogue: Catalogue) -> Result<Reader> {
        let lines = BufReader::new(GzDecoder::new(bytes));
        let mut reader = Reader {
            name,
            label: String::new(),
            catalogue,
            lines,
            held: 0,
            frames: 0,
            workloads: BTreeMap::new(),
            tables: Tables::new(),
        };
        let header =
            reader.read_line().ok().and_then(|line| serde_json::from_slice::<Header>(&line).ok());
        let header = header
            .filter(|header| header.format == NAME)
            .context("not a Gaugelet recording, or cut short before its first collection")?;
        ensure!(
            header.version == VERSION,
            "it has format version {}, and this Gaugelet reads version {VERSION}",
            header.version
        );
        Ok(Reader { label: header.label, ..reader })
    }

    /// The next collection, with each cgroup file as text. `None` at the end, or at a cut, of which it warns.
    pub fn next_snapshot(&mut self) -> Result<Option<Snapshot>> {
        let cause = match self.read_frame() {
            Ok(Some(snapshot)) => return Ok(Some(snapshot)),
            Ok(None) if self.frames > 0 => return Ok(None),
            Ok(None) => "it ends".to_owned(),
            Err(error) if error.is::<TooLarge>() => error.to_string(),
            Err(error)
                if error.downcast_ref().map(io::Error::kind)
                    == Some(io::ErrorKind::UnexpectedEof) =>
            {
                "it is cut short".to_owned()
            }
            Err(error) => {
                format!("it is damaged ({})", gaugelet_util::text::excerpt(&format!("{error:#}")))
            }
        };
        ensure!(self.frames > 0, "recording {}: {cause} before its first collection", self.name);
        tracing::warn!(
            "recording {}: {cause} after collection {}; it is replayed up to there",
            self.name,
            self.frames
        );
        Ok(None)
    }

    /// The memory that replaying this file may take.
    pub(super) fn allowance(&self) -> usize {
        self.lines.get_ref().get_ref().allowance()
    }

    fn read_frame(&mut self) -> Result<Option<Snapshot>> {
        let line = self.read_line()?;
        if line.trim_ascii_end() == END.as_bytes() {
            // Reading on to the end is what checks gzip's checksum.
            io::copy(&mut (&mut self.lines).take(MAX_TRAILING_BYTES), &mut io::sink())?;
            return Ok(None);
        }
        let frame = serde_json::from_slice(&line)?;
        drop(line);
        self.apply(frame).map(Some)
    }

    /// Gives up as soon as the line, once parsed, would not fit beside what is held.
    fn read_line(&mut self) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        let mut cost = LineCost::default();
        while !line.ends_with(b"\n") {
            let start = line.len();
            let mut unpacked = self.lines.fill_buf()?;
            let count = unpacked.read_until(b'\n', &mut line)?;
            ensure!(count > 0, io::Error::from(io::ErrorKind::UnexpectedEof));
            self.lines.consume(count);
            cost.add(&line[start..]);
            self.check_room(cost.bytes.saturating_sub(MIN_LINE_ALLOWANCE))?;
        }
        Ok(line)
    }

    fn check_room(&self, more: usize) -> Result<(), TooLarge> {
        if self.held + more <= self.allowance() {
            return Ok(());
        }
        let allowance = format_size(self.allowance() as u64);
        Err(TooLarge(format!("a file of its size may take {allowance} of memory")))
    }

    fn apply(&mut self, frame: Frame) -> Result<Snapshot> {
        ensure!(!frame.workloads.contains_key(&MACHINE), "a workload has the machine's number");
        ensure!(frame.tables.len() <= MAX_TABLES, TooLarge(format!("over {MAX_TABLES} tables")));
        frame.ended.iter().for_each(|id| drop(self.workloads.remove(id)));
        self.workloads.extend(
            frame
                .workloads
                .into_iter()
                .map(|(id, attributes)| (id, Arc::new(Workload { id, attributes }))),
        );
        // A table that only a later Gaugelet has is one that no plugin here can ask for.
        for (name, rows) in frame
            .tables
            .into_iter()
            .filter(|(name, _)| name.len() <= MAX_TABLE_NAME)
            .filter_map(|(name, rows)| Some((self.catalogue.parse(&name).ok()?, rows)))
        {
            let table = rows.into_table().map_err(|error| anyhow!("table {name}: {error}"))?;
            self.tables.insert(name, Arc::new(table));
        }
        ensure!(
            self.workloads.len() <= MAX_WORKLOADS && self.tables.len() <= MAX_TABLES,
            TooLarge(format!("over {MAX_WORKLOADS} workloads or {MAX_TABLES} tables"))
        );
        let workloads = self.workloads.values().map(|workload| allowance::of_workload(workload));
        let tables = self.tables.values().map(|table| allowance::of_table(table));
        self.held = workloads.chain(tables).sum();
        self.check_room(0)?;
        for (name, table) in &mut self.tables {
            let is_known = |id: &WorkloadId| *id == MACHINE || self.workloads.contains_key(id);
            ensure!(
                table.workloads().iter().all(is_known),
                "table {name} has a row of no workload"
            );
            let table: &mut Table = Arc::make_mut(table);
            table.read_at_nanos = frame
                .read_at_nanos
                .get(&name.to_string())
                .copied()
                .unwrap_or(frame.monotonic_nanos);
        }
        self.frames += 1;
        Ok(Snapshot {
            unix_nanos: frame.unix_nanos,
            monotonic_nanos: frame.monotonic_nanos,
            workloads: self.workloads.values().cloned().collect(),
            tables: self.tables.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_frames() {
        let frame = r##"{"unix_nanos":1,"monotonic_nanos":2,"workloads":{"1":[["path","/"]]},"ended":[2],"read_at_nanos":{},
            "tables":{"cgroup2:cpu.max":{"columns":["#text","a"],"rows":[[1,"",false,["max",{"is":"failed"}]]]}}}"##;
        let mut reader = Reader::demo(Catalogue::default()).unwrap();
        assert!(reader.apply(serde_json::from_str(frame).unwrap()).is_ok());
        gaugelet_util::fuzz::text(&[frame], |line| {
            reader.workloads.clear();
            reader.tables.clear();
            drop(serde_json::from_str(line).map(|frame| reader.apply(frame)));
        });
    }
}
