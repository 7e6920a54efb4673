//! Figures that mean the same on every cgroup version, each defined from raw readings.

#[cfg(test)]
mod python;

use std::cell::Cell;
use std::ops::Range;

use crate::Value::{Absent, Failed, Present, Shared};
use crate::{Readable, Reading, Result, Row, Setup, Snapshot, Value};

const MAX_PARTS: usize = 6;

/// No size or count reaches this. One that does has wrapped below zero.
pub(crate) const MAX_AMOUNT: u64 = 1 << 62;
/// Nanoseconds summed over many CPUs can pass [`MAX_AMOUNT`] within a year.
const MAX_NANOSECONDS: u64 = u64::MAX - (1 << 53);
const AMOUNT_TABLES: [&str; 3] = ["machine:meminfo", "machine:vmstat", "machine:disks"];

/// How to get a figure from raw readings. The [`cpu`](crate::cpu), [`memory`](crate::memory),
/// [`tasks`](crate::tasks) and [`machine`](crate::machine) modules have the common ones.
#[derive(Clone, Copy)]
pub struct Quantity {
    formula: Formula,
    divisor: f64,
    root_only: bool,
    /// For a computed one, the name that its function has in the Python layer.
    #[cfg_attr(not(test), expect(dead_code, reason = "a test writes Python's table from it"))]
    rule: &'static str,
}

#[derive(Clone, Copy)]
enum Formula {
    Column { table: &'static str, key: &'static str, row: Option<&'static str> },
    FirstOf(&'static [Quantity]),
    Computed(&'static [Quantity], Compute),
}

type Compute = fn(&[Value<f64>]) -> Value<f64>;

impl Quantity {
    const fn new(formula: Formula) -> Quantity {
        Quantity { formula, divisor: 1.0, root_only: false, rule: "" }
    }

    pub(crate) const fn by_rule(self, rule: &'static str) -> Quantity {
        Quantity { rule, ..self }
    }

    /// A raw column. One of a `machine:` table is the same for every workload.
    ///
    /// A kernel's size, count or time fails if it is negative or has wrapped below zero.
    /// [`Setup::reading`] gives such a number as it is.
    pub const fn raw(table: &'static str, key: &'static str) -> Quantity {
        Quantity::new(Formula::Column { table, key, row: None })
    }

    /// A raw column, in the row with this sub-key.
    pub const fn raw_in_row(table: &'static str, row: &'static str, key: &'static str) -> Quantity {
        Quantity::new(Formula::Column { table, key, row: Some(row) })
    }

    /// The first of these that the workload has. One that failed is not passed over, since a
    /// counter that changes its source for one collection would show a false rate.
    pub const fn first_of(choices: &'static [Quantity]) -> Quantity {
        Quantity::new(Formula::FirstOf(choices))
    }

    /// A function of up to six others.
    pub const fn computed(
        parts: &'static [Quantity],
        compute: fn(&[Value<f64>]) -> Value<f64>,
    ) -> Quantity {
        assert!(parts.len() <= MAX_PARTS, "a computed quantity has at most six parts");
        Quantity::new(Formula::Computed(parts, compute))
    }

    /// The sum of all of these.
    pub const fn sum(parts: &'static [Quantity]) -> Quantity {
        Quantity::computed(parts, |values| {
            values.iter().fold(Present(0.0), |sum, value| both(sum, *value, |a, b| a + b))
        })
        .by_rule("total")
    }

    /// The first less the second, and never below zero.
    pub const fn difference(parts: &'static [Quantity; 2]) -> Quantity {
        Quantity::computed(parts, |values| both(values[0], values[1], |a, b| (a - b).max(0.0)))
            .by_rule("difference")
    }

    /// The first over the second. It fails if the second is missing or zero.
    pub const fn ratio(parts: &'static [Quantity; 2]) -> Quantity {
        Quantity::computed(parts, |values| match (values[0], values[1]) {
            (Present(_), Absent | Present(0.0)) => Failed,
            (above, below) => both(above, below, |a, b| a / b),
        })
        .by_rule("ratio")
    }

    /// This, divided by a constant.
    pub const fn per(self, divisor: f64) -> Quantity {
        Quantity { divisor: self.divisor * divisor, ..self }
    }

    /// This for the root cgroup, and absent for every other.
    pub const fn for_root(self) -> Quantity {
        Quantity { root_only: true, ..self }
    }
}

/// The values that a column of `table` can rightly have.
fn possible_values(table: &str) -> Range<f64> {
    let is_amount = table.starts_with("cgroup") || AMOUNT_TABLES.contains(&table);
    if !is_amount || table.ends_with(".nice") {
        f64::NEG_INFINITY..f64::INFINITY
    } else if table.contains(":cpu") || table.contains("time") {
        0.0..MAX_NANOSECONDS as f64
    } else {
        0.0..MAX_AMOUNT as f64
    }
}

/// Fails `part` if it is clearly above `whole`. The two are not counted at one moment, so it may
/// be above by an eighth, and by `slack` more.
pub(crate) fn within(part: Value<f64>, whole: Value<f64>, slack: f64) -> Value<f64> {
    match (part, whole) {
        (Present(part), Present(whole)) if part > whole + whole / 8.0 + slack => Failed,
        _ => part,
    }
}

/// Combines two figures, or gives the state of the first that has none.
fn both(first: Value<f64>, second: Value<f64>, combine: fn(f64, f64) -> f64) -> Value<f64> {
    match (first, second) {
        (Present(a), Present(b)) => Present(combine(a, b)),
        (Present(a) | Shared(a), Present(b) | Shared(b)) => Shared(combine(a, b)),
        (Present(_) | Shared(_), other) | (other, _) => other,
    }
}

/// A subscribed [`Quantity`], from [`Setup::measure`].
pub struct Measure {
    source: Source,
    divisor: f64,
    root_only: bool,
    /// With the number of the collection that it holds for.
    shortcut: Cell<(u64, Shortcut)>,
}

/// What a measure comes to for any workload but the root, once the columns that this machine lacks are left out.
#[derive(Clone, Copy)]
enum Shortcut {
    Absent,
    /// Where this column is present, it is the figure, over the divisor.
    Column(Column, f64),
    None,
}

#[derive(Clone, Copy)]
struct Column {
    reading: Reading<f64>,
    /// The sub-key, where the quantity names one.
    row: Option<&'static str>,
    min: f64,
    max: f64,
}

impl Column {
    #[inline]
    fn read(&self, row: Row<'_>) -> Value<f64> {
        match self.reading.read(self.row.map_or(row, |key| row.workload.row(key))) {
            Present(value) | Shared(value) if value < self.min || value >= self.max => Failed,
            value => value,
        }
    }
}

enum Source {
    Workload(Column),
    Machine(Column),
    FirstOf(Vec<Measure>),
    Computed(Vec<Measure>, Compute),
}

impl Measure {
    pub(crate) fn subscribe(quantity: &Quantity, setup: &mut Setup) -> Result<Measure> {
        let mut each = |parts: &[Quantity]| {
            parts.iter().map(|part| Measure::subscribe(part, setup)).collect::<Result<_>>()
        };
        let source = match quantity.formula {
            Formula::FirstOf(choices) => Source::FirstOf(each(choices)?),
            Formula::Computed(parts, compute) => Source::Computed(each(parts)?, compute),
            Formula::Column { table, key, row } => {
                let Range { start: min, end: max } = possible_values(table);
                let column = Column { reading: setup.reading(table, key)?, row, min, max };
                if table.starts_with("machine:") {
                    Source::Machine(column)
                } else {
                    Source::Workload(column)
                }
            }
        };
        Ok(Measure {
            source,
            divisor: quantity.divisor,
            root_only: quantity.root_only,
            shortcut: Cell::new((0, Shortcut::None)),
        })
    }

    #[inline]
    fn shortcut(&self, snapshot: &Snapshot) -> Shortcut {
        if self.shortcut.get().0 != snapshot.updates {
            self.shortcut.set((snapshot.updates, self.find_shortcut(snapshot)));
        }
        self.shortcut.get().1
    }

    #[cold]
    fn find_shortcut(&self, snapshot: &Snapshot) -> Shortcut {
        let inner = match &self.source {
            _ if self.root_only => Shortcut::Absent,
            Source::Workload(column) if column.reading.has_any(snapshot) => {
                Shortcut::Column(*column, 1.0)
            }
            Source::Workload(..) => Shortcut::Absent,
            Source::FirstOf(choices) => {
                let mut each = choices.iter().map(|choice| choice.shortcut(snapshot));
                each.find(|shortcut| !matches!(shortcut, Shortcut::Absent))
                    .unwrap_or(Shortcut::Absent)
            }
            Source::Machine(..) | Source::Computed(..) => Shortcut::None,
        };
        match inner {
            // Two divisions in one would round differently.
            Shortcut::Column(_, divisor) if divisor != 1.0 && self.divisor != 1.0 => Shortcut::None,
            Shortcut::Column(column, divisor) => Shortcut::Column(column, divisor * self.divisor),
            other => other,
        }
    }
}

impl Readable for Measure {
    type Output<'a> = f64;

    #[inline]
    fn read(&self, row: Row<'_>) -> Value<f64> {
        match self.shortcut(row.workload.snapshot) {
            _ if row.workload.is_root() => {}
            Shortcut::Absent => return Absent,
            Shortcut::Column(column, divisor) => {
                if let Present(value) = column.read(row) {
                    return Present(value / divisor);
                }
            }
            Shortcut::None => {}
        }
        self.work_out(row)
    }

    fn is_final(&self, row: Row<'_>) -> bool {
        matches!(self.read(row), Present(_) | Value::Unlimited) && self.finality(row) == Some(true)
    }
}

impl Measure {
    /// Whether all the workload's readings that make the figure are final. `None` if it has none.
    fn finality(&self, row: Row<'_>) -> Option<bool> {
        if self.read(row) == Absent {
            return None;
        }
        match &self.source {
            Source::Workload(column) => {
                Some(column.reading.is_final(column.row.map_or(row, |key| row.workload.row(key))))
            }
            Source::Machine(_) => None,
            Source::FirstOf(choices) => {
                let is_own = |choice: &&Measure| !matches!(choice.read(row), Absent | Shared(_));
                choices.iter().find(is_own).map_or(Some(false), |choice| choice.finality(row))
            }
            Source::Computed(parts, _) => {
                parts.iter().filter_map(|part| part.finality(row)).reduce(|all, one| all && one)
            }
        }
    }

    #[inline(never)]
    fn work_out(&self, row: Row<'_>) -> Value<f64> {
        let workload = row.workload;
        if self.root_only && !workload.is_root() {
            return Absent;
        }
        let value = match &self.source {
            Source::Workload(column) => column.read(row),
            Source::Machine(column) => column.read(workload.snapshot.machine().row(row.key)),
            Source::FirstOf(choices) => {
                let mut fallback = Absent;
                let own = choices.iter().map(|choice| choice.read(row)).find(|value| {
                    if matches!((value, fallback), (Shared(_), Absent)) {
                        fallback = *value;
                    }
                    !matches!(value, Absent | Shared(_))
                });
                own.unwrap_or(fallback)
            }
            Source::Computed(parts, compute) => {
                let mut values = [Absent; MAX_PARTS];
                values.iter_mut().zip(parts).for_each(|(value, part)| *value = part.read(row));
                compute(&values[..parts.len()])
            }
        };
        value.map(|value| value / self.divisor)
    }
}
