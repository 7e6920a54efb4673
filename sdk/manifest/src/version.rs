//! A plugin's version, and the lowest version of Gaugelet that it needs.

use serde::Deserialize;

use crate::text::excerpt;
use crate::toml_text;

#[derive(Debug, thiserror::Error)]
pub enum VersionError {
    #[error("`{key}` is `{text}`, and not a version such as `1.2.0` or `1.2.0-rc.1`")]
    Invalid { key: &'static str, text: String },
    #[error("it needs Gaugelet {needed} or later, and this is {host}")]
    HostTooOld { needed: String, host: String },
}

/// Refuses a manifest's `version` that a query could not sort. A plugin that is already built is not held to this.
pub fn check(version: &str) -> Result<(), VersionError> {
    numbers("version", version).map(drop)
}

/// Refuses a manifest whose `min_host_version` is above `host`. It reads no other key, since a
/// manifest for a later host may have keys that this one does not know.
pub fn check_host(manifest: &str, host: &str) -> Result<(), VersionError> {
    #[derive(Deserialize)]
    struct Needs {
        min_host_version: String,
    }
    let Ok(Needs { min_host_version: needed }) = toml_text::parse(manifest) else { return Ok(()) };
    if numbers("min_host_version", &needed)? > numbers("version", host)? {
        return Err(VersionError::HostTooOld { needed, host: host.to_owned() });
    }
    Ok(())
}

/// One to three numbers, which a suffix after `-` or `+` may follow. A number that is left out is 0.
fn numbers(key: &'static str, text: &str) -> Result<[u64; 3], VersionError> {
    let invalid = || VersionError::Invalid { key, text: excerpt(text).into_owned() };
    let (release, suffix) = text.split_once(['-', '+']).unwrap_or((text, "0"));
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-+".contains(&byte);
    if suffix.is_empty() || !suffix.bytes().all(is_plain) {
        return Err(invalid());
    }
    let mut numbers = [0; 3];
    for (index, part) in release.split('.').enumerate() {
        *numbers.get_mut(index).ok_or_else(invalid)? = part.parse().map_err(|_| invalid())?;
    }
    Ok(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_numbers_and_a_suffix() {
        for good in ["1", "0.1", "1.2.3", "2026.01.5", "1.2.3-rc.1+build7"] {
            assert!(check(good).is_ok(), "{good}");
        }
        for bad in ["banana", "", "v1.2", "1.2.3.4", "1..2", "1.2-", "1.2 beta", "1-\n"] {
            assert!(check(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn the_lowest_host_is_compared_by_number_whatever_other_keys_there_are() {
        let needs = |version| format!("min_host_version = '{version}'\nlater_key = [1]");
        assert!(check_host(&needs("1.9"), "1.10.0").is_ok());
        assert!(check_host(&needs("1.10"), "1.10.0").is_ok());
        assert!(check_host(&needs("1.10.1"), "1.10.0").is_err());
    }
}
