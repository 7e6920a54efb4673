//! The screen of `gaugelet top`: what the keys have chosen, and drawing it.

use gaugelet_model::snapshot::WorkloadId;
use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Layout};
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::text::plain;
use super::{detail, table};
use crate::usage::{History, Listing, Row, View, trouble_notice};

const TABLE_KEYS: &str =
    "q quit  ↑↓ move  Enter detail  ←→ sort  r reverse  / filter  a all cgroups";
const DETAIL_KEYS: &str = "q quit  Esc back";

#[derive(Default)]
pub struct Screen {
    pub view: View,
    pub history: Option<(WorkloadId, History)>,
    /// The last line of the log, which cannot be written while the screen is drawn.
    pub notice: Option<String>,
    listing: Listing,
    /// `None` selects whichever row is first.
    selected: Option<WorkloadId>,
    first_shown: usize,
    /// How many rows fit on the screen.
    page_rows: usize,
    mode: Mode,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    #[default]
    Table,
    Typing,
    Detail(WorkloadId),
}

impl Screen {
    pub fn new(view: View, listing: Listing) -> Screen {
        Screen { view, listing, ..Screen::default() }
    }

    /// The workload whose history is wanted.
    pub fn detailed(&self) -> Option<WorkloadId> {
        if let Mode::Detail(id) = self.mode { Some(id) } else { None }
    }

    /// Handles a key. Returns false if `top` should quit.
    pub fn press(&mut self, key: KeyEvent) -> bool {
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return key.code != KeyCode::Char('c');
        }
        match (self.mode, key.code) {
            (Mode::Typing, KeyCode::Char(character)) => self.listing.filter.push(character),
            (Mode::Typing, KeyCode::Backspace) => drop(self.listing.filter.pop()),
            (Mode::Typing | Mode::Table, KeyCode::Esc) => {
                self.listing.filter.clear();
                self.mode = Mode::Table;
            }
            (_, KeyCode::Char('q')) => return false,
            (Mode::Typing | Mode::Detail(_), KeyCode::Enter | KeyCode::Esc) => {
                self.mode = Mode::Table
            }
            (Mode::Detail(_), _) => {}
            (_, code) => self.press_in_table(code),
        }
        true
    }

    fn press_in_table(&mut self, code: KeyCode) {
        let page = self.page_rows.max(1) as isize;
        match code {
            KeyCode::Up | KeyCode::Char('k') => self.move_by(-1),
            KeyCode::Down | KeyCode::Char('j') => self.move_by(1),
            KeyCode::PageUp => self.move_by(-page),
            KeyCode::PageDown => self.move_by(page),
            KeyCode::Home | KeyCode::Char('g') => self.selected = None,
            KeyCode::End | KeyCode::Char('G') => self.move_by(isize::MAX),
            KeyCode::Left | KeyCode::Char('<' | 'h') => self.shift_sort(-1),
            KeyCode::Right | KeyCode::Char('>' | 'l') => self.shift_sort(1),
            KeyCode::Char('r') => {
                self.listing.is_reversed = !self.listing.is_reversed;
                self.selected = None;
            }
            KeyCode::Char('a') => self.listing.has_all_kinds = !self.listing.has_all_kinds,
            KeyCode::Char('/') => self.mode = Mode::Typing,
            KeyCode::Enter => {
                self.move_by(0);
                self.mode = self.selected.map_or(Mode::Table, Mode::Detail);
            }
            _ => {}
        }
    }

    fn move_by(&mut self, steps: isize) {
        let rows = self.listing.choose(&self.view);
        let index = self.selected_index(&rows).saturating_add_signed(steps);
        self.selected = rows.get(index).or(rows.last()).map(|row| row.id);
    }

    fn selected_index(&self, rows: &[&Row]) -> usize {
        rows.iter().position(|row| Some(row.id) == self.selected).unwrap_or(0)
    }

    fn shift_sort(&mut self, step: isize) {
        let keys: Vec<_> = Listing::sort_keys().collect();
        let current = keys.iter().position(|key| *key == self.listing.sort_key()).unwrap_or(0);
        let next = (current as isize + step).rem_euclid(keys.len() as isize);
        self.listing.sort_by(keys[next as usize]);
        self.selected = None;
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>) {
        let line = Constraint::Length(1);
        let [title, notice, body, keys] =
            Layout::vertical([line, line, Constraint::Fill(1), line]).areas(frame.area());
        let rows = self.listing.choose(&self.view);
        frame.render_widget(self.title_line(rows.len()), title);
        frame.render_widget(self.notice_line(&rows), notice);
        frame.render_widget(self.keys_line(), keys);

        if let Mode::Detail(id) = self.mode {
            let history = self.history.as_ref().filter(|(workload, _)| *workload == id);
            let row = self.view.workloads.iter().find(|row| row.id == id);
            return detail::draw(frame, body, row, history.map(|(_, history)| history));
        }
        // The header takes one line.
        let page_rows = usize::from(body.height.saturating_sub(1)).max(1);
        // The table scrolls only as far as it must to fill the page and show the selected row.
        let selected = self.selected_index(&rows);
        let first = self.first_shown.min(rows.len().saturating_sub(page_rows));
        let first = first.clamp((selected + 1).saturating_sub(page_rows), selected);
        let shown = &rows[first..rows.len().min(first + page_rows)];
        let columns = table::fitting_columns(body.width, &rows, &self.listing);
        table::draw(frame, body, &columns, shown, selected - first, &self.listing);
        self.page_rows = page_rows;
        self.first_shown = first;
    }

    fn title_line(&self, listed: usize) -> Line<'static> {
        let filter = match self.listing.filter.as_str() {
            "" => String::new(),
            text => format!(" matching `{text}`"),
        };
        let title = format!(
            "{}  {listed} of {} workloads{filter}, by {}  {}",
            self.view.host,
            self.view.workloads.len(),
            self.listing.sort_key(),
            self.view.totals()
        );
        plain(&title).bold()
    }

    /// A replay's label goes before any trouble, so that a replay never passes for this machine.
    fn notice_line(&self, rows: &[&Row]) -> Line<'static> {
        if let Some(error) = &self.view.error {
            plain(error).red().bold()
        } else if let Some(label) = &self.view.replay {
            plain(&format!("A replay: {label}")).italic()
        } else if let Some(trouble) = trouble_notice(rows) {
            plain(&trouble).red().bold()
        } else {
            self.notice.as_deref().map(|text| plain(text).italic()).unwrap_or_default()
        }
    }

    fn keys_line(&self) -> Line<'static> {
        let help = match self.mode {
            Mode::Table => TABLE_KEYS,
            Mode::Typing => &format!("Filter: {}▏ Enter keep  Esc clear", self.listing.filter),
            Mode::Detail(_) => DETAIL_KEYS,
        };
        plain(help).dim()
    }
}
