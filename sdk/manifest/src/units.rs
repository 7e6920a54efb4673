//! Parsing and formatting durations and sizes.

use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// Far beyond any use, and safe to add to a clock.
const MAX_DURATION: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// Each variant holds the text that was refused.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum UnitError {
    #[error("`{0}` is not a duration with a unit, such as `500ms`, `10s` or `1m30s`")]
    NotADuration(String),
    #[error("`{0}` could be minutes or months; write `m` for minutes")]
    MinutesOrMonths(String),
    #[error("`{0}` is over ten years")]
    TooLong(String),
    #[error("`{0}` must be above zero")]
    Zero(String),
    #[error("`{0}` is not a size, such as `4096`, `512M` or `1.5GiB`")]
    NotASize(String),
}

/// Takes `500ms`, `10s` or `1m30s`. A bare number could be seconds or milliseconds, so it is refused.
pub fn parse_duration(text: &str) -> Result<Duration, UnitError> {
    // humantime reads `M` as months, and most people mean minutes.
    if text.split(|character: char| !character.is_ascii_alphabetic()).any(|unit| unit == "M") {
        return Err(UnitError::MinutesOrMonths(text.to_owned()));
    }
    match humantime::parse_duration(text.trim()) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err(UnitError::TooLong(text.to_owned())),
        Err(_) => Err(UnitError::NotADuration(text.to_owned())),
    }
}

pub fn parse_nonzero_duration(text: &str) -> Result<Duration, UnitError> {
    let duration = parse_duration(text)?;
    if duration.is_zero() {
        return Err(UnitError::Zero(text.to_owned()));
    }
    Ok(duration)
}

/// Takes `4096`, `512M`, `512MiB` or `1.5g`. Every unit is a power of 1024, as in Docker.
pub fn parse_size(text: &str) -> Result<usize, UnitError> {
    let size = parse_size::Config::new().with_binary().parse_size(text.trim()).ok();
    size.and_then(|size| usize::try_from(size).ok())
        .ok_or_else(|| UnitError::NotASize(text.to_owned()))
}

/// As in `512 B` or `1.5 GiB`.
pub fn format_size(bytes: u64) -> String {
    match bytes.checked_ilog(1024).unwrap_or(0) {
        0 => format!("{bytes} B"),
        power => {
            let unit = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize - 1];
            format!("{:.1} {unit}", bytes as f64 / 1024f64.powi(power as i32))
        }
    }
}

/// A TOML string or number as the text that the parsers above take.
pub fn as_text(value: &toml::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    parse_nonzero_duration(&as_text(&toml::Value::deserialize(deserializer)?))
        .map_err(D::Error::custom)
}

pub fn some_duration<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Duration>, D::Error> {
    duration(deserializer).map(Some)
}

pub fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    parse_size(&as_text(&toml::Value::deserialize(deserializer)?)).map_err(D::Error::custom)
}

pub fn some_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<usize>, D::Error> {
    size(deserializer).map(Some)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_spellings_are_taken_and_ambiguous_ones_refused() {
        assert_eq!(parse_duration("1m30s"), Ok(Duration::from_secs(90)));
        assert!(parse_duration("10").is_err());
        assert_eq!(parse_duration("5M"), Err(UnitError::MinutesOrMonths("5M".to_owned())));
        assert!(parse_nonzero_duration("0s").is_err());
        for (text, bytes) in
            [("4096", 4096), ("512M", 512 << 20), ("512MiB", 512 << 20), ("1.5g", 3 << 29)]
        {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        assert!(parse_size("-1").is_err());
        assert!(parse_size("1,5G").is_err());
    }
}
