//! Reading a recording, frame by frame.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use flate2::read::GzDecoder;
use gaugelet_manifest::units::format_size;
use gaugelet_model::snapshot::{
    Catalogue, Ended, Frame, Frames, MACHINE, Snapshot, Tables, Workload, WorkloadId,
};
use gaugelet_util::time::TimeRange;

use super::allowance::{self, Allowance, Compressed, LineCost};
use super::checks::{MAX_TABLES, TooLarge, check_owners, describe, tables_of, workloads_of};
use super::format::{END, Header, NAME, RecordedEnding, RecordedFrame, VERSION};
use super::missing::end_missing;

/// Made by `tests/rigs/record_demo.py`.
const DEMO: &[u8] = include_bytes!("../../../plugins/demo/demo.recording");
const MAX_WORKLOADS: usize = 200_000;
/// The most that is decompressed after the last line, to reach gzip's checksum.
const MAX_TRAILING_BYTES: u64 = 1 << 20;
/// A line may always take this much, so that the header and the last line can be read whatever else is held.
const MIN_LINE_ALLOWANCE: usize = 1 << 20;

pub struct Reader {
    /// The file, as messages name it.
    pub name: String,
    pub label: String,
    catalogue: Catalogue,
    lines: BufReader<GzDecoder<Compressed>>,
    range: TimeRange,
    /// Whether a frame within the range has been given.
    has_begun: bool,
    /// The memory that the workloads and tables take, with the last frame's endings.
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
            range: TimeRange::default(),
            has_begun: false,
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
            (1..=VERSION).contains(&header.version),
            "it has format version {}, and this Gaugelet reads versions 1 to {VERSION}",
            header.version
        );
        Ok(Reader { label: header.label, ..reader })
    }

    /// Gives only the collections within `range`.
    pub fn within(self, range: TimeRange) -> Reader {
        Reader { range, ..self }
    }

    /// The file's next collection, or `None` at the end. Damage after the first collection also
    /// ends the replay, with a warning.
    fn next_in_file(&mut self) -> Result<Option<Frame>> {
        let cause = match self.read_frame() {
            Ok(Some(frame)) => return Ok(Some(frame)),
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
    pub(super) fn allowance(&self) -> &Allowance {
        &self.lines.get_ref().get_ref().allowance
    }

    fn read_frame(&mut self) -> Result<Option<Frame>> {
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
        if self.held_bytes + more <= self.allowance().bytes() {
            return Ok(());
        }
        let allowance = format_size(self.allowance().bytes() as u64);
        Err(TooLarge(format!("a file of its size may take {allowance} of memory")))
    }

    fn apply(&mut self, frame: RecordedFrame) -> Result<Frame> {
        let gone = frame.ended.iter().filter_map(|id| self.workloads.remove_entry(id));
        let gone: Vec<_> = BTreeMap::from_iter(gone).into_values().collect();
        let last_rows = self.tables.clone();
        self.workloads.extend(workloads_of(frame.workloads)?);
        self.tables.extend(tables_of(frame.tables, &self.catalogue)?);
        self.check_size()?;
        check_owners(&self.tables, |id| id == MACHINE || self.workloads.contains_key(&id))?;
        for (name, table) in &mut self.tables {
            let read_at_nanos = frame.read_at_nanos.get(&name.to_string()).copied();
            Arc::make_mut(table).read_at_nanos = read_at_nanos.unwrap_or(frame.monotonic_nanos);
        }
        let endings = frame.endings.into_iter();
        let ended = endings.map(|ending| self.ended_of(ending)).collect::<Result<_>>()?;
        self.frames += 1;
        let snapshot = Snapshot {
            unix_nanos: frame.unix_nanos,
            monotonic_nanos: frame.monotonic_nanos,
            workloads: self.workloads.values().cloned().collect(),
            tables: self.tables.clone(),
        };
        let mut frame = Frame { snapshot: Arc::new(snapshot), ended };
        end_missing(&mut frame, &gone, &last_rows);
        Ok(frame)
    }

    fn ended_of(&mut self, ending: RecordedEnding) -> Result<Arc<Ended>> {
        let workloads = workloads_of(ending.workloads)?;
        let tables = tables_of(ending.tables, &self.catalogue)?;
        check_owners(&tables, |id| workloads.contains_key(&id))?;
        let workloads = workloads.into_values().collect();
        let ended = Ended { unix_nanos: ending.unix_nanos, workloads, tables };
        self.held_bytes += allowance::of_ended(&ended);
        self.check_room(0)?;
        Ok(Arc::new(ended))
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

/// Each cgroup file comes as text. A range that holds no collection is an error.
impl Frames for Reader {
    fn next_frame(&mut self) -> Result<Option<Frame>> {
        let mut skipped = TimeRange::default();
        while let Some(frame) = self.next_in_file()? {
            let time = frame.snapshot.unix_nanos;
            if self.range.contains(time) {
                self.has_begun = true;
                return Ok(Some(frame));
            }
            if self.has_begun && self.range.to.is_some_and(|to| time > to) {
                break;
            }
            skipped = TimeRange { from: skipped.from.or(Some(time)), to: Some(time) };
        }
        if !self.has_begun {
            bail!("recording {} has nothing {}; it goes {skipped}", self.name, self.range);
        }
        Ok(None)
    }
}
