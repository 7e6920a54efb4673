//! Families that each have one quantity behind them, declared as tables.

use crate::{Family, Measure, Quantity, Result, Setup};

/// A family's name, help and type, and the quantity that it reports.
#[derive(Clone, Copy)]
pub struct Definition {
    name: &'static str,
    help: &'static str,
    is_counter: bool,
    quantity: Quantity,
}

impl Definition {
    /// The family's name.
    pub fn name(&self) -> &'static str {
        self.name
    }
}

/// Defines a counter.
pub const fn counter(name: &'static str, help: &'static str, quantity: Quantity) -> Definition {
    Definition { name, help, is_counter: true, quantity }
}

/// Defines a gauge.
pub const fn gauge(name: &'static str, help: &'static str, quantity: Quantity) -> Definition {
    Definition { name, help, is_counter: false, quantity }
}

/// Each declared family with the measure to set it from.
pub type Declared = Vec<(Family, Measure)>;

/// Declares each family and subscribes to its quantity, unless the operator has left the family out.
///
/// # Errors
/// As for [`Setup::counter`] and [`Setup::measure`].
pub fn declare(setup: &mut Setup, definitions: &[Definition]) -> Result<Declared> {
    let declared = definitions.iter().map(|Definition { name, help, is_counter, quantity }| {
        setup.group(|setup| {
            let family =
                if *is_counter { setup.counter(name, help)? } else { setup.gauge(name, help)? };
            Ok((family, setup.measure(quantity)?))
        })
    });
    declared.collect()
}
