//! One workload, with a chart of each figure's recent history.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::widgets::{Block, Paragraph, Sparkline};

use super::plain;
use crate::usage::{COLUMNS, Column, History, LIMITS, Row};

const CHARTS_ACROSS: usize = 2;
const STEPS: f32 = 1000.0;

pub fn draw(frame: &mut Frame<'_>, area: Rect, row: Option<&Row>, history: Option<&History>) {
    let Some(row) = row else { return frame.render_widget(plain("It has ended."), area) };
    let limits = LIMITS
        .iter()
        .filter_map(|limit| Some(format!("{} {}", limit.title, limit.spell(row.get(limit)?))));
    let facts = [row.kind.clone()].into_iter().chain(row.image.clone()).chain(limits);
    let text = vec![
        plain(&row.name).bold(),
        plain(&facts.collect::<Vec<_>>().join(", ")),
        plain(&row.path).dim(),
    ];
    let [head, charts] = Layout::vertical([Constraint::Length(3), Constraint::Fill(1)]).areas(area);
    frame.render_widget(Paragraph::new(text), head);

    let Some(history) = history else { return };
    let measured = COLUMNS.iter().filter_map(|column| {
        let values = history.figures.get(column.figure)?;
        values.iter().any(Option::is_some).then_some((column, values))
    });
    let measured: Vec<_> = measured.collect();
    let bands = vec![Constraint::Fill(1); measured.len().div_ceil(CHARTS_ACROSS)];
    let places = Layout::vertical(bands).split(charts);
    let places = places.iter().flat_map(|band| {
        Layout::horizontal([Constraint::Fill(1); 2]).areas::<CHARTS_ACROSS>(*band)
    });
    for ((column, values), place) in measured.into_iter().zip(places) {
        draw_chart(frame, place, column, values, &history.seconds_ago);
    }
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
    let spell = |value: Option<f32>| column.spell_or_dash(value.map(f64::from));
    let block = Block::bordered()
        .border_style(Style::new().dim())
        .title(
            plain(&format!(" {} {} ", column.title, spell(values.last().copied().flatten())))
                .bold()
                .not_dim(),
        )
        .title_bottom(format!(
            " peak {} in {:.0} s ",
            spell(values.iter().flatten().copied().reduce(f32::max)),
            seconds_ago.get(first).unwrap_or(&0.0)
        ));
    let top = column.chart_top(values);
    let bars = values.iter().map(|value| value.map(|value| (value / top * STEPS) as u64));
    // The newest is always at the right edge.
    let bars = std::iter::repeat_n(None, room - values.len()).chain(bars);
    let chart = Sparkline::default().data(bars).max(STEPS as u64).style(Style::new().cyan());
    frame.render_widget(chart, block.inner(area));
    frame.render_widget(block, area);
}
