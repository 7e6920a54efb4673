//! The small line chart in a cell of the table of workloads.

use std::fmt::Write;

use maud::{Markup, html};

use crate::usage::Column;

/// The size of `svg` in the style sheet.
const WIDTH: f32 = 80.0;
const HEIGHT: f32 = 18.0;
const MIN_SPAN_SECONDS: f32 = 20.0;

/// A missing figure leaves a gap in the line.
pub fn chart(column: &Column, values: &[Option<f32>], seconds_ago: &[f32]) -> Markup {
    let (Some(oldest), Some(newest)) = (seconds_ago.first(), seconds_ago.last()) else {
        return html! {};
    };
    let span = (oldest - newest).max(MIN_SPAN_SECONDS);
    let top = column.chart_top(values);
    let mut path = String::new();
    for (index, (value, age)) in values.iter().zip(seconds_ago).enumerate() {
        let Some(value) = *value else { continue };
        let previous = if index == 0 { None } else { values[index - 1] };
        let next = values.get(index + 1).copied().flatten();
        // A level stretch needs only its two ends.
        if previous == Some(value) && next == Some(value) {
            continue;
        }
        let x = WIDTH * (1.0 - (age - newest) / span);
        let y = HEIGHT * (1.0 - value / top);
        _ = match previous {
            Some(_) => write!(path, "L{x:.1} {y:.1}"),
            // `h0` is a line of no length, which shows a lone sample as a dot.
            None => write!(path, "M{x:.1} {y:.1}h0"),
        };
    }
    html! { @if !path.is_empty() { svg aria-hidden="true" { path d=(path) {} } } }
}
