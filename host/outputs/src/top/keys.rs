//! What each key does to the screen.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::screen::{Prompt, Screen};
use crate::usage::clock::{self, MINUTE};
use crate::usage::{Listing, SPANS};

const LONG_STEP: f64 = 10.0 * MINUTE;

impl Screen {
    /// Handles a key. Returns false if `top` should quit.
    pub fn press(&mut self, key: KeyEvent) -> bool {
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return key.code != KeyCode::Char('c');
        }
        self.complaint = None;
        match (self.prompt.take(), key.code) {
            (Some(Prompt::Filter), code) => self.type_filter(code),
            (Some(Prompt::Time(text)), code) => self.type_time(text, code),
            (_, KeyCode::Char('q')) => return false,
            (Some(Prompt::Help), _) => {}
            (None, KeyCode::Char('?')) => self.prompt = Some(Prompt::Help),
            (None, KeyCode::Char('t')) => self.prompt = Some(Prompt::Time(String::new())),
            (None, KeyCode::Char('n')) => self.question.at = None,
            (None, KeyCode::Char('[')) => self.step_readings(-1.0),
            (None, KeyCode::Char(']')) => self.step_readings(1.0),
            (None, KeyCode::Char('{')) => self.step(-LONG_STEP),
            (None, KeyCode::Char('}')) => self.step(LONG_STEP),
            (None, code) if self.question.workload.is_some() => self.press_in_detail(code),
            (None, code) => self.press_in_table(code),
        }
        true
    }

    fn type_filter(&mut self, code: KeyCode) {
        match code {
            KeyCode::Enter => return,
            KeyCode::Esc => return self.listing.filter.clear(),
            KeyCode::Char(character) => self.listing.filter.push(character),
            KeyCode::Backspace => _ = self.listing.filter.pop(),
            code @ (KeyCode::Up | KeyCode::Down) => self.press_in_table(code),
            _ => {}
        }
        self.prompt = Some(Prompt::Filter);
    }

    fn type_time(&mut self, mut text: String, code: KeyCode) {
        match code {
            KeyCode::Esc => return,
            KeyCode::Enter if text.is_empty() => return,
            KeyCode::Enter => match clock::parse(&text) {
                Ok(time) => {
                    return self.question.at = Some(time).filter(|time| *time < clock::now() - 0.5);
                }
                Err(error) => self.complaint = Some(error),
            },
            KeyCode::Char(character) => text.push(character),
            KeyCode::Backspace => _ = text.pop(),
            _ => {}
        }
        self.prompt = Some(Prompt::Time(text));
    }

    fn step_readings(&mut self, count: f64) {
        let interval = self.view.moment.interval.unwrap_or(10.0);
        if self.is_answered() {
            self.question.at = Some(self.moment.between_readings());
        }
        self.step(count * interval);
    }

    /// Steps add up even while the answer to the last one is on its way.
    fn step(&mut self, seconds: f64) {
        let time = self.question.at.unwrap_or(self.moment.time);
        self.question.at = self.moment.moved(time, seconds);
    }

    fn press_in_detail(&mut self, code: KeyCode) {
        let shown = self.detail.as_ref().map(|detail| [detail.from, detail.to]);
        let [from, to] = shown.unwrap_or([self.moment.time - MINUTE, self.moment.time]);
        let span = self.question.span.unwrap_or((to - from).ceil());
        let mut spans = SPANS.iter().map(|(_, seconds)| *seconds);
        match code {
            KeyCode::Esc | KeyCode::Enter => self.question.workload = None,
            KeyCode::Up | KeyCode::Char('k') => {
                self.first_panel = self.first_panel.saturating_sub(1)
            }
            KeyCode::Down | KeyCode::Char('j') | KeyCode::Tab => self.first_panel += 1,
            KeyCode::Left | KeyCode::Right | KeyCode::Char('h' | 'l') => {
                // A chart that fits an ended workload's life ends before the moment shown.
                if self.question.span.replace(span).is_none() {
                    self.question.at = Some(to);
                }
                let is_back = matches!(code, KeyCode::Left | KeyCode::Char('h'));
                self.step(if is_back { -span / 2.0 } else { span / 2.0 });
            }
            KeyCode::Char('+' | '=') => {
                self.question.span = spans.find(|longer| *longer > span).or(Some(span));
            }
            KeyCode::Char('-') => self.question.span = spans.rfind(|shorter| *shorter < span),
            KeyCode::Char('f') => self.question.span = None,
            _ => {}
        }
    }

    fn press_in_table(&mut self, code: KeyCode) {
        let page = self.page_rows.max(1) as isize;
        match code {
            KeyCode::Esc => self.listing.filter.clear(),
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
            KeyCode::Char('/') => self.prompt = Some(Prompt::Filter),
            KeyCode::Enter => {
                self.move_by(0);
                self.question.workload = self.selected.as_ref().map(|row| row.uid.clone());
                (self.detail, self.first_panel) = (None, 0);
            }
            _ => {}
        }
    }

    fn move_by(&mut self, steps: isize) {
        let rows = self.listing.choose_for_screen(&self.view);
        let index = self.selected_index(&rows).saturating_add_signed(steps);
        self.selected = rows.get(index).or(rows.last()).copied().cloned();
    }

    fn shift_sort(&mut self, step: isize) {
        let keys: Vec<_> = Listing::sort_keys().collect();
        let current = keys.iter().position(|key| *key == self.listing.sort_key()).unwrap_or(0);
        let next = (current as isize + step).rem_euclid(keys.len() as isize);
        self.listing.sort_by(keys[next as usize]);
        self.selected = None;
    }
}
