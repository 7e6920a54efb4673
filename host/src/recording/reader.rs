//! Reading a recording, frame by frame.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use flate2::read::GzDecoder;

use super::format::{END, Frame, Header, NAME, VERSION};
use crate::snapshot::{MACHINE, Snapshot, Table, TableName, Tables, Workload, WorkloadId};

/// Made by `tests/rigs/record_demo.py`.
const DEMO: &[u8] = include_bytes!("../../../plugins/demo/demo.recording");
/// Ten times a frame of 10,000 workloads.
const LONGEST_LINE: u64 = 512 << 20;

pub struct Reader {
    /// The file, as messages name it.
    pub name: String,
    pub label: String,
    lines: BufReader<GzDecoder<Box<dyn Read + Send>>>,
    frames: u64,
    workloads: BTreeMap<WorkloadId, Arc<Workload>>,
    tables: Tables,
}

impl Reader {
    /// The word `demo` is the embedded recording, unless a file has that name.
    pub fn open(path: &Path) -> Result<Reader> {
        if path == Path::new("demo") && !path.is_file() {
            return Reader::demo();
        }
        let opened = File::open(path)
            .map_err(Into::into)
            .and_then(|file| Reader::new(path.display().to_string(), Box::new(file)));
        opened.with_context(|| format!("recording {}", path.display()))
    }

    pub fn demo() -> Result<Reader> {
        Reader::new("demo".to_owned(), Box::new(DEMO))
    }

    fn new(name: String, bytes: Box<dyn Read + Send>) -> Result<Reader> {
        let lines = BufReader::new(GzDecoder::new(bytes));
        let mut reader = Reader {
            name,
            label: String::new(),
            lines,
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
    pub fn next(&mut self) -> Result<Option<Snapshot>> {
        let outcome = self.read_line().map_err(Into::into).and_then(|line| {
            match line.trim_ascii_end() == END.as_bytes() {
                // Reading on to the end is what checks gzip's checksum.
                true => io::copy(&mut (&mut self.lines).take(LONGEST_LINE), &mut io::sink())
                    .map(|_| None)
                    .map_err(Into::into),
                false => self.apply(serde_json::from_slice(&line)?).map(Some),
            }
        });
        let cause = match outcome {
            Ok(Some(snapshot)) => return Ok(Some(snapshot)),
            Ok(None) if self.frames > 0 => return Ok(None),
            Ok(None) => "it ends".to_owned(),
            Err(error)
                if error.downcast_ref().map(io::Error::kind)
                    == Some(io::ErrorKind::UnexpectedEof) =>
            {
                "it is cut short".to_owned()
            }
            Err(error) => {
                format!("it is damaged ({})", crate::text::excerpt(&format!("{error:#}")))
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

    fn read_line(&mut self) -> io::Result<Vec<u8>> {
        let mut line = Vec::new();
        (&mut self.lines).take(LONGEST_LINE).read_until(b'\n', &mut line)?;
        match line.last() {
            Some(b'\n') => Ok(line),
            _ if line.len() as u64 == LONGEST_LINE => Err(io::Error::other("a line is too long")),
            _ => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }

    fn apply(&mut self, frame: Frame) -> Result<Snapshot> {
        ensure!(!frame.workloads.contains_key(&MACHINE), "a workload has the machine's number");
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
            .filter_map(|(name, rows)| Some((name.parse::<TableName>().ok()?, rows)))
        {
            let table = rows.into_table().map_err(|error| anyhow!("table {name}: {error}"))?;
            self.tables.insert(name, Arc::new(table));
        }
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
        let mut reader = Reader::demo().unwrap();
        assert!(reader.apply(serde_json::from_str(frame).unwrap()).is_ok());
        crate::fuzz::text(&[frame], |line| {
            reader.workloads.clear();
            reader.tables.clear();
            drop(serde_json::from_str(line).map(|frame| reader.apply(frame)));
        });
    }
}
