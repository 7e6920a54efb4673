//! One chart of a workload's view, as SVG.
//!
//! Text and rules are placed in percent, and the lines are in an inner picture that stretches, so
//! that a chart fills any width and its text keeps its size.

use std::fmt::Write;

use maud::{Markup, html};

use crate::usage::{Chart, Detail, Event, EventKind, Stroke, clock};

/// The inner picture's own units.
const SIZE: [f64; 2] = [1000.0, 200.0];
/// As many as a phone has room for.
const MAX_TIME_LABELS: usize = 5;
/// The share of the width that an event's label needs.
const LABEL_SHARE: f64 = 0.17;

pub struct Scale {
    pub from: f64,
    pub to: f64,
    pub top: f64,
    pub size: [f64; 2],
}

impl Scale {
    fn share(&self, time: f64) -> f64 {
        (time - self.from) / (self.to - self.from)
    }
}

pub fn path(stretches: &[Vec<(f64, f64)>], scale: &Scale) -> String {
    let mut path = String::new();
    for stretch in stretches {
        for (index, &(time, value)) in stretch.iter().enumerate() {
            // A level stretch needs only its two ends.
            let is_level = |other: Option<&(f64, f64)>| other.is_some_and(|other| other.1 == value);
            if index > 0 && is_level(stretch.get(index - 1)) && is_level(stretch.get(index + 1)) {
                continue;
            }
            let x = scale.size[0] * scale.share(time);
            let y = scale.size[1] * (1.0 - value / scale.top);
            _ = match index {
                // `h0` is a line of no length, which shows a lone sample as a dot.
                0 => write!(path, "M{x:.1} {y:.1}h0"),
                _ => write!(path, "L{x:.1} {y:.1}"),
            };
        }
    }
    path
}

fn percent(share: f64) -> String {
    format!("{:.2}%", 100.0 * share)
}

fn class(stroke: Stroke) -> &'static str {
    match stroke {
        Stroke::First => "first",
        Stroke::Second => "second",
        Stroke::Third => "third",
        Stroke::Limit => "limit",
        Stroke::Peak => "peak",
    }
}

pub fn figure(chart: &Chart, detail: &Detail) -> Markup {
    let scale = Scale { from: detail.from, to: detail.to, top: chart.top, size: SIZE };
    html! {
        figure data-chart=(chart.title) {
            figcaption {
                b { (chart.title) }
                @for line in &chart.lines {
                    span { i class=(class(line.stroke)) {} (chart.legend(line)) }
                }
            }
            svg.chart role="img" aria-label={ (chart.title) " over time" } {
                @for gap in &detail.gaps { (shaded_gap(*gap, &scale)) }
                (axes(chart, &scale))
                @for event in &detail.events { (mark(event, detail, &scale)) }
                svg viewBox={ "0 0 " (SIZE[0]) " " (SIZE[1]) } preserveAspectRatio="none" {
                    @for line in &chart.lines {
                        @let shown = chart.shown_stretches(line);
                        path class=(class(line.stroke)) d=(path(&shown, &scale)) {}
                        @let lone = Vec::from_iter(shown.into_iter().filter(|one| one.len() == 1));
                        @if !lone.is_empty() {
                            path class={ "dot " (class(line.stroke)) } d=(path(&lone, &scale)) {}
                        }
                    }
                }
            }
        }
    }
}

fn axes(chart: &Chart, scale: &Scale) -> Markup {
    html! {
        @for share in [0.0, 0.5, 1.0] {
            @let y = percent(1.0 - share);
            line.rule x2="100%" y1=(y) y2=(y) {}
            text.value x="-6" y=(y) dy="4" { (chart.value_label(share)) }
        }
        @for (time, label) in clock::ticks(scale.from, scale.to, MAX_TIME_LABELS) {
            @let x = percent(scale.share(time));
            line.rule x1=(x) x2=(x) y2="104%" {}
            text x=(x) y="100%" dy="18" { (label) }
        }
    }
}

fn shaded_gap([start, end]: [f64; 2], scale: &Scale) -> Markup {
    let width = scale.share(end) - scale.share(start);
    html! {
        rect.gap x=(percent(scale.share(start))) width=(percent(width)) height="100%" {
            title { "Nothing was recorded" }
        }
        @if width > LABEL_SHARE {
            text x=(percent(scale.share(start) + width / 2.0)) y="30%" { "no readings" }
        }
    }
}

/// An event has a label unless a graver one, or a later one as grave, is too near.
fn mark(event: &Event, detail: &Detail, scale: &Scale) -> Markup {
    let share = scale.share(event.time);
    let hides_it = |other: &Event| {
        (other.kind, other.time) > (event.kind, event.time)
            && (scale.share(other.time) - share).abs() < LABEL_SHARE
    };
    let x = percent(share);
    html! {
        g.event.kill[event.kind == EventKind::OomKill] {
            title { (clock::short(event.time, detail.moment.time)) " " (event.text) }
            line x1=(x) x2=(x) y1="-4" y2="100%" {}
            @if !detail.events.iter().any(hides_it) {
                text x=(x) y="-8" { (event.kind.label()) }
            }
        }
    }
}
