//! The small line chart in a cell of the table of workloads.

use maud::{Markup, html};

use super::chart::{Scale, path};
use crate::usage::{Column, Trends};

/// The size of `.spark` in the style sheet.
const SIZE: [f64; 2] = [80.0, 18.0];

pub fn sparkline(column: &Column, stretches: &[Vec<(f64, f64)>], trends: &Trends) -> Markup {
    let highest = stretches.iter().flatten().map(|(_, value)| *value).fold(0.0, f64::max);
    let top = highest.max(column.chart_top(0.0));
    let scale = Scale { from: trends.from, to: trends.to, top, size: SIZE };
    html! {
        @if !stretches.is_empty() {
            svg.spark aria-hidden="true" { path d=(path(stretches, &scale)) {} }
        }
    }
}
