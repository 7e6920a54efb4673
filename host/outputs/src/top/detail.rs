//! One workload, with a chart of each figure's recent history, and its processes.

use gaugelet_manifest::units::format_size;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::widgets::{Block, Paragraph, Sparkline, Wrap};

use super::text::plain;
use crate::usage::{COLUMNS, Column, History, Processes, Row};

const CHARTS_ACROSS: usize = 2;
/// A sparkline takes whole numbers, so each value is scaled to this many steps.
const STEPS: f32 = 1000.0;
/// A pid, a size and the 15 characters of a name, with spaces between and a border around.
const PROCESSES_WIDTH: u16 = 36;

pub fn draw(frame: &mut Frame<'_>, area: Rect, row: Option<&Row>, history: Option<&History>) {
    let Some(row) = row else { return frame.render_widget(plain("It has ended."), area) };
    let line = Constraint::Length(1);
    let rest = Constraint::Fill(1);
    let [name, path, facts, body] =
        Layout::vertical([line, line, Constraint::Length(2), rest]).areas(area);
    let mut title = plain(&row.name).bold();
    title.extend(row.troubles().into_iter().map(|trouble| format!(" {trouble}").red()));
    frame.render_widget(title, name);
    frame.render_widget(plain(&row.path).dim(), path);
    frame.render_widget(Paragraph::new(plain(&row.facts())).wrap(Wrap { trim: true }), facts);

    let Some(history) = history else { return };
    let list_width = if history.processes.is_some() { PROCESSES_WIDTH } else { 0 };
    let [charts, list] = Layout::horizontal([rest, Constraint::Length(list_width)]).areas(body);
    if let Some(processes) = &history.processes {
        draw_processes(frame, list, processes);
    }
    let mut measured = Vec::new();
    for column in &COLUMNS {
        if let Some(values) = history.figures.get(column.figure)
            && values.iter().any(Option::is_some)
        {
            measured.push((column, values));
        }
    }
    let bands = vec![Constraint::Fill(1); measured.len().div_ceil(CHARTS_ACROSS)];
    let cells = Layout::vertical(bands).split(charts);
    let cells = cells.iter().flat_map(|band| {
        Layout::horizontal([Constraint::Fill(1); 2]).areas::<CHARTS_ACROSS>(*band)
    });
    for ((column, values), cell) in measured.into_iter().zip(cells) {
        draw_chart(frame, cell, column, values, &history.seconds_ago);
    }
}

fn draw_processes(frame: &mut Frame<'_>, area: Rect, processes: &Processes) {
    let line = |pid: &str, size: &str, name: &str| plain(&format!("{pid:>7} {size:>10} {name}"));
    let lines = processes.largest.iter().map(|process| {
        line(&process.pid.to_string(), &format_size(process.rss_bytes), &process.name)
    });
    let text: Vec<_> = [line("PID", "RSS", "Name").bold()].into_iter().chain(lines).collect();
    // The border and the header take three lines.
    let title = processes.title(area.height.saturating_sub(3).into());
    let block = titled_block(&title);
    frame.render_widget(Paragraph::new(text).block(block), area);
}

fn draw_chart(
    frame: &mut Frame<'_>,
    area: Rect,
    column: &Column,
    values: &[Option<f32>],
    seconds_ago: &[f32],
) {
    let room = usize::from(area.width.saturating_sub(2));
    let first = values.len().saturating_sub(room);
    let values = &values[first..];
    let format = |value: Option<f32>| column.format_or_dash(value.map(f64::from));
    let newest = format(values.last().copied().flatten());
    let peak = format(values.iter().flatten().copied().reduce(f32::max));
    let span = seconds_ago.get(first).unwrap_or(&0.0);
    let block = titled_block(&format!("{} {newest}", column.title))
        .title_bottom(format!(" peak {peak} in {span:.0} s "));
    let top = column.chart_top(values);
    let bars = values.iter().map(|value| value.map(|value| (value / top * STEPS) as u64));
    // The newest sample is always at the right edge.
    let bars = std::iter::repeat_n(None, room - values.len()).chain(bars);
    let chart = Sparkline::default().data(bars).max(STEPS as u64).style(Style::new().cyan());
    frame.render_widget(chart, block.inner(area));
    frame.render_widget(block, area);
}

fn titled_block(title: &str) -> Block<'static> {
    let title = plain(&format!(" {title} ")).bold().not_dim();
    Block::bordered().border_style(Style::new().dim()).title(title)
}
