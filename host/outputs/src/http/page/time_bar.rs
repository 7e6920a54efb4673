//! The bar that says which moment the page shows, and moves it.

use gaugelet_util::text::printable;
use maud::{Markup, html};

use super::query::Query;
use crate::usage::Moment;
use crate::usage::clock::{self, HOUR, MINUTE};

const STEPS: [(&str, f64); 3] = [("1 h", HOUR), ("10 min", 10.0 * MINUTE), ("1 min", MINUTE)];

pub fn time_bar(moment: &Moment, query: &Query) -> Markup {
    let one_reading = moment.interval.unwrap_or(10.0);
    let link = |label: &str, from: f64, seconds: f64| {
        let is_at_end = match seconds < 0.0 {
            true => moment.earliest.is_none_or(|earliest| moment.time <= earliest),
            false => moment.is_latest(),
        };
        let href = query.href_with(|next| next.at = moment.moved(from, seconds));
        html! { a href=[(!is_at_end).then_some(href)] { (label) } }
    };
    let between = moment.between_readings();
    html! {
        div #time .past[!moment.is_latest()] {
            div #moment data-live {
                b { (moment.describe()) }
                nav.buttons aria-label="Time" {
                    @for (label, seconds) in STEPS { (link(&format!("−{label}"), moment.time, -seconds)) }
                    (link("‹ back", between, -one_reading))
                    (link("next ›", between, one_reading))
                    @for (label, seconds) in STEPS.iter().rev() { (link(&format!("+{label}"), moment.time, *seconds)) }
                    (link("now", moment.time, f64::INFINITY))
                }
            }
            span {
                input form="controls" name="go" aria-label="Go to a time" placeholder="03:00, -2h or a date"
                    title=[moment.earliest.map(|time| format!("The readings begin at {}", clock::full(time)))];
                " " button form="controls" { "Go" }
            }
        }
        @if let Some(error) = &query.error { p.down role="alert" { (printable(error)) } }
        p #history .faint data-live {
            @if let Some(note) = &moment.history_note { (printable(note)) }
        }
    }
}
