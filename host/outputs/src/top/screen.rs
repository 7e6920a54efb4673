//! The screen of `gaugelet top`: what the keys have chosen, and drawing it.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::question::{Answer, Question};
use super::text::{plain, wrapped};
use super::{detail, help, table};
use crate::usage::{Detail, Listing, Moment, Row, View, clock, trouble_notice};

#[derive(Default)]
pub struct Screen {
    pub question: Question,
    /// The last line of the log, which cannot be written while the screen is drawn.
    pub notice: Option<String>,
    answered: Question,
    pub(super) view: View,
    pub(super) detail: Option<Detail>,
    /// Of the last answer.
    pub(super) moment: Moment,
    /// Why there is no answer.
    error: Option<String>,
    /// What was wrong with the last thing typed.
    pub(super) complaint: Option<String>,
    pub(super) listing: Listing,
    /// `None` selects whichever row is first.
    pub(super) selected: Option<Row>,
    first_shown: usize,
    /// How many rows fit on the screen.
    pub(super) page_rows: usize,
    pub(super) first_panel: usize,
    pub(super) prompt: Option<Prompt>,
}

/// What takes the next key.
pub(super) enum Prompt {
    Filter,
    Time(String),
    Help,
}

impl Screen {
    pub fn new(question: Question, view: View, listing: Listing) -> Screen {
        let moment = view.moment.clone();
        Screen { answered: question.clone(), question, view, moment, listing, ..Screen::default() }
    }

    pub fn show(&mut self, question: Question, answer: Result<Answer, String>) {
        if question.workload != self.question.workload {
            return;
        }
        self.answered = question;
        self.error = None;
        match answer {
            Ok(Answer::View(view)) => (self.moment, self.view) = (view.moment.clone(), *view),
            Ok(Answer::Detail(one)) => {
                (self.moment, self.detail) = (one.moment.clone(), Some(*one))
            }
            // An error clears the figures, since old ones would pass for current ones.
            Err(error) => {
                self.view.workloads.clear();
                (self.detail, self.error) = (None, Some(error));
            }
        }
    }

    pub(super) fn is_answered(&self) -> bool {
        self.answered == self.question
    }

    pub(super) fn selected_index(&self, rows: &[&Row]) -> usize {
        let Some(selected) = &self.selected else { return 0 };
        // After a restart, or at another time, the same container has another `uid`.
        let by_name = || rows.iter().position(|row| row.name == selected.name);
        rows.iter().position(|row| row.uid == selected.uid).or_else(by_name).unwrap_or(0)
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>) {
        let notices = self.notices(frame.area().width.into());
        let line = Constraint::Length(1);
        let notice_lines = Constraint::Length(notices.len() as u16);
        let [title, notice_area, body, keys] =
            Layout::vertical([line, notice_lines, Constraint::Fill(1), line]).areas(frame.area());
        frame.render_widget(self.title_line(title.width.into()), title);
        for (notice, area) in notices.into_iter().zip(notice_area.rows()) {
            frame.render_widget(notice, area);
        }
        frame.render_widget(self.keys_line(), keys);
        match (&self.prompt, &self.question.workload, &self.detail) {
            (Some(Prompt::Help), ..) => help::draw(frame, body),
            (_, None, _) => self.draw_table(frame, body),
            (_, Some(_), Some(one)) => detail::draw(frame, body, one, &mut self.first_panel),
            (_, Some(_), None) => {}
        }
    }

    fn draw_table(&mut self, frame: &mut Frame<'_>, area: Rect) {
        let rows = self.listing.choose_for_screen(&self.view);
        // The header takes one line.
        let page_rows = usize::from(area.height.saturating_sub(1)).max(1);
        // The table scrolls only as far as it must to fill the page and show the selected row.
        let selected = self.selected_index(&rows);
        let first = self.first_shown.min(rows.len().saturating_sub(page_rows));
        let first = first.clamp((selected + 1).saturating_sub(page_rows), selected);
        let shown = &rows[first..rows.len().min(first + page_rows)];
        let layout = table::Layout::fitting(area.width, &rows, &self.listing);
        layout.draw(frame, area, shown, selected - first, &self.view.moment);
        self.page_rows = page_rows;
        self.first_shown = first;
    }

    /// The moment comes first, and any but now stands out, also without colour.
    fn title_line(&self, width: usize) -> Line<'static> {
        // Just after a workload's view has closed, the table is still of its own moment.
        let is_table = self.question.workload.is_none();
        let moment = if is_table { &self.view.moment } else { &self.moment };
        let mut title = match (&self.error, moment.is_now) {
            (Some(_), _) => Line::default(),
            (None, true) => Line::from(moment.describe().bold()),
            (None, false) => Line::from(moment.describe().bold().yellow().reversed()),
        };
        let mut parts = Vec::new();
        if !self.is_answered() {
            parts.push("reading...".to_owned());
        } else if !moment.is_latest() {
            parts.push(if self.view.replay.is_some() { "n: the end" } else { "n: now" }.to_owned());
        }
        if is_table {
            let filter = match self.listing.filter.as_str() {
                "" => String::new(),
                text => format!(" matching `{text}`"),
            };
            let [listed, all] = [self.listing.choose(&self.view).len(), self.view.workloads.len()];
            parts.push(format!(
                "{listed} of {all} workloads{filter}, by {}",
                self.listing.sort_key()
            ));
        }
        parts.extend(self.view.replay.is_none().then(|| self.view.host.clone()));
        parts.extend(is_table.then(|| self.view.totals()));
        // A figure that was cut short would pass for a whole one.
        for part in parts.iter().map(|part| plain(&format!("  {part}"))) {
            if title.width() + part.width() <= width {
                title.extend(part);
            }
        }
        title
    }

    /// The table always has at least one line, so that it does not jump when trouble comes and goes.
    fn notices(&self, width: usize) -> Vec<Line<'static>> {
        let is_table = self.question.workload.is_none();
        let replay = self.view.replay.iter().map(|label| format!("A replay: {label}"));
        let mut lines: Vec<_> = replay.map(|text| plain(&text).italic()).collect();
        let view_error = self.view.error.as_ref().filter(|_| is_table);
        let error = self.complaint.as_ref().or(self.error.as_ref()).or(view_error).cloned();
        let trouble = is_table.then(|| trouble_notice(&self.listing.choose(&self.view))).flatten();
        let history = self.moment.history_note.as_ref();
        let is_looking_back = self.question.at.is_some() || !is_table;
        let error = error.map(|text| wrapped(&text, width));
        if let Some(alarm) = error.or(trouble.map(|text| vec![plain(&text)])) {
            lines.extend(alarm.into_iter().map(|line| line.red().bold()));
            lines.extend(history.filter(|_| is_looking_back).map(|note| plain(note).italic()));
        } else if let Some(text) = history.or(self.notice.as_ref()) {
            lines.push(plain(text).italic());
        } else if is_table {
            lines.push(Line::default());
        }
        lines
    }

    fn keys_line(&self) -> Line<'static> {
        let help = match &self.prompt {
            Some(Prompt::Filter) => {
                &format!("Filter: {}▏ Enter keep  Esc clear", self.listing.filter)
            }
            Some(Prompt::Time(text)) => {
                let since = self.moment.earliest.map(|time| clock::short(time, clock::now()));
                let since = since.map(|time| format!("; readings begin at {time}"));
                return plain(&format!(
                    "Go to: {text}▏ 03:00, -2h or a date{}",
                    since.unwrap_or_default()
                ));
            }
            Some(Prompt::Help) => "Any key goes back",
            None if self.question.workload.is_some() => help::DETAIL_KEYS,
            None => help::TABLE_KEYS,
        };
        plain(help).dim()
    }
}
