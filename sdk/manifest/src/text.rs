//! Patterns, and the parts of error messages.

use std::borrow::Cow;

/// The start of `text`, short enough for an error message.
pub fn excerpt(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(400) {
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
    if covers(first, second) { Some(second) } else { covers(second, first).then_some(first) }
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

/// The name that `wrong` is a slip of the fingers away from, if there is one.
pub fn nearest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let distance = |name: &&str| strsim::damerau_levenshtein(wrong, name);
    known.into_iter().min_by_key(distance).filter(|name| distance(name) <= 2)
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
