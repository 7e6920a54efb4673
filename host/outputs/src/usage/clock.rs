//! Times as the views write them. A time is in Unix seconds, and is shown in the local zone.

use gaugelet_manifest::units::parse_nonzero_duration;
use gaugelet_model::snapshot::unix_nanos;
use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned};

pub const MINUTE: f64 = 60.0;
pub const HOUR: f64 = 3600.0;
pub const DAY: f64 = 86400.0;

/// The distances between the ticks of a time axis.
#[rustfmt::skip]
const TICK_STEPS: [f64; 18] = [
    1.0, 2.0, 5.0, 10.0, 15.0, 30.0, MINUTE, 2.0 * MINUTE, 5.0 * MINUTE, 10.0 * MINUTE,
    15.0 * MINUTE, 30.0 * MINUTE, HOUR, 2.0 * HOUR, 6.0 * HOUR, 12.0 * HOUR, DAY, 2.0 * DAY,
];

pub fn seconds(unix_nanos: u64) -> f64 {
    unix_nanos as f64 / 1e9
}

pub fn now() -> f64 {
    seconds(unix_nanos())
}

/// Takes what `--from` takes. The error is for the user.
pub fn parse(text: &str) -> Result<f64, String> {
    gaugelet_util::time::parse(text.trim()).map(seconds).map_err(|error| error.to_string())
}

/// The span of a chart, such as `15m`, in seconds. The error is for the user.
pub fn parse_span(text: &str) -> Result<f64, String> {
    match parse_nonzero_duration(text).map_err(|error| error.to_string())?.as_secs_f64() {
        seconds if (1.0..=366.0 * DAY).contains(&seconds) => Ok(seconds),
        _ => Err("a span must be between 1s and 366d".to_owned()),
    }
}

fn local(time: f64) -> Zoned {
    let timestamp = Timestamp::from_millisecond((time * 1e3) as i64).unwrap_or_default();
    timestamp.to_zoned(TimeZone::system())
}

/// As in `2026-03-01 03:00:05 CET`.
pub fn full(time: f64) -> String {
    local(time).strftime("%F %T %Z").to_string()
}

/// As in `03:00:05`, with the date if that is not the date of `shown`.
pub fn short(time: f64, shown: f64) -> String {
    let time = local(time);
    time.strftime(if time.date() == local(shown).date() { "%T" } else { "%F %T" }).to_string()
}

/// For a URL. It is rounded up, so that a reading's own time finds that reading.
pub fn exact(time: f64) -> String {
    Timestamp::from_millisecond((time * 1e3).ceil() as i64).unwrap_or_default().to_string()
}

/// As in `3.1 s` or `10 min`.
pub fn duration(seconds: f64) -> String {
    match seconds.max(0.0) {
        seconds if seconds < 9.95 => format!("{seconds:.1} s"),
        seconds if seconds < 2.0 * MINUTE => format!("{seconds:.0} s"),
        seconds if seconds < 2.0 * HOUR => format!("{:.0} min", seconds / MINUTE),
        seconds if seconds < 2.0 * DAY => format!("{:.0} h", seconds / HOUR),
        seconds => format!("{:.0} days", seconds / DAY),
    }
}

/// At most `max_count` round times for an axis, each with its label.
pub fn ticks(from: f64, to: f64, max_count: usize) -> Vec<(f64, String)> {
    let least_step = (to - from) / max_count.max(1) as f64;
    let step = TICK_STEPS.into_iter().find(|step| *step >= least_step);
    let step = step.unwrap_or((least_step / DAY).ceil() * DAY);
    let format = match step {
        ..MINUTE => "%T",
        _ if step >= DAY => "%b %-d",
        _ if to - from > DAY => "%a %R",
        _ => "%R",
    };
    let offset = f64::from(local(from).offset().seconds());
    let first = ((from + offset) / step).ceil() * step - offset;
    let times = (0..max_count).map(|index| first + index as f64 * step);
    let times = times.take_while(|time| *time <= to);
    times.map(|time| (time, local(time).strftime(format).to_string())).collect()
}
