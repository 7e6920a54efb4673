//! The page's table of workloads, with its small charts.

use std::fmt::Write;

use super::{detail, escape};
use crate::usage::{COLUMNS, Column, History, LIMITS, Listing, Row, Usage, View, trouble_notice};
use gaugelet_model::snapshot::WorkloadId;

/// So that the plugins and sources beneath stay within reach.
const USUAL_ROWS: usize = 50;
/// More would make a page too heavy to refresh. `/api/v1/usage` has them all.
const MAX_ROWS: usize = 1000;
/// As in the style sheet.
const CHART: (f32, f32) = (80.0, 18.0);
const MIN_SPAN_SECONDS: f32 = 20.0;

#[derive(Clone)]
pub struct Query {
    listing: Listing,
    is_long: bool,
    /// The workload whose detail is open.
    detailed: Option<WorkloadId>,
}

impl Query {
    pub fn parse(text: &str) -> Query {
        let mut query = Query { listing: Listing::default(), is_long: false, detailed: None };
        query.listing.sort_by("cpu");
        for (name, value) in form_urlencoded::parse(text.as_bytes()) {
            match &*name {
                "sort" => query.listing.sort_by(&value),
                "reverse" => query.listing.is_reversed = true,
                "filter" => query.listing.filter = value.into(),
                "all" => query.listing.has_all_kinds = true,
                "long" => query.is_long = true,
                "workload" => query.detailed = value.parse().ok(),
                _ => {}
            }
        }
        query
    }

    /// What links set, and the form only carries along.
    fn hidden_pairs(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let switches = [("reverse", self.listing.is_reversed), ("long", self.is_long)];
        let switches =
            switches.into_iter().filter(|(_, is_on)| *is_on).map(|(name, _)| (name, "1"));
        [("sort", self.listing.sort_key())].into_iter().chain(switches)
    }

    fn href(&self) -> String {
        let mut text = form_urlencoded::Serializer::new(String::new());
        text.extend_pairs(self.hidden_pairs());
        text.extend_pairs(
            Some(("filter", &self.listing.filter)).filter(|(_, text)| !text.is_empty()),
        );
        text.extend_pairs(self.listing.has_all_kinds.then_some(("all", "1")));
        text.extend_pairs(self.detailed.map(|id| ("workload", id.to_string())));
        format!("?{}", escape(&text.finish()))
    }

    fn href_of_detail(&self, detailed: Option<WorkloadId>) -> String {
        Query { detailed, ..self.clone() }.href()
    }

    pub fn form(&self) -> String {
        let hidden = self
            .hidden_pairs()
            .map(|(name, value)| format!("<input type=hidden name={name} value={value}>"));
        format!(
            "<form><input type=search name=filter value=\"{}\" aria-label=Filter \
             placeholder=\"Filter by name, kind, image, cgroup or status\">\
             <label><input type=checkbox name=all value=1{}> every cgroup</label>{}</form>",
            escape(&self.listing.filter),
            if self.listing.has_all_kinds { " checked" } else { "" },
            hidden.collect::<String>()
        )
    }

    fn heading(&self, key: &str, title: &str, attributes: &str) -> String {
        let (is_sorted, mut next) = (self.listing.sort_key() == key, self.clone());
        next.listing.sort_by(key);
        next.listing.is_reversed = is_sorted && !self.listing.is_reversed;
        let (state, arrow) = match (is_sorted, self.listing.is_reversed == (key == "name")) {
            (false, _) => ("", ""),
            (true, true) => (" aria-sort=descending", " &darr;"),
            (true, false) => (" aria-sort=ascending", " &uarr;"),
        };
        format!("<th{attributes}{state}><a href=\"{}\">{title}{arrow}</a>", next.href())
    }
}

pub fn table(view: &View, query: &Query, usage: &Usage) -> String {
    let mut rows = query.listing.choose(view);
    let chosen = rows.len();
    let notice = trouble_notice(&rows).map(|text| format!("<p class=down>{}\n", escape(&text)));
    let detail = query.detailed.map(|id| {
        let row = view.workloads.iter().find(|row| row.id == id);
        let processes = usage.history(id).and_then(|history| history.processes);
        detail::section(row, processes.as_ref(), &query.href_of_detail(None))
    });
    rows.truncate(if query.is_long { MAX_ROWS } else { USUAL_ROWS });
    let more = match rows.len() < chosen.min(MAX_ROWS) {
        true => format!(
            " <a href=\"{}\">Show more</a>",
            Query { is_long: true, ..query.clone() }.href()
        ),
        false => String::new(),
    };
    let headings = COLUMNS.iter().map(|column| {
        query.heading(
            column.key,
            column.title,
            &format!(" class=number title=\"{}\"", column.meaning),
        )
    });
    format!(
        "{}{}<p class=faint>{} of {chosen} shown. The machine has {} cgroups.{more}\n\
         <div class=scroll><table id=workloads><tr>{}{}\n{}</table></div>\n",
        notice.unwrap_or_default(),
        detail.unwrap_or_default(),
        rows.len(),
        view.workloads.iter().filter(|row| !row.status.ended).count(),
        query.heading("name", "Name", ""),
        headings.collect::<String>(),
        rows.iter().map(|row| line(row, usage.samples(row.id).as_ref(), query)).collect::<String>(),
    )
}

/// What follows the name of a workload that is in trouble.
pub fn troubles(row: &Row) -> String {
    row.troubles().iter().map(|word| format!(" <span class=down>{word}</span>")).collect()
}

fn line(row: &Row, history: Option<&History>, query: &Query) -> String {
    let cells = COLUMNS.iter().map(|column| {
        let limit = LIMITS.iter().find(|limit| limit.key == column.key);
        let limit = limit.and_then(|limit| {
            Some(format!(" <span class=faint>/ {}</span>", limit.format_number(row.get(limit)?)))
        });
        let values = history.and_then(|history| history.figures.get(column.figure));
        let is_idle = values.into_iter().flatten().flatten().all(|value| *value == 0.0);
        format!(
            "<td class=\"number{}\">{}{}{}",
            if is_idle { " faint" } else { "" },
            column.spell_or_dash(row.get(column)),
            limit.unwrap_or_default(),
            history
                .zip(values)
                .map(|(history, values)| chart(column, values, &history.seconds_ago))
                .unwrap_or_default()
        )
    });
    let about = [&row.kind].into_iter().chain(&row.image).map(|text| escape(text));
    format!(
        "<tr><td class=text title=\"{}\"><a href=\"{}\"><bdi>{}</bdi></a>{}<small>{}</small>{}\n",
        escape(&row.path),
        query.href_of_detail(Some(row.id)),
        escape(&row.name),
        troubles(row),
        about.collect::<Vec<_>>().join(" &middot; "),
        cells.collect::<String>()
    )
}

/// A missing figure leaves a gap in the line.
fn chart(column: &Column, values: &[Option<f32>], seconds_ago: &[f32]) -> String {
    let (Some(oldest), Some(newest)) = (seconds_ago.first(), seconds_ago.last()) else {
        return String::new();
    };
    let (span, top) = ((oldest - newest).max(MIN_SPAN_SECONDS), column.chart_top(values));
    let (mut path, mut is_drawing) = (String::new(), false);
    for (index, (value, age)) in values.iter().zip(seconds_ago).enumerate() {
        let was_drawing = std::mem::replace(&mut is_drawing, value.is_some());
        let is_on_a_level = was_drawing
            && values
                .get(index - 1..index + 2)
                .is_some_and(|three| three.iter().all(|one| one == value));
        let Some(value) = value.filter(|_| !is_on_a_level) else { continue };
        let (x, y) = (CHART.0 * (1.0 - (age - newest) / span), CHART.1 * (1.0 - value / top));
        // A step of no length makes a lone sample a dot.
        let (verb, dot) = if was_drawing { ("L", "") } else { ("M", "h0") };
        _ = write!(path, "{verb}{x:.1} {y:.1}{dot}");
    }
    match path.is_empty() {
        true => path,
        false => format!("<svg aria-hidden=true><path d=\"{path}\"/></svg>"),
    }
}
