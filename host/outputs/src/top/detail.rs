//! One workload's own view: why it was OOM-killed, and as many charts and lists as fit.

use gaugelet_manifest::units::format_size;
use gaugelet_util::text::printable;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;

use super::chart;
use super::text::{plain, wrapped};
use crate::usage::{Chart, Detail, Processes, clock};

/// The least size of a chart or a list.
const PANEL_WIDTH: u16 = 66;
const PANEL_HEIGHT: u16 = 9;

enum Panel<'a> {
    Chart(Chart),
    Processes(&'a Processes),
    GpuProcesses(&'a Processes),
    Events,
}

impl Panel<'_> {
    fn name(&self) -> &'static str {
        match self {
            Panel::Chart(chart) => chart.title,
            Panel::Processes(_) => "Processes",
            Panel::GpuProcesses(_) => "On GPUs",
            Panel::Events => "Events",
        }
    }
}

/// `first_panel` is the first that is shown. It is brought back to one that fills the screen.
pub fn draw(frame: &mut Frame<'_>, area: Rect, detail: &Detail, first_panel: &mut usize) {
    let heading = heading(detail, area.width.into());
    let heights =
        [Constraint::Length(heading.len() as u16), Constraint::Length(1), Constraint::Fill(1)];
    let [top, index, body] = Layout::vertical(heights).areas(area);
    frame.render_widget(Paragraph::new(heading), top);

    let panels = panels(detail);
    let across = usize::from(body.width / PANEL_WIDTH).clamp(1, 3);
    let down = usize::from(body.height / PANEL_HEIGHT).min(panels.len().div_ceil(across)).max(1);
    *first_panel = (*first_panel).min(panels.len().saturating_sub(across * down));
    let shown = *first_panel..*first_panel + across * down;
    let mut names: Vec<_> = panels.iter().map(|panel| Span::raw(panel.name()).dim()).collect();
    for name in names.iter_mut().take(shown.end).skip(shown.start) {
        *name = format!("[{}]", name.content).bold();
    }
    let names = names.into_iter().flat_map(|name| [name, Span::raw(" ")]);
    let span = format!(" over {}", clock::duration(detail.to - detail.from)).dim();
    frame.render_widget(Line::from_iter(names.chain([span])), index);
    if panels.is_empty() {
        frame.render_widget("There are no readings of it in this span.", body);
    }

    let bands = Layout::vertical(vec![Constraint::Fill(1); down]).split(body);
    let columns = Layout::horizontal(vec![Constraint::Fill(1); across]).spacing(2);
    let cells = bands.iter().flat_map(|band| columns.split(*band).to_vec());
    for (panel, cell) in panels[shown.start..].iter().zip(cells) {
        let lines = match panel {
            Panel::Chart(one) => {
                chart::draw(frame.buffer_mut(), cell, one, detail);
                continue;
            }
            Panel::Processes(processes) => process_lines(processes, detail, cell.height.into()),
            Panel::GpuProcesses(processes) => gpu_process_lines(processes),
            Panel::Events => event_lines(detail),
        };
        frame.render_widget(Paragraph::new(lines), cell);
    }
}

/// The processes come right after the memory, which they explain.
fn panels(detail: &Detail) -> Vec<Panel<'_>> {
    let mut panels: Vec<_> = detail.charts().into_iter().map(Panel::Chart).collect();
    if let Some(processes) = &detail.processes {
        panels.insert(panels.len().min(2), Panel::Processes(processes));
        panels.extend((!processes.on_gpus.is_empty()).then_some(Panel::GpuProcesses(processes)));
    }
    panels.extend((!detail.events.is_empty()).then_some(Panel::Events));
    panels
}

fn heading(detail: &Detail, width: usize) -> Vec<Line<'static>> {
    let row = &detail.workload;
    let mut title = Line::from(printable(&row.name).into_owned().bold());
    for word in row.words() {
        let word = format!(" {word}");
        title.push_span(if row.is_in_trouble() { word.red().bold() } else { word.dim() });
    }
    title.push_span(format!("  {}", printable(&row.path)).dim());
    let why = detail.oom.iter().flat_map(|oom| wrapped(&oom.text, width));
    let facts = wrapped(&row.facts(&detail.moment), width);
    [title].into_iter().chain(why.map(|line| line.red())).chain(facts).collect()
}

fn process_lines(processes: &Processes, detail: &Detail, height: usize) -> Vec<Line<'static>> {
    let line = |pid: &str, size: &str, name: &str| plain(&format!("{pid:>7} {size:>10} {name}"));
    let time = clock::short(processes.time, detail.moment.time);
    // The title and the header take two lines.
    let title = format!("{} at {time}", processes.title(height.saturating_sub(2)));
    let lines = processes.largest.iter().map(|process| {
        line(&process.pid.to_string(), &format_size(process.rss_bytes), &process.name)
    });
    [plain(&title).bold(), line("PID", "RSS", "Name").dim()].into_iter().chain(lines).collect()
}

fn gpu_process_lines(processes: &Processes) -> Vec<Line<'static>> {
    let line = |pid: &str, [gpus, memory]: [String; 2], name: &str| {
        plain(&format!("{pid:>7} {gpus:>6} {memory:>8} {name}"))
    };
    let header = line("PID", ["GPU", "GPU mem"].map(str::to_owned), "Name").dim();
    let lines = processes.on_gpus.iter();
    let lines = lines.map(|one| line(&one.pid.to_string(), one.figures(), &one.name));
    [plain("On GPUs").bold(), header].into_iter().chain(lines).collect()
}

fn event_lines(detail: &Detail) -> Vec<Line<'static>> {
    let lines = detail.events.iter().rev().map(|event| {
        let time = clock::short(event.time, detail.moment.time);
        plain(&format!("{} {time} {}", chart::letter(event.kind), event.text))
    });
    [plain("Events, newest first").bold()].into_iter().chain(lines).collect()
}
