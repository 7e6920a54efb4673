//! Raw readings, and the rows that they are read from.

use std::marker::PhantomData;

use crate::host::readings::{self, Texts};
use crate::{Snapshot, Workload};

/// A reading's state. Absent, unlimited and zero are three different things.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<T> {
    /// The workload's own figure.
    Present(T),
    /// The figure of a cgroup that holds other workloads too.
    Shared(T),
    /// A limit that is not set.
    Unlimited,
    /// The machine does not have this reading.
    Absent,
    /// Unreadable, malformed, or out of range for its type.
    Failed,
}

impl<T> Value<T> {
    /// The figure, if it is the workload's own.
    pub fn present(self) -> Option<T> {
        match self {
            Value::Present(value) => Some(value),
            _ => None,
        }
    }

    /// Changes the figure, and keeps the state.
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Value<U> {
        match self {
            Value::Present(value) => Value::Present(change(value)),
            Value::Shared(value) => Value::Shared(change(value)),
            Value::Unlimited => Value::Unlimited,
            Value::Absent => Value::Absent,
            Value::Failed => Value::Failed,
        }
    }

    fn from_status(status: u8, value: T) -> Value<T> {
        match (status & 0x0f, status & 0x20 != 0) {
            (1, false) => Value::Present(value),
            (1, true) => Value::Shared(value),
            (2, false) => Value::Unlimited,
            (3, _) => Value::Failed,
            _ => Value::Absent,
        }
    }
}

/// What can be read from a workload or a row: a [`Reading`] or a [`Measure`](crate::Measure).
pub trait Readable {
    /// The type of the figure.
    type Output<'a>;

    /// Reads it from a row.
    fn read<'a>(&self, row: Row<'a>) -> Value<Self::Output<'a>>;

    /// Whether the row has it from after its workload's last process had gone.
    fn is_final(&self, _row: Row<'_>) -> bool {
        false
    }
}

/// One subscribed column, from [`Setup::reading`](crate::Setup::reading).
pub struct Reading<T: ?Sized> {
    pub(crate) table: usize,
    column: usize,
    kind: PhantomData<T>,
}

impl<T: ?Sized> Reading<T> {
    pub(crate) fn new(table: usize, column: usize) -> Reading<T> {
        Reading { table, column, kind: PhantomData }
    }

    /// Whether any workload has it in this collection.
    pub(crate) fn has_any(&self, snapshot: &Snapshot) -> bool {
        snapshot.columns[self.column].has_any
    }
}

impl<T: ?Sized> Clone for Reading<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Reading<T> {}

impl<T: ColumnType + ?Sized> Readable for Reading<T> {
    type Output<'a> = T::Cell<'a>;

    #[inline]
    fn read<'a>(&self, row: Row<'a>) -> Value<T::Cell<'a>> {
        let Some(index) = row.index_in(self.table) else {
            row.workload.snapshot.note_missing_row(self.column, row.workload.index, row.key);
            return Value::Absent;
        };
        let column = &row.workload.snapshot.columns[self.column];
        column.statuses.get(index).map_or(Value::Absent, |status| {
            Value::from_status(*status, T::cell(&column.cells, index))
        })
    }

    fn is_final(&self, row: Row<'_>) -> bool {
        let statuses = &row.workload.snapshot.columns[self.column].statuses;
        let status = row.index_in(self.table).and_then(|index| statuses.get(index));
        let has_figure = matches!(self.read(row), Value::Present(_) | Value::Unlimited);
        has_figure && status.is_some_and(|status| status & 0x40 != 0)
    }
}

/// A workload's readings for one sub-key, such as a device. Rows of different tables that share a
/// sub-key are one row here.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub(crate) workload: Workload<'a>,
    pub(crate) key: &'a str,
    /// The table and index that it was found at, which spare a search in that table.
    pub(crate) origin: Option<(usize, usize)>,
}

impl<'a> Row<'a> {
    /// The sub-key, such as `8:0` or `eth0`.
    pub fn key(self) -> &'a str {
        self.key
    }

    /// A reading with its state.
    pub fn value<R: Readable>(self, reading: &R) -> Value<R::Output<'a>> {
        reading.read(self)
    }

    /// A reading, if it is present.
    pub fn get<R: Readable>(self, reading: &R) -> Option<R::Output<'a>> {
        reading.read(self).present()
    }

    /// Whether a reading was taken after the workload's last process had gone. One that is absent,
    /// failed or shared is never final.
    pub fn has_final<R: Readable>(self, reading: &R) -> bool {
        reading.is_final(self)
    }

    #[inline]
    fn index_in(self, table: usize) -> Option<usize> {
        match self.origin {
            Some((origin, index)) if origin == table => Some(index),
            _ => self.workload.snapshot.tables[table].find(self.workload.index, self.key),
        }
    }
}

/// The types that a column can be read as: `u64`, `i64`, `f64` and `str`.
pub trait ColumnType: sealed::Stored {}

pub(crate) use sealed::{Cells, Strings};

mod sealed {
    /// A column's values.
    pub enum Cells {
        Unsigned(Vec<u64>),
        Signed(Vec<i64>),
        Float(Vec<f64>),
        Text(Strings),
    }

    /// Many strings in one buffer.
    #[derive(Default)]
    pub struct Strings {
        pub(super) text: String,
        pub(super) ends: Vec<u32>,
    }

    pub trait Stored {
        type Cell<'a>;

        fn empty() -> Cells;

        fn cell(cells: &Cells, index: usize) -> Self::Cell<'_>;
    }
}

impl Strings {
    pub(crate) fn new(texts: Texts) -> Strings {
        Strings {
            text: String::from_utf8(texts.bytes).expect("the host sends UTF-8"),
            ends: texts.ends,
        }
    }

    pub(crate) fn are_all_empty(&self) -> bool {
        self.text.is_empty()
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> &str {
        let start = index.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.text[start as usize..self.ends[index] as usize]
    }
}

impl Cells {
    /// Fetches a column in this type, and returns its statuses.
    pub(crate) fn fetch(&mut self, column: u32) -> Vec<u8> {
        let statuses;
        match self {
            Cells::Unsigned(values) => (*values, statuses) = readings::read_u64(column),
            Cells::Signed(values) => (*values, statuses) = readings::read_s64(column),
            Cells::Float(values) => (*values, statuses) = readings::read_f64(column),
            Cells::Text(strings) => {
                let texts;
                (texts, statuses) = readings::read_text(column);
                *strings = Strings::new(texts);
            }
        }
        statuses
    }
}

macro_rules! number_column {
    ($number:ty, $variant:ident) => {
        impl ColumnType for $number {}

        impl sealed::Stored for $number {
            type Cell<'a> = $number;

            fn empty() -> Cells {
                Cells::$variant(Vec::new())
            }

            fn cell(cells: &Cells, index: usize) -> $number {
                let Cells::$variant(values) = cells else {
                    unreachable!("a reading has its column's type")
                };
                values[index]
            }
        }
    };
}

number_column!(u64, Unsigned);
number_column!(i64, Signed);
number_column!(f64, Float);

impl ColumnType for str {}

impl sealed::Stored for str {
    type Cell<'a> = &'a str;

    fn empty() -> Cells {
        Cells::Text(Strings::default())
    }

    fn cell(cells: &Cells, index: usize) -> &str {
        let Cells::Text(strings) = cells else { unreachable!("a reading has its column's type") };
        strings.get(index)
    }
}
