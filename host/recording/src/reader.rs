//! Reading a recording, frame by frame.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use gaugelet_manifest::units::format_size;
use gaugelet_model::snapshot::{Catalogue, MACHINE, Snapshot, Tables, Workload, WorkloadId};
use gaugelet_util::text::excerpt;

use super::allowance::{self, Compressed, LineCost};
use super::format::{END, Frame, Header, NAME, VERSION};

/// Made by `tests/rigs/record_demo.py`.
const DEMO: &[u8] = include_bytes!("../../../plugins/demo/demo.recording");
const MAX_WORKLOADS: usize = 200_000;
const MAX_TABLES: usize = 1024;
/// No plugin can subscribe to a longer name.
const MAX_TABLE_NAME_BYTES: usize = 256;
/// The most that is decompressed after the last line, to reach gzip's checksum.
const MAX_TRAILING_BYTES: u64 = 1 << 20;
/// A line may always take this much, so that the header and the last line can be read whatever else is held.
const MIN_LINE_ALLOWANCE: usize = 1 << 20;

/// The recording exceeds one of the bounds. It may be undamaged.
#[derive(Debug, thiserror::Error)]
#[error("it is too large ({0})")]
struct TooLarge(String);

pub struct Reader {
    /// The file, as messages name it.
    pub name: String,
    pub label: String,
    catalogue: Catalogue,
    lines: BufReader<GzDecoder<Compressed>>,
    /// The memory that the workloads and tables take.
    held_bytes: usize,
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
            Reader::new(path.display().to_string(), Compressed::new(file, size), catalogue)
        };
        open().with_context(|| format!("recording {}", path.display()))
    }

    pub fn demo(catalogue: Catalogue) -> Result<Reader> {
        Reader::new("demo".to_owned(), Compressed::new(DEMO, DEMO.len()), catalogue)
    }

    pub(crate) fn new(name: String, bytes: Compressed, catalogue: Catalogue) -> Result<Reader> {
        let lines = BufReader::new(GzDecoder::new(bytes));
        let mut reader = Reader {
            name,
            label: String::new(),
            catalogue,
            lines,
            held_bytes: 0,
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

    /// The next collection, with each cgroup file as text. `None` at the end. Damage after the
    /// first collection also ends the replay, with a warning.
    pub fn next_snapshot(&mut self) -> Result<Option<Snapshot>> {
        let cause = match self.read_frame() {
            Ok(Some(snapshot)) => return Ok(Some(snapshot)),
            Ok(None) if self.frames > 0 => return Ok(None),
            Ok(None) => "it ends".to_owned(),
            Err(error) => describe(&error),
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

    /// Fails as soon as the line, once parsed, would exceed the allowance.
    fn read_line(&mut self) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        let mut cost = LineCost::default();
        while !line.ends_with(b"\n") {
            let start = line.len();
            let mut buffered = self.lines.fill_buf()?;
            let count = buffered.read_until(b'\n', &mut line)?;
            ensure!(count > 0, io::Error::from(io::ErrorKind::UnexpectedEof));
            self.lines.consume(count);
            cost.add(&line[start..]);
            self.check_room(cost.bytes.saturating_sub(MIN_LINE_ALLOWANCE))?;
        }
        Ok(line)
    }

    fn check_room(&self, more: usize) -> Result<(), TooLarge> {
        if self.held_bytes + more <= self.allowance() {
            return Ok(());
        }
        let allowance = format_size(self.allowance() as u64);
        Err(TooLarge(format!("a file of its size may take {allowance} of memory")))
    }

    fn apply(&mut self, frame: Frame) -> Result<Snapshot> {
        ensure!(!frame.workloads.contains_key(&MACHINE), "a workload has the machine's number");
        ensure!(frame.tables.len() <= MAX_TABLES, TooLarge(format!("over {MAX_TABLES} tables")));
        for id in &frame.ended {
            self.workloads.remove(id);
        }
        for (id, attributes) in frame.workloads {
            self.workloads.insert(id, Arc::new(Workload { id, attributes }));
        }
        for (name, rows) in frame.tables {
            // A table that only a later Gaugelet knows is skipped, since no plugin here can ask for it.
            if name.len() <= MAX_TABLE_NAME_BYTES
                && let Ok(name) = self.catalogue.parse(&name)
            {
                let table = rows.into_table().with_context(|| format!("table {name}"))?;
                self.tables.insert(name, Arc::new(table));
            }
        }
        self.check_size()?;
        for (name, table) in &mut self.tables {
            let is_known = |id: &WorkloadId| *id == MACHINE || self.workloads.contains_key(id);
            ensure!(
                table.workloads().iter().all(is_known),
                "table {name} has a row of no workload"
            );
            let read_at_nanos = frame.read_at_nanos.get(&name.to_string()).copied();
            Arc::make_mut(table).read_at_nanos = read_at_nanos.unwrap_or(frame.monotonic_nanos);
        }
        self.frames += 1;
        Ok(Snapshot {
            unix_nanos: frame.unix_nanos,
            monotonic_nanos: frame.monotonic_nanos,
            workloads: self.workloads.values().cloned().collect(),
            tables: self.tables.clone(),
        })
    }

    /// Measures the workloads and tables, and checks them against the bounds.
    fn check_size(&mut self) -> Result<(), TooLarge> {
        if self.workloads.len() > MAX_WORKLOADS || self.tables.len() > MAX_TABLES {
            return Err(TooLarge(format!("over {MAX_WORKLOADS} workloads or {MAX_TABLES} tables")));
        }
        let workloads = self.workloads.values().map(|workload| allowance::of_workload(workload));
        let tables = self.tables.values().map(|table| allowance::of_table(table));
        self.held_bytes = workloads.chain(tables).sum();
        self.check_room(0)
    }
}

/// Says why the recording cannot be read any further.
fn describe(error: &anyhow::Error) -> String {
    if error.is::<TooLarge>() {
        error.to_string()
    } else if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::UnexpectedEof) {
        "it is cut short".to_owned()
    } else {
        format!("it is damaged ({})", excerpt(&format!("{error:#}")))
    }
}
