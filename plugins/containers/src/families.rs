//! Families that each have one quantity behind them, declared as tables.

use gaugelet_sdk::{Family, Measure, Quantity, Result, Setup};

pub struct Definition {
    name: &'static str,
    help: &'static str,
    is_counter: bool,
    quantity: Quantity,
}

pub const fn counter(name: &'static str, help: &'static str, quantity: Quantity) -> Definition {
    Definition { name, help, is_counter: true, quantity }
}

pub const fn gauge(name: &'static str, help: &'static str, quantity: Quantity) -> Definition {
    Definition { name, help, is_counter: false, quantity }
}

pub type Declared = Vec<(Family, Measure)>;

pub fn declare(setup: &mut Setup, definitions: &[Definition]) -> Result<Declared> {
    let declared = definitions.iter().map(|Definition { name, help, is_counter, quantity }| {
        let family =
            if *is_counter { setup.counter(name, help)? } else { setup.gauge(name, help)? };
        Ok((family, setup.measure(quantity)?))
    });
    declared.collect()
}
