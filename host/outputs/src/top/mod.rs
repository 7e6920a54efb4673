//! The screen of `gaugelet top`: what the keys have chosen, and drawing it.

mod detail;
mod table;

use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Layout};
use ratatui::style::Stylize;
use ratatui::text::Line;

pub use self::table::as_text;
use crate::usage::{History, Listing, View, trouble_notice};
use gaugelet_model::snapshot::WorkloadId;
use gaugelet_util::text::printable;

const TABLE_KEYS: &str =
    "q quit  ↑↓ move  Enter detail  ←→ sort  r reverse  / filter  a all cgroups";
const DETAIL_KEYS: &str = "q quit  Esc back";

#[derive(Default)]
pub struct Screen {
    pub view: View,
    pub history: Option<(WorkloadId, History)>,
    /// The last line of the log, which has no other place to go.
    pub notice: Option<String>,
    listing: Listing,
    /// `None` keeps to the first row.
    selected: Option<WorkloadId>,
    first_shown: usize,
    page: usize,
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

    /// False to quit.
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
        let page = self.page.max(1) as isize;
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
                (self.listing.is_reversed, self.selected) = (!self.listing.is_reversed, None);
            }
            KeyCode::Char('a') => self.listing.has_all_kinds ^= true,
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
        let now = rows.iter().position(|row| Some(row.id) == self.selected).unwrap_or(0);
        self.selected =
            rows.get(now.saturating_add_signed(steps)).or(rows.last()).map(|row| row.id);
    }

    fn shift_sort(&mut self, step: isize) {
        let keys: Vec<_> = Listing::sort_keys().collect();
        let now = keys.iter().position(|key| *key == self.listing.sort_key()).unwrap_or(0);
        self.listing.sort_by(keys[(now as isize + step).rem_euclid(keys.len() as isize) as usize]);
        self.selected = None;
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>) {
        let (line, rest) = (Constraint::Length(1), Constraint::Fill(1));
        let [title, notice, body, keys] =
            Layout::vertical([line, line, rest, line]).areas(frame.area());
        let (view, rows) = (&self.view, self.listing.choose(&self.view));
        let filter = match self.listing.filter.as_str() {
            "" => String::new(),
            text => format!(" matching `{text}`"),
        };
        let heading = format!(
            "{}  {} of {} workloads{filter}, by {}  {}",
            view.host,
            rows.len(),
            view.workloads.len(),
            self.listing.sort_key(),
            view.totals()
        );
        frame.render_widget(plain(&heading).bold(), title);
        let replay = view.replay.as_ref().map(|label| format!("A replay: {label}"));
        // A replay must not pass for this machine, whatever is wrong in it.
        let trouble = trouble_notice(&rows).filter(|_| replay.is_none());
        match (view.error.as_ref().or(trouble.as_ref()), replay.as_ref().or(self.notice.as_ref())) {
            (Some(alarm), _) => frame.render_widget(plain(alarm).red().bold(), notice),
            (None, Some(text)) => frame.render_widget(plain(text).italic(), notice),
            (None, None) => {}
        }
        let help = match self.mode {
            Mode::Table => TABLE_KEYS.to_owned(),
            Mode::Typing => format!("Filter: {}▏ Enter keep  Esc clear", self.listing.filter),
            Mode::Detail(_) => DETAIL_KEYS.to_owned(),
        };
        frame.render_widget(plain(&help).dim(), keys);

        if let Mode::Detail(id) = self.mode {
            let history = self.history.as_ref().filter(|(of, _)| *of == id);
            let row = view.workloads.iter().find(|row| row.id == id);
            return detail::draw(frame, body, row, history.map(|(_, history)| history));
        }
        let selected = rows.iter().position(|row| Some(row.id) == self.selected).unwrap_or(0);
        self.page = usize::from(body.height.saturating_sub(1)).max(1);
        self.first_shown = (self.first_shown.min(rows.len().saturating_sub(self.page)))
            .clamp((selected + 1).saturating_sub(self.page), selected);
        let shown = &rows[self.first_shown..rows.len().min(self.first_shown + self.page)];
        let columns = table::fitting(body.width, &rows, &self.listing);
        table::draw(frame, body, &columns, shown, selected - self.first_shown, &self.listing);
    }
}

/// Every text on the screen passes through here, since most of it comes from containers.
fn plain(text: &str) -> Line<'static> {
    Line::raw(printable(text).into_owned())
}
