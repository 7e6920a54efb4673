//! Matching patterns, and building the parts of error messages.

use std::borrow::Cow;

const MAX_EXCERPT_CHARS: usize = 400;
const MAX_TYPO_EDITS: usize = 2;

/// The start of `text`, short enough for an error message.
pub fn excerpt(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(MAX_EXCERPT_CHARS) {
        Some((end, _)) => Cow::Owned(format!("{}...", &text[..end])),
        None => Cow::Borrowed(text),
    }
}

/// Whether `name` equals `pattern`, where a final `*` matches any ending.
pub fn matches(pattern: &str, name: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => pattern == name,
    }
}

/// The pattern for what both patterns match, if they have anything in common.
pub fn overlap<'a>(first: &'a str, second: &'a str) -> Option<&'a str> {
    let covers = |wide: &str, narrow: &str| {
        wide == narrow
            || (wide.ends_with('*') && matches(wide, narrow.strip_suffix('*').unwrap_or(narrow)))
    };
    if covers(first, second) {
        Some(second)
    } else if covers(second, first) {
        Some(first)
    } else {
        None
    }
}

/// Ends an "unknown name" message with the nearest right name, or else with all of them.
pub fn suggest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    match nearest(wrong, known.iter().copied()) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if known.is_empty() => "there are none".to_owned(),
        None => format!("expected one of: {}", known.join(", ")),
    }
}

/// The known name that `wrong` is probably a typo for.
pub fn nearest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let distance = |name: &&str| strsim::damerau_levenshtein(wrong, name);
    known.into_iter().min_by_key(distance).filter(|name| distance(name) <= MAX_TYPO_EDITS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overlap_is_never_wider_than_either_pattern() {
        for (first, second, expected) in [
            ("A*", "AB*", Some("AB*")),
            ("AB", "A*", Some("AB")),
            ("A", "A*", Some("A")),
            ("*", "*", Some("*")),
            ("A", "AB", None),
            ("A*", "B*", None),
            ("A", "AB*", None),
        ] {
            assert_eq!(overlap(first, second), expected, "{first} {second}");
            assert_eq!(overlap(second, first), expected, "{second} {first}");
        }
    }
}
