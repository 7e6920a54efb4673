//! Patterns for paths.
//!
//! A pattern has one part for each name in a path. In a part, `*` matches any text, and a whole part
//! such as `{rx,tx}_bytes` matches each of its alternatives.

/// Whether a part can match more than one name.
pub fn is_wild(part: &str) -> bool {
    part.contains(['*', '{'])
}

/// A part's alternatives, with its braces written out. A part has at most one pair.
pub fn alternatives(part: &str) -> Vec<String> {
    let braces = part.split_once('{').and_then(|(head, rest)| Some((head, rest.split_once('}')?)));
    match braces {
        Some((head, (list, tail))) => {
            list.split(',').map(|choice| format!("{head}{choice}{tail}")).collect()
        }
        None => vec![part.to_owned()],
    }
}

/// Whether `name` matches a part that has no braces. As in a shell, `*` matches no leading dot.
pub fn matches_name(part: &str, name: &str) -> bool {
    let mut pieces = part.split('*');
    let first = pieces.next().unwrap_or_default();
    let Some(last) = pieces.next_back() else { return part == name };
    if first.is_empty() && name.starts_with('.') {
        return false;
    }
    let middle = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    let after_each = middle
        .and_then(|middle| pieces.try_fold(middle, |rest, piece| Some(rest.split_once(piece)?.1)));
    after_each.is_some()
}

/// Whether `pattern` matches `path`. If `path` has a `*` too, only a `*` of `pattern` matches that,
/// so the answer holds for all that `path` can match.
pub fn matches(pattern: &str, path: &str) -> bool {
    let is_match = |(part, name): (&str, &str)| {
        alternatives(part).iter().any(|choice| matches_name(choice, name))
    };
    pattern.split('/').count() == path.split('/').count()
        && pattern.split('/').zip(path.split('/')).all(is_match)
}

/// The names in `path` that the pattern's wild parts stand for, joined by `/`. It is a row's sub-key.
pub fn key_of(pattern: &str, path: &str) -> String {
    let pairs = pattern.split('/').zip(path.split('/'));
    pairs.filter(|(part, _)| is_wild(part)).map(|(_, name)| name).collect::<Vec<_>>().join("/")
}

/// The inverse of [`key_of`].
pub fn path_of(pattern: &str, key: &str) -> String {
    let mut names = key.split('/');
    let name_for = |part| if is_wild(part) { names.next().unwrap_or_default() } else { part };
    pattern.split('/').map(name_for).collect::<Vec<_>>().join("/")
}

/// How many patterns [`expand`] gives.
pub fn expansion_count(pattern: &str) -> usize {
    pattern.split('/').map(|part| alternatives(part).len()).fold(1, usize::saturating_mul)
}

/// The patterns without braces that together match the same.
pub fn expand(pattern: &str) -> Vec<String> {
    let mut parts = pattern.split('/').map(alternatives);
    let first = parts.next().unwrap_or_default();
    parts.fold(first, |heads, choices| {
        let joined = |head| choices.iter().map(move |choice| format!("{head}/{choice}"));
        heads.iter().flat_map(joined).collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stays_within_one_name() {
        for (pattern, path, expected) in [
            ("/a/*", "/a/b/c", false),
            ("/a/*", "/a/.hidden", false),
            ("/a/*.prom", "/a/*", false),
            ("/a/ab*ba", "/a/aba", false),
            ("/a/{x,y}", "/a/*", false),
            ("/a/x", "/a/x*", false),
            ("/a/*", "/a/*.prom", true),
            ("/a/t*_*put", "/a/temp1_input", true),
            ("/*/{rx,tx}_*", "/eth0/tx_bytes", true),
        ] {
            assert_eq!(matches(pattern, path), expected, "{pattern} {path}");
        }
    }

    #[test]
    fn braces_are_written_out_in_each_part() {
        assert_eq!(expand("/{a,b}/c{1,2}*"), ["/a/c1*", "/a/c2*", "/b/c1*", "/b/c2*"]);
        assert_eq!(expansion_count("/{a,b}/c{1,2}*"), 4);
    }
}
