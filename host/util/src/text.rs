//! Small helpers for text that comes from users, containers and plugins.

use std::borrow::Cow;

pub use gaugelet_manifest::text::{excerpt, matches, nearest, suggest};

/// Escapes control characters, so that the text cannot move a cursor or forge a log line.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            escaped.extend(character.escape_debug());
        } else {
            escaped.push(character);
        }
    }
    Cow::Owned(escaped)
}

pub fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(printable("a\n\u{1b}[2Jé\u{9b}"), "a\\n\\u{1b}[2Jé\\u{9b}");
    }
}
