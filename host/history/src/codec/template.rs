//! A row, split into its numbers and the template that is left without them. Numbers change from
//! frame to frame, while a template hardly ever does, and most workloads have the same ones.
//!
//! A template is the row's marks, its sub-key, and a tag for each cell. Each digit in it stands for
//! one number. In text, the digit says how many decimals the number has:
//!
//! ```text
//! some avg10=1.05 total=7   becomes   some avg0=2 total=0   and   10, 105, 7
//! ```

use std::fmt::Write;

use anyhow::{Context, Result, bail, ensure};
use gaugelet_model::snapshot::{Cell, Marks, Table, WorkloadId};

const UNSIGNED: u8 = b'0';
const SIGNED: u8 = b'1';
const FLOAT: u8 = b'2';
const ABSENT: u8 = b'a';
const FAILED: u8 = b'f';
const TEXT: u8 = b't';
const UNLIMITED: u8 = b'u';
/// No UTF-8 text has this byte.
const END_OF_TEXT: u8 = 0xff;

/// Any number of this many digits fits 64 bits. A longer one is stored as several.
const MAX_DIGITS: usize = 19;
const MAX_DECIMALS: usize = 9;

#[derive(Default)]
pub struct SplitRow {
    pub template: Vec<u8>,
    pub numbers: Vec<u64>,
}

impl SplitRow {
    pub fn clear(&mut self) {
        self.template.clear();
        self.numbers.clear();
    }

    pub fn fill(&mut self, table: &Table, row: usize) {
        self.clear();
        let Marks { stale, shared, is_final } = table.marks(row);
        self.template.push(u8::from(stale) | u8::from(shared) << 1 | u8::from(is_final) << 2);
        self.add_text(table.key(row));
        for column in 0..table.columns().len() {
            match table.cell(row, column) {
                Cell::Absent => self.template.push(ABSENT),
                Cell::Unlimited => self.template.push(UNLIMITED),
                Cell::Failed => self.template.push(FAILED),
                Cell::Unsigned(value) => self.add_number(UNSIGNED, *value),
                Cell::Signed(value) => self.add_number(SIGNED, *value as u64),
                Cell::Float(value) => self.add_number(FLOAT, value.to_bits()),
                Cell::Text(text) => {
                    self.template.push(TEXT);
                    self.add_text(text);
                }
            }
        }
    }

    fn add_number(&mut self, digit: u8, value: u64) {
        self.template.push(digit);
        self.numbers.push(value);
    }

    fn add_text(&mut self, text: &str) {
        let mut rest = text.as_bytes();
        while let Some(start) = rest.iter().position(u8::is_ascii_digit) {
            self.template.extend_from_slice(&rest[..start]);
            rest = &rest[start..];
            // A leading zero is a number of its own, so that `007` comes back as it was.
            let whole = digits(rest, if rest[0] == b'0' { 1 } else { MAX_DIGITS });
            let fraction = match rest[whole.len()..].strip_prefix(b".") {
                Some(after) => digits(after, MAX_DECIMALS.min(MAX_DIGITS - whole.len())),
                None => &[],
            };
            let all = whole.iter().chain(fraction);
            let value = all.fold(0, |value, digit| value * 10 + u64::from(digit - b'0'));
            self.add_number(b'0' + fraction.len() as u8, value);
            rest = &rest[whole.len() + usize::from(!fraction.is_empty()) + fraction.len()..];
        }
        self.template.extend_from_slice(rest);
        self.template.push(END_OF_TEXT);
    }
}

/// The digits that `text` starts with, up to `limit` of them.
fn digits(text: &[u8], limit: usize) -> &[u8] {
    &text[..text.iter().take(limit).take_while(|byte| byte.is_ascii_digit()).count()]
}

pub fn count_numbers(template: &[u8]) -> usize {
    template.iter().filter(|byte| byte.is_ascii_digit()).count()
}

/// Joins a template and its numbers, and adds the row to `table`.
pub fn push_row(
    table: &mut Table,
    workload: WorkloadId,
    template: &[u8],
    numbers: &[u64],
) -> Result<()> {
    let mut parts = Parts { template, numbers };
    let bits = parts.byte()?;
    let marks = Marks { stale: bits & 1 != 0, shared: bits & 2 != 0, is_final: bits & 4 != 0 };
    for cell in table.push_row(workload, &parts.text()?, marks) {
        *cell = match parts.byte()? {
            ABSENT => Cell::Absent,
            UNLIMITED => Cell::Unlimited,
            FAILED => Cell::Failed,
            UNSIGNED => Cell::Unsigned(parts.number()?),
            SIGNED => Cell::Signed(parts.number()? as i64),
            FLOAT => Cell::Float(f64::from_bits(parts.number()?)),
            TEXT => Cell::text(parts.text()?),
            other => bail!("a cell has the unknown tag {other}"),
        };
    }
    ensure!(parts.template.is_empty(), "a row has too many cells");
    Ok(())
}

/// What is left of a row that is being joined.
struct Parts<'a> {
    template: &'a [u8],
    numbers: &'a [u64],
}

impl Parts<'_> {
    fn byte(&mut self) -> Result<u8> {
        self.template.split_off_first().copied().context("a row has too few cells")
    }

    fn number(&mut self) -> Result<u64> {
        self.numbers.split_off_first().copied().context("a row has too few numbers")
    }

    fn text(&mut self) -> Result<String> {
        let end = self.template.iter().position(|byte| *byte == END_OF_TEXT);
        let (template, rest) = self.template.split_at(end.context("a text has no end")?);
        self.template = &rest[1..];
        let mut template = str::from_utf8(template)?;
        let mut text = String::with_capacity(template.len());
        while let Some(at) = template.bytes().position(|byte| byte.is_ascii_digit()) {
            text.push_str(&template[..at]);
            let value = self.number()?;
            match usize::from(template.as_bytes()[at] - b'0') {
                0 => text.push_str(itoa::Buffer::new().format(value)),
                decimals => {
                    let scale = 10_u64.pow(decimals as u32);
                    write!(text, "{}.{:0decimals$}", value / scale, value % scale)?;
                }
            }
            template = &template[at + 1..];
        }
        text.push_str(template);
        Ok(text)
    }
}
