//! A table that follows its steps from frame to frame. Its rows stay templates and numbers until
//! somebody wants them, since making their text is most of the work.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use gaugelet_model::snapshot::{MACHINE, Table, WorkloadId};

use super::allowance::{Allowance, OVERHEAD};
use super::bytes::Input;
use super::template::{count_numbers, push_row};
use super::{columns, step};

/// The memory of a number, and of its text.
const NUMBER_BYTES: usize = 32;

/// What the tables of one block share.
#[derive(Default)]
pub struct Shared {
    /// Each template, and how many numbers it has.
    templates: Vec<(Arc<[u8]>, usize)>,
    pub allowance: Allowance,
}

#[derive(Default)]
pub struct TableDecoder {
    pub read_at_nanos: u64,
    /// The names of the columns as they are stored, which are quick to compare.
    stored_columns: Vec<u8>,
    columns: BTreeSet<String>,
    rows: Vec<Row>,
}

#[derive(Default)]
struct Row {
    workload: WorkloadId,
    template: Arc<[u8]>,
    numbers: Vec<u64>,
    has_differences: bool,
}

impl TableDecoder {
    /// Moves on by one frame. The numbers of a table that is not wanted are passed over.
    pub fn advance(
        &mut self,
        input: &mut Input,
        shared: &mut Shared,
        is_wanted: bool,
    ) -> Result<()> {
        let stored_columns = input.bytes()?;
        if stored_columns != self.stored_columns {
            self.start_over(stored_columns, &mut shared.allowance)?;
        }
        let has_steps = input.0.first() != Some(&step::END);
        if has_steps {
            self.follow_steps(input, shared)?;
        } else {
            input.byte()?;
        }
        let numbers = Input(input.bytes()?);
        if has_steps && is_wanted {
            let changed = self.rows.iter_mut().filter_map(|row| {
                mem::take(&mut row.has_differences).then_some(row.numbers.as_mut_slice())
            });
            columns::decode(numbers, changed.collect())?;
        }
        Ok(())
    }

    pub fn table(&self, is_kept: impl Fn(WorkloadId) -> bool) -> Result<Table> {
        let mut table = Table::new(&self.columns);
        table.read_at_nanos = self.read_at_nanos;
        for row in self.rows.iter().filter(|row| is_kept(row.workload)) {
            push_row(&mut table, row.workload, &row.template, &row.numbers)?;
        }
        ensure!(table.workloads().is_sorted(), "its rows are out of order");
        Ok(table)
    }

    fn start_over(&mut self, stored_columns: &[u8], allowance: &mut Allowance) -> Result<()> {
        self.rows.clear();
        self.columns.clear();
        self.stored_columns = stored_columns.to_vec();
        let mut names = Input(stored_columns);
        while !names.0.is_empty() {
            let name = names.text()?;
            allowance.spend(2 * (name.len() + OVERHEAD))?;
            let is_in_order = self.columns.last().is_none_or(|last| last.as_str() < name);
            ensure!(is_in_order, "its columns are out of order");
            self.columns.insert(name.to_owned());
        }
        Ok(())
    }

    fn follow_steps(&mut self, input: &mut Input, shared: &mut Shared) -> Result<()> {
        let mut old_rows = mem::take(&mut self.rows).into_iter();
        self.rows.reserve(old_rows.len());
        let mut last_inserted = MACHINE;
        loop {
            let step = input.byte()?;
            let mut row = match step {
                step::END => break,
                step::INSERT => {
                    last_inserted = input.difference(last_inserted)?;
                    Row { workload: last_inserted, ..Row::default() }
                }
                step::KEEP | step::CHANGE | step::REPLACE | step::DROP => {
                    old_rows.next().context("a step has no row")?
                }
                other => bail!("it has the unknown step {other}"),
            };
            if matches!(step, step::INSERT | step::REPLACE) {
                let (template, numbers) = shared.template(input)?;
                let cells = (self.columns.len() + 2) * OVERHEAD;
                shared.allowance.spend(template.len() + numbers * NUMBER_BYTES + cells)?;
                row.template = template;
                row.numbers.resize(numbers, 0);
            }
            if step != step::DROP {
                row.has_differences = step != step::KEEP;
                self.rows.push(row);
            }
        }
        self.rows.extend(old_rows);
        Ok(())
    }
}

impl Shared {
    fn template(&mut self, input: &mut Input) -> Result<(Arc<[u8]>, usize)> {
        let number: usize = input.number()?.try_into()?;
        if number == self.templates.len() {
            let template = input.bytes()?;
            self.allowance.spend(template.len() + OVERHEAD)?;
            self.templates.push((template.into(), count_numbers(template)));
        }
        self.templates.get(number).cloned().context("a row has an unknown template")
    }
}
