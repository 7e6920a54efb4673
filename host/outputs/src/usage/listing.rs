//! Choosing and ordering the rows of the table.

use std::cmp::Ordering;

use super::columns::{COLUMNS, Column};
use super::row::Row;
use super::view::View;

/// The kinds that are listed by default. The other cgroups are mostly their parents.
const DEFAULT_KINDS: [&str; 3] = ["container", "job", "unit"];
/// How many workloads in trouble the notice names, and how many head the table.
const MAX_NAMED: usize = 5;

/// Which rows are shown, and in what order.
#[derive(Clone, Default)]
pub struct Listing {
    /// `None` sorts by name.
    pub sort: Option<&'static Column>,
    pub is_reversed: bool,
    pub filter: String,
    pub has_all_kinds: bool,
}

/// The gravest first.
fn in_trouble<'a>(rows: &[&'a Row]) -> Vec<&'a Row> {
    let mut troubled: Vec<_> = rows.iter().copied().filter(|row| row.is_in_trouble()).collect();
    troubled.sort_by_key(|row| (row.gravity().is_none(), row.gravity(), &row.name));
    troubled
}

/// Counts the `rows` in trouble, and names the first few.
pub fn trouble_notice(rows: &[&Row]) -> Option<String> {
    let troubled = in_trouble(rows);
    if troubled.is_empty() {
        return None;
    }
    let named = troubled.iter().take(MAX_NAMED);
    let mut names: Vec<_> =
        named.map(|row| format!("{} ({})", row.name, row.words().join(" "))).collect();
    if troubled.len() > MAX_NAMED {
        names.push("...".to_owned());
    }
    Some(format!("{} in trouble: {}", troubled.len(), names.join(", ")))
}

impl Listing {
    pub fn sort_key(&self) -> &'static str {
        self.sort.map_or("name", |column| column.key)
    }

    pub fn sort_keys() -> impl Iterator<Item = &'static str> {
        ["name"].into_iter().chain(COLUMNS.iter().map(|column| column.key))
    }

    pub fn sort_by(&mut self, key: &str) {
        self.sort = COLUMNS.iter().find(|column| column.key == key);
    }

    /// Filters and sorts the rows. If the machine has none of the default kinds, all are listed.
    pub fn choose<'a>(&self, view: &'a View) -> Vec<&'a Row> {
        let is_default_kind = |row: &Row| DEFAULT_KINDS.contains(&row.kind.as_str());
        let takes_all = self.has_all_kinds || !view.workloads.iter().any(is_default_kind);
        let wanted = self.filter.to_lowercase();
        let is_match = |row: &Row| {
            let mut troubles = row.words();
            troubles.extend(row.status.ended.then(|| row.status.exit()));
            let texts = [&row.name, &row.kind, &row.path].into_iter().chain(&row.image);
            texts.chain(&troubles).any(|text| text.to_lowercase().contains(&wanted))
        };
        let mut rows: Vec<_> = view
            .workloads
            .iter()
            .filter(|row| (takes_all || is_default_kind(row)) && is_match(row))
            .collect();
        rows.sort_by(|one, other| self.compare(one, other));
        rows
    }

    /// Like `choose`, but the few rows in the gravest trouble come first, where they are seen.
    pub fn choose_for_screen<'a>(&self, view: &'a View) -> Vec<&'a Row> {
        let mut rows = self.choose(view);
        let mut gravest = in_trouble(&rows);
        gravest.retain(|row| row.gravity().is_some());
        gravest.truncate(MAX_NAMED);
        rows.retain(|row| !gravest.iter().any(|grave| std::ptr::eq(*grave, *row)));
        [gravest, rows].concat()
    }

    /// The largest figure comes first, unless the order is reversed. A missing figure is always last,
    /// and after that come the ended workloads, the newest first.
    fn compare(&self, one: &Row, other: &Row) -> Ordering {
        let ended_at = |row: &Row| row.status.ended_at.unwrap_or(f64::INFINITY);
        if ended_at(one) != ended_at(other) {
            return ended_at(other).total_cmp(&ended_at(one));
        }
        let directed = |order: Ordering| if self.is_reversed { order.reverse() } else { order };
        let by_name = (&one.name, &one.uid).cmp(&(&other.name, &other.uid));
        let Some(column) = self.sort else { return directed(by_name) };
        let by_figure = match (one.get(column), other.get(column)) {
            (Some(one), Some(other)) => directed(other.total_cmp(&one)),
            (one, other) => other.is_some().cmp(&one.is_some()),
        };
        by_figure.then(by_name)
    }
}
