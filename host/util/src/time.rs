//! Times as people type them, such as `-2h`, `03:00` or a date. Results are in Unix nanoseconds.

use std::fmt;

use gaugelet_manifest::units::{UnitError, parse_duration};
use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, Zoned};

use crate::text::{excerpt, printable};

const TIME_OF_DAY_FORMATS: [&str; 4] = ["%H:%M", "%H:%M:%S%.f", "%I%p", "%I:%M%p"];
/// A smaller number is more likely a year, an hour or a duration that lacks its unit.
const MIN_UNIX_SECONDS: i64 = 100_000_000;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TimeError {
    #[error(
        "`{0}` is not a time, such as `-2h`, `03:00`, `yesterday`, `2026-03-01`, \
         `2026-03-01 03:00`, `2026-03-01T03:00:00Z` or `now`"
    )]
    NotATime(String),
    #[error(transparent)]
    Duration(UnitError),
    #[error("the range ends at {}, before it begins at {}", format(*to), format(*from))]
    Backwards { from: u64, to: u64 },
}

/// Both ends belong to the range. An end that is `None` is open.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TimeRange {
    pub from: Option<u64>,
    pub to: Option<u64>,
}

/// What a text says, before the other end of a range has settled its meaning.
#[derive(Clone, Copy)]
enum Typed {
    Ago(Timestamp),
    Exact(Timestamp),
    Day(Date),
    TimeOfDay(Time),
}

/// A date means its start, and a time of day the most recent one. Both are in the local zone.
pub fn parse(text: &str) -> Result<u64, TimeError> {
    let now = Zoned::now();
    Ok(unix_nanos(Typed::parse(text, &now)?.latest(&now)))
}

/// In the local zone, and in a form that [`parse`] takes.
pub fn format(unix_nanos: u64) -> String {
    let time = Timestamp::from_nanosecond(unix_nanos.into()).unwrap_or(Timestamp::MAX);
    time.to_zoned(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

impl TimeRange {
    /// A date as `to` includes that whole day. A time of day is the one next to the other end, so
    /// `23:00` to `01:00` is the most recent such night that has begun.
    pub fn parse(from: Option<&str>, to: Option<&str>) -> Result<TimeRange, TimeError> {
        TimeRange::parse_at(from, to, &Zoned::now())
    }

    pub fn contains(&self, unix_nanos: u64) -> bool {
        (self.from.unwrap_or(0)..=self.to.unwrap_or(u64::MAX)).contains(&unix_nanos)
    }

    fn parse_at(from: Option<&str>, to: Option<&str>, now: &Zoned) -> Result<TimeRange, TimeError> {
        let zone = now.time_zone();
        let typed_from = from.map(|text| Typed::parse(text, now)).transpose()?;
        let typed_to = to.map(|text| Typed::parse(text, now)).transpose()?;
        let mut from = typed_from.map(|typed| typed.latest(now));
        let mut to = typed_to.map(|typed| match typed {
            Typed::Day(date) => on(date, Time::MAX, zone),
            other => other.latest(now),
        });
        if let (Some(start), Some(end)) = (from, to) {
            match (typed_from, typed_to) {
                (Some(Typed::Ago(_)), Some(Typed::TimeOfDay(_))) if start < end => {}
                (_, Some(Typed::TimeOfDay(time))) => to = Some(first_after(time, start, zone)),
                (Some(typed @ Typed::TimeOfDay(_)), _) if end < now.timestamp() => {
                    from = Some(typed.latest(&end.to_zoned(zone.clone())));
                }
                _ => {}
            }
        }
        match (from.map(unix_nanos), to.map(unix_nanos)) {
            (Some(from), Some(to)) if to < from => Err(TimeError::Backwards { from, to }),
            (from, to) => Ok(TimeRange { from, to }),
        }
    }
}

impl fmt::Display for TimeRange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.from.map(format), self.to.map(format)) {
            (Some(from), Some(to)) => write!(formatter, "from {from} to {to}"),
            (Some(from), None) => write!(formatter, "from {from} on"),
            (None, Some(to)) => write!(formatter, "up to {to}"),
            (None, None) => formatter.write_str("from any time"),
        }
    }
}

impl Typed {
    fn parse(text: &str, now: &Zoned) -> Result<Typed, TimeError> {
        let text = text.trim();
        if let Some(typed) = Typed::absolute(text, now) {
            return Ok(typed);
        }
        let back = text.strip_prefix("now-").or(text.strip_prefix('-'));
        match parse_duration(back.or(text.strip_suffix(" ago")).unwrap_or(text)) {
            Ok(duration) => Ok(Typed::Ago(now.timestamp() - duration)),
            Err(UnitError::NotADuration(_)) => {
                Err(TimeError::NotATime(printable(&excerpt(text)).into_owned()))
            }
            Err(error) => Err(TimeError::Duration(error)),
        }
    }

    fn absolute(text: &str, now: &Zoned) -> Option<Typed> {
        if text == "now" {
            return Some(Typed::Ago(now.timestamp()));
        }
        if let Some(time) = text.parse().ok().or_else(|| unix_seconds(text)) {
            return Some(Typed::Exact(time));
        }
        if let Some((day, time)) = text.split_once([' ', 'T']) {
            let time = on(date(day, now)?, time_of_day(time.trim())?, now.time_zone());
            return Some(Typed::Exact(time));
        }
        date(text, now).map(Typed::Day).or_else(|| time_of_day(text).map(Typed::TimeOfDay))
    }

    /// A time of day is the last one up to `limit`.
    fn latest(self, limit: &Zoned) -> Timestamp {
        let zone = limit.time_zone();
        match self {
            Typed::Ago(time) | Typed::Exact(time) => time,
            Typed::Day(date) => on(date, Time::MIN, zone),
            Typed::TimeOfDay(time) => match on(limit.date(), time, zone) {
                same_day if same_day <= limit.timestamp() => same_day,
                _ => on(limit.date().yesterday().unwrap_or(Date::MIN), time, zone),
            },
        }
    }
}

fn first_after(time: Time, start: Timestamp, zone: &TimeZone) -> Timestamp {
    let date = zone.to_datetime(start).date();
    match on(date, time, zone) {
        same_day if same_day > start => same_day,
        _ => on(date.tomorrow().unwrap_or(Date::MAX), time, zone),
    }
}

/// A time that a change of the clocks skips means the hour after, and one that it repeats the first.
fn on(date: Date, time: Time, zone: &TimeZone) -> Timestamp {
    let beyond = if date.year() < 0 { Timestamp::MIN } else { Timestamp::MAX };
    zone.to_timestamp(date.to_datetime(time)).unwrap_or(beyond)
}

fn date(text: &str, now: &Zoned) -> Option<Date> {
    match text {
        "today" => Some(now.date()),
        "yesterday" => now.date().yesterday().ok(),
        // A shorter year would be read as one of the first century.
        _ if text.find('-') == Some(4) => Date::strptime("%Y-%m-%d", text).ok(),
        _ => None,
    }
}

fn time_of_day(text: &str) -> Option<Time> {
    TIME_OF_DAY_FORMATS.iter().find_map(|format| Time::strptime(format, text).ok())
}

fn unix_seconds(text: &str) -> Option<Timestamp> {
    let since_epoch: SignedDuration = format!("{text}s").parse().ok()?;
    let is_number = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let is_likely = is_number && since_epoch.as_secs() >= MIN_UNIX_SECONDS;
    Timestamp::from_duration(since_epoch).ok().filter(|_| is_likely)
}

fn unix_nanos(time: Timestamp) -> u64 {
    time.as_nanosecond().clamp(0, i64::MAX.into()) as u64
}

#[cfg(test)]
mod tests;
