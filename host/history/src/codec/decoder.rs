//! Reading the frames of one block. It checks all that plugins rely on, since the file may come
//! from anyone.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use gaugelet_model::snapshot::{
    Catalogue, Ended, MACHINE, Snapshot, TableName, Tables, Workload, WorkloadId,
};
use zstd::stream::raw::{self, DParameter, Operation};

use super::WINDOW_LOG;
use super::allowance::OVERHEAD;
use super::bytes::Input;
use super::table_decoder::{Shared, TableDecoder};

const MAX_TABLES: u64 = 1024;
/// No plugin can subscribe to a longer name.
const MAX_TABLE_NAME_BYTES: usize = 256;

/// The part of each frame that is wanted. `None` is all.
#[derive(Clone, Default)]
pub struct Selection {
    pub catalogue: Catalogue,
    pub tables: Option<BTreeSet<TableName>>,
    pub workloads: Option<BTreeSet<WorkloadId>>,
}

type Workloads = BTreeMap<WorkloadId, Arc<Workload>>;
/// Each table by its stored name, with its parsed name if it is wanted.
type Decoders = HashMap<String, (Option<TableName>, TableDecoder)>;

pub struct Decoder {
    selection: Arc<Selection>,
    stream: raw::Decoder<'static>,
    shared: Shared,
    unix_nanos: u64,
    monotonic_nanos: u64,
    workloads: Workloads,
    tables: Decoders,
    ended: Vec<(u64, Workloads, Decoders)>,
    /// The most memory that this frame's endings take.
    pub ending_bytes: usize,
}

impl Decoder {
    pub fn new(selection: Arc<Selection>) -> Result<Decoder> {
        let mut stream = raw::Decoder::new()?;
        stream.set_parameter(DParameter::WindowLogMax(WINDOW_LOG))?;
        Ok(Decoder {
            selection,
            stream,
            shared: Shared::default(),
            unix_nanos: 0,
            monotonic_nanos: 0,
            workloads: Workloads::new(),
            tables: Decoders::new(),
            ended: Vec::new(),
            ending_bytes: 0,
        })
    }

    /// Moves on to the block's next frame. After an error the decoder is of no further use.
    pub fn advance(&mut self, unix_nanos: u64, monotonic_nanos: u64, data: &[u8]) -> Result<()> {
        (self.unix_nanos, self.monotonic_nanos) = (unix_nanos, monotonic_nanos);
        self.shared.allowance.earn(data.len());
        let bytes = self.decompress(data)?;
        self.apply(&bytes)
    }

    pub fn snapshot(&self) -> Result<Snapshot> {
        Ok(Snapshot {
            unix_nanos: self.unix_nanos,
            monotonic_nanos: self.monotonic_nanos,
            workloads: self.workloads.values().cloned().collect(),
            tables: tables_of(&self.tables, &self.workloads)?,
        })
    }

    pub fn endings(&self) -> Result<Vec<Arc<Ended>>> {
        let wanted = self.ended.iter().filter(|(_, workloads, _)| !workloads.is_empty());
        let endings = wanted.map(|(unix_nanos, workloads, tables)| {
            Ok(Arc::new(Ended {
                unix_nanos: *unix_nanos,
                workloads: workloads.values().cloned().collect(),
                tables: tables_of(tables, workloads)?,
            }))
        });
        endings.collect()
    }

    fn decompress(&mut self, mut data: &[u8]) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let mut piece = [0; 16 << 10];
        loop {
            let status = self.stream.run_on_buffers(data, &mut piece)?;
            self.shared.allowance.spend(status.bytes_written)?;
            bytes.extend_from_slice(&piece[..status.bytes_written]);
            data = &data[status.bytes_read..];
            if data.is_empty() && status.bytes_written < piece.len() {
                return Ok(bytes);
            }
        }
    }

    pub fn apply(&mut self, bytes: &[u8]) -> Result<()> {
        let input = &mut Input(bytes);
        for _ in 0..input.number()? {
            self.workloads.remove(&input.number()?);
        }
        let changed = self.read_workloads(input)?;
        self.workloads.extend(changed);
        let before = mem::take(&mut self.tables);
        self.tables = self.read_tables(input, before)?;

        self.ended.clear();
        let spent_before = self.shared.allowance.spent();
        for _ in 0..input.number()? {
            self.shared.allowance.spend(4 * OVERHEAD)?;
            let unix_nanos = input.difference(self.unix_nanos)?;
            let workloads = self.read_workloads(input)?;
            let tables = self.read_tables(input, Decoders::new())?;
            self.ended.push((unix_nanos, workloads, tables));
        }
        self.ending_bytes = self.shared.allowance.spent() - spent_before;
        ensure!(input.0.is_empty(), "it has bytes after its end");
        Ok(())
    }

    /// Returns the wanted ones.
    fn read_workloads(&mut self, input: &mut Input) -> Result<Workloads> {
        let mut workloads = Workloads::new();
        let mut id = MACHINE;
        for _ in 0..input.number()? {
            id = input.difference(id)?;
            ensure!(id != MACHINE, "a workload has the machine's number");
            self.shared.allowance.spend(2 * OVERHEAD)?;
            let is_wanted = self.selection.workloads.as_ref().is_none_or(|ids| ids.contains(&id));
            let mut attributes = Vec::new();
            for _ in 0..input.number()? {
                let (name, value) = (input.text()?, input.text()?);
                if is_wanted {
                    self.shared.allowance.spend(name.len() + value.len() + 2 * OVERHEAD)?;
                    attributes.push((name.to_owned(), value.to_owned()));
                }
            }
            if is_wanted {
                workloads.insert(id, Arc::new(Workload { id, attributes }));
            }
        }
        Ok(workloads)
    }

    fn read_tables(&mut self, input: &mut Input, mut before: Decoders) -> Result<Decoders> {
        let count = input.number()?;
        ensure!(count <= MAX_TABLES, "it has over {MAX_TABLES} tables");
        let mut read_at = self.monotonic_nanos;
        let mut read_times = Vec::new();
        for _ in 0..count {
            read_at = input.difference(read_at)?;
            read_times.push(read_at);
        }
        let names = (0..count).map(|_| input.text()).collect::<Result<Vec<_>>>()?;
        let mut tables = Decoders::with_capacity(names.len());
        for (name, read_at) in names.into_iter().zip(read_times) {
            let (name, (parsed, mut table)) = match before.remove_entry(name) {
                Some(known) => known,
                None => {
                    self.shared.allowance.spend(2 * name.len() + 8 * OVERHEAD)?;
                    (name.to_owned(), (self.selection.table(name), TableDecoder::default()))
                }
            };
            table.read_at_nanos = read_at;
            table.advance(input, &mut self.shared, parsed.is_some())?;
            tables.insert(name, (parsed, table));
        }
        Ok(tables)
    }
}

impl Selection {
    /// A table that only a later Gaugelet knows is not wanted, since no plugin here can ask for it.
    fn table(&self, name: &str) -> Option<TableName> {
        if name.len() > MAX_TABLE_NAME_BYTES {
            return None;
        }
        let name = self.catalogue.parse(name).ok()?;
        self.tables.as_ref().is_none_or(|tables| tables.contains(&name)).then_some(name)
    }
}

/// The wanted tables, with the rows of `workloads` and of the machine.
fn tables_of(decoders: &Decoders, workloads: &Workloads) -> Result<Tables> {
    let mut tables = Tables::new();
    for (name, decoder) in decoders.values() {
        if let Some(name) = name {
            let table = decoder.table(|id| id == MACHINE || workloads.contains_key(&id));
            tables.insert(name.clone(), Arc::new(table.with_context(|| format!("table {name}"))?));
        }
    }
    Ok(tables)
}
