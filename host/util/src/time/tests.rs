use super::*;

/// Central European Time, whose clocks went forward at 02:00 on 29 March 2026.
fn local(now: &str) -> Zoned {
    let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
    now.parse::<jiff::civil::DateTime>().unwrap().to_zoned(zone).unwrap()
}

fn utc(text: &str) -> Option<u64> {
    Some(unix_nanos(format!("{text}Z").parse().unwrap()))
}

#[test]
fn each_way_to_write_a_time_is_taken() {
    let now = local("2026-03-29 09:30");
    for (text, expected) in [
        ("now", "2026-03-29T07:30"),
        ("-2h", "2026-03-29T05:30"),
        ("2h", "2026-03-29T05:30"),
        ("2 hours ago", "2026-03-29T05:30"),
        ("now-1h30m", "2026-03-29T06:00"),
        ("1d", "2026-03-28T07:30"),
        ("03:00", "2026-03-29T01:00"),
        ("1:00", "2026-03-29T00:00"),
        ("3am", "2026-03-29T01:00"),
        ("02:30", "2026-03-29T01:30"),
        ("09:30:01", "2026-03-28T08:30:01"),
        ("today", "2026-03-28T23:00"),
        ("yesterday 3:15pm", "2026-03-28T14:15"),
        ("2026-01-05", "2026-01-04T23:00"),
        ("2026-01-05 03:00", "2026-01-05T02:00"),
        ("2026-01-05T03:00:07.5", "2026-01-05T02:00:07.5"),
        ("2026-01-05T03:00:00Z", "2026-01-05T03:00"),
        ("2026-01-05 03:00:00-05:00", "2026-01-05T08:00"),
        ("1767225600.25", "2026-01-01T00:00:00.25"),
        ("1900-01-01", "1970-01-01T00:00"),
    ] {
        let range = TimeRange::parse_at(Some(text), None, &now).expect(text);
        assert_eq!(range.from, utc(expected), "{text}");
    }
}

#[test]
fn anything_else_is_refused() {
    let now = local("2026-03-29 09:30");
    let refusal = |text| TimeRange::parse_at(Some(text), None, &now).expect_err(text);
    for text in ["", "soon", "3", "2026", "25:00", "2026-02-30", "26-01-05", "03:00+02:00", "+2h"] {
        assert_eq!(refusal(text), TimeError::NotATime(text.to_owned()));
    }
    assert!(refusal("-5M").to_string().contains("minutes or months"));
    assert!(refusal("-99y").to_string().contains("over ten years"));
    let backwards = TimeRange::parse_at(Some("-1h"), Some("-2h"), &now);
    assert!(matches!(backwards, Err(TimeError::Backwards { .. })));
}

#[test]
fn a_time_of_day_is_the_one_next_to_the_other_end() {
    // Local time is an hour ahead of UTC in January.
    for (now, from, to, start, end) in [
        ("09:00", "23:00", "01:00", "09T22:00", "10T00:00"),
        ("00:30", "23:00", "01:00", "09T22:00", "10T00:00"),
        ("23:30", "23:00", "01:00", "10T22:00", "11T00:00"),
        ("13:45", "13:00", "14:00", "10T12:00", "10T13:00"),
        ("13:45", "-2h", "14:00", "10T10:45", "10T13:00"),
        ("13:45", "-3d", "03:00", "07T12:45", "10T02:00"),
        ("13:45", "13:00", "-2h", "09T12:00", "10T10:45"),
        ("13:45", "2026-01-05 23:00", "01:00", "05T22:00", "06T00:00"),
        ("13:45", "23:00", "2026-01-05 01:00", "04T22:00", "05T00:00"),
        ("13:45", "2026-01-05", "2026-01-05", "04T23:00", "05T22:59:59.999999999"),
    ] {
        let now = local(&format!("2026-01-10 {now}"));
        let [start, end] = [start, end].map(|time| utc(&format!("2026-01-{time}")));
        let range = TimeRange::parse_at(Some(from), Some(to), &now);
        assert_eq!(range, Ok(TimeRange { from: start, to: end }), "{from} to {to} at {now}");
    }
}
