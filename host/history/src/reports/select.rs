//! Finding reports, a page at a time. Each statement reads one index, so none holds the file for long.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use rusqlite::Connection;

use crate::History;

/// A page ends early once its text is this large.
const MAX_PAGE_BYTES: usize = 8 << 20;
/// Fewer characters would match containers by chance.
const MIN_ID_PREFIX: usize = 4;

// Conditions on the name, which is the parameter ?1.
const ANY: &str = "?1 IS NULL";
const EXACT: [&str; 4] = ["name = ?1", "pod = ?1", "job_id = ?1", "id = ?1"];
const ID_PREFIX: &str = "container_id >= ?1 AND container_id < ?1 || char(0x10ffff)";

#[derive(Clone, Debug)]
pub struct ReportQuery {
    /// A report's name, pod, job id or id. If no report has it, the start of a container's id.
    pub name: Option<String>,
    /// Bounds on when the workload ended, in Unix nanoseconds. Both are inclusive.
    pub since: Option<u64>,
    pub until: Option<u64>,
    pub order: Order,
    pub limit: usize,
    /// Where the page before ended.
    pub cursor: Option<Cursor>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    NewestFirst,
    OldestFirst,
}

/// A report's place in the order. Unlike an offset, it holds while reports come and go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    ended_millis: i64,
    number: i64,
}

#[derive(Debug, Default)]
pub struct Page {
    /// Each is a JSON object.
    pub reports: Vec<String>,
    /// `None` on the last page.
    pub next: Option<Cursor>,
}

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.ended_millis, self.number)
    }
}

impl FromStr for Cursor {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Cursor> {
        let cursor = text.split_once('.').and_then(|(ended_millis, number)| {
            Some(Cursor { ended_millis: ended_millis.parse().ok()?, number: number.parse().ok()? })
        });
        cursor.context("expected the `next` of an earlier answer")
    }
}

impl History {
    /// Blocks on the disk.
    pub fn reports(&self, query: &ReportQuery) -> Result<Page> {
        let page = select(&self.connect()?, query);
        page.with_context(|| format!("cannot read the reports in {}", self.path().display()))
    }
}

pub(super) fn select(connection: &Connection, query: &ReportQuery) -> rusqlite::Result<Page> {
    // No report that has been found may expire before its text is read.
    let connection = connection.unchecked_transaction()?;
    let mut found = Vec::new();
    for condition in conditions(&connection, query.name.as_deref())? {
        found.extend(find(&connection, condition, query)?);
    }
    found.sort_unstable();
    found.dedup();
    if query.order == Order::NewestFirst {
        found.reverse();
    }

    let mut text_of = connection.prepare("SELECT report FROM reports WHERE number = ?1")?;
    let mut page = Page::default();
    let mut bytes = 0;
    let mut last = None;
    for place in found {
        if page.reports.len() >= query.limit || bytes >= MAX_PAGE_BYTES {
            page.next = last;
            break;
        }
        let report: String = text_of.query_row([place.number], |row| row.get(0))?;
        bytes += report.len();
        page.reports.push(report);
        last = Some(place);
    }
    Ok(page)
}

/// The conditions of which a report must meet one.
fn conditions(connection: &Connection, name: Option<&str>) -> rusqlite::Result<Vec<&'static str>> {
    let Some(name) = name else { return Ok(vec![ANY]) };
    let mut met = Vec::new();
    for condition in EXACT {
        if connection
            .prepare(&format!("SELECT 1 FROM reports WHERE {condition}"))?
            .exists([name])?
        {
            met.push(condition);
        }
    }
    if met.is_empty() && name.len() >= MIN_ID_PREFIX {
        met.push(ID_PREFIX);
    }
    Ok(met)
}

/// The first reports that meet `condition`, with one beyond the limit to show whether more follow.
fn find(
    connection: &Connection,
    condition: &str,
    query: &ReportQuery,
) -> rusqlite::Result<Vec<Cursor>> {
    let seconds = |nanos: u64| (nanos / 1_000_000) as f64 / 1e3;
    let mut since = query.since.map_or(f64::MIN, seconds);
    let mut until = query.until.map_or(f64::MAX, seconds);
    let after_ended = query.cursor.map(|cursor| cursor.ended_millis as f64 / 1e3);
    // The cursor narrows the range too, so that the index is entered where the page begins.
    let (beyond, direction) = match query.order {
        Order::NewestFirst => {
            until = until.min(after_ended.unwrap_or(until));
            ("<", "DESC")
        }
        Order::OldestFirst => {
            since = since.max(after_ended.unwrap_or(since));
            (">", "ASC")
        }
    };
    // Given the choice, SQLite would spare itself the sort and read every report in the order of its end.
    let index = if condition == ID_PREFIX { "INDEXED BY reports_by_container" } else { "" };
    let mut statement = connection.prepare(&format!(
        "SELECT ended, number FROM reports {index}
         WHERE {condition} AND ended BETWEEN ?2 AND ?3 AND (?4 IS NULL OR (ended, number) {beyond} (?4, ?5))
         ORDER BY ended {direction}, number {direction} LIMIT ?6"
    ))?;
    let after_number = query.cursor.map(|cursor| cursor.number);
    let parameters = (&query.name, since, until, after_ended, after_number, query.limit as i64 + 1);
    let places = statement.query_map(parameters, |row| {
        let ended: f64 = row.get(0)?;
        Ok(Cursor { ended_millis: (ended * 1e3).round() as i64, number: row.get(1)? })
    })?;
    places.collect()
}
