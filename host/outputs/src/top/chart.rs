//! One chart in the terminal: a title, the plot with its value axis, and the time axis with the events.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::symbols::Marker;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;
use ratatui::widgets::canvas::{Canvas, Line as Segment};

use crate::usage::{Chart, Detail, EventKind, Stroke, clock};

/// A value's label, and the axis beside it.
const AXIS_WIDTH: u16 = 7;
/// A time's label, and the space after it.
const TIME_LABEL_WIDTH: u16 = 12;

fn colour(stroke: Stroke) -> Color {
    match stroke {
        Stroke::First => Color::Cyan,
        Stroke::Second | Stroke::Peak => Color::Yellow,
        Stroke::Third => Color::Magenta,
        Stroke::Limit => Color::Red,
    }
}

fn symbol(stroke: Stroke) -> &'static str {
    match stroke {
        Stroke::Limit => "╌",
        Stroke::Peak => "◆",
        _ => "⠒",
    }
}

pub fn letter(kind: EventKind) -> &'static str {
    match kind {
        EventKind::Start => "S",
        EventKind::Restart => "R",
        EventKind::OomKill => "X",
        EventKind::End => "E",
    }
}

/// Where times and values fall among the cells.
struct Plot<'a> {
    area: Rect,
    chart: &'a Chart,
    detail: &'a Detail,
}

pub fn draw(buffer: &mut Buffer, area: Rect, chart: &Chart, detail: &Detail) {
    let line = Constraint::Length(1);
    let [title, body, _] =
        Layout::vertical([line, Constraint::Fill(1), Constraint::Length(2)]).areas(area);
    let legends = chart.lines.iter().map(|line| {
        format!("  {} {}", symbol(line.stroke), chart.legend(line)).fg(colour(line.stroke))
    });
    Line::from_iter([Span::raw(chart.title).bold()].into_iter().chain(legends))
        .render(title, buffer);
    if body.height < 2 || body.width < AXIS_WIDTH + TIME_LABEL_WIDTH {
        return;
    }
    let area = Rect { x: body.x + AXIS_WIDTH, width: body.width - AXIS_WIDTH, ..body };
    let plot = Plot { area, chart, detail };
    plot.draw_axes(buffer);
    plot.draw_gaps_and_events(buffer);
    plot.draw_symbols(buffer, Stroke::Limit);
    plot.draw_lines(buffer);
    plot.draw_symbols(buffer, Stroke::Peak);
}

impl Plot<'_> {
    fn x(&self, time: f64) -> u16 {
        let share = (time - self.detail.from) / (self.detail.to - self.detail.from);
        self.area.x + ((share * f64::from(self.area.width)) as u16).min(self.area.width - 1)
    }

    fn y(&self, value: f64) -> u16 {
        let share = 1.0 - value / self.chart.top;
        self.area.y + ((share * f64::from(self.area.height)) as u16).min(self.area.height - 1)
    }

    fn draw_axes(&self, buffer: &mut Buffer) {
        let Rect { x, width, .. } = self.area;
        let (dim, bottom) = (Style::new().dim(), self.area.bottom());
        for row in self.area.rows() {
            buffer.set_string(x - 1, row.y, "│", dim);
        }
        for (share, y) in [(0.5, self.y(self.chart.top / 2.0)), (1.0, self.area.y), (0.0, bottom)] {
            let label = format!("{:>6}┤", self.chart.value_label(share));
            buffer.set_stringn(x - AXIS_WIDTH, y, label, AXIS_WIDTH.into(), dim);
        }
        buffer.set_string(x - 1, bottom, format!("└{}", "─".repeat(width.into())), dim);
        let count = (width / TIME_LABEL_WIDTH).into();
        for (time, label) in clock::ticks(self.detail.from, self.detail.to, count) {
            let length = label.len() as u16;
            let start = (self.x(time) - length / 2).min(self.area.right() - length);
            buffer.set_string(self.x(time), bottom, "┬", dim);
            buffer.set_string(start, bottom + 1, label, dim);
        }
    }

    fn draw_gaps_and_events(&self, buffer: &mut Buffer) {
        let bottom = self.area.bottom();
        for [start, end] in &self.detail.gaps {
            let width = usize::from(self.x(*end).saturating_sub(self.x(*start))) + 1;
            buffer.set_string(self.x(*start), bottom, "░".repeat(width), Style::new().dim());
        }
        let mut events: Vec<_> = self.detail.events.iter().collect();
        events.sort_by_key(|event| event.kind);
        for event in events {
            let mut style = Style::new().bold().not_dim();
            if event.kind == EventKind::OomKill {
                style = style.red();
                for row in self.area.rows() {
                    buffer.set_string(self.x(event.time), row.y, "│", style);
                }
            }
            buffer.set_string(self.x(event.time), bottom, letter(event.kind), style.reversed());
        }
    }

    /// The limit and the peak are drawn in characters of their own, to be told apart without colour.
    fn draw_symbols(&self, buffer: &mut Buffer, stroke: Stroke) {
        let lines = self.chart.lines.iter().filter(|line| line.stroke == stroke);
        for stretch in lines.flat_map(|line| self.chart.shown_stretches(line)) {
            for (index, (time, value)) in stretch.iter().enumerate() {
                let until = stretch.get(index + 1).map_or(*time, |(next, _)| *next);
                for x in self.x(*time)..=self.x(until) {
                    buffer.set_string(x, self.y(*value), symbol(stroke), colour(stroke));
                }
            }
        }
    }

    fn draw_lines(&self, buffer: &mut Buffer) {
        let is_curve = |stroke| !matches!(stroke, Stroke::Limit | Stroke::Peak);
        Canvas::default()
            .marker(Marker::Braille)
            .x_bounds([self.detail.from, self.detail.to])
            .y_bounds([0.0, self.chart.top])
            .paint(|context| {
                for line in self.chart.lines.iter().rev().filter(|line| is_curve(line.stroke)) {
                    for stretch in self.chart.shown_stretches(line) {
                        for (index, &(x1, y1)) in stretch.iter().enumerate() {
                            let (x2, y2) = stretch.get(index + 1).copied().unwrap_or((x1, y1));
                            context.draw(&Segment { x1, y1, x2, y2, color: colour(line.stroke) });
                        }
                    }
                }
            })
            .render(self.area, buffer);
    }
}
