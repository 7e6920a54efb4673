//! The tables and keys that are known to exist. A plugin may read a cgroup file or key beyond them: they
//! decide only what is recorded, and what `plugin check` takes for a slip.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

pub static TABLES: LazyLock<BTreeMap<String, BTreeSet<String>>> = LazyLock::new(|| {
    let mut tables = BTreeMap::<_, BTreeSet<_>>::new();
    // An indented line goes on from the one before.
    let text = include_str!("catalogue.txt").replace("\n ", " ");
    for mut words in text.lines().filter(|line| !line.starts_with('#')).map(str::split_whitespace) {
        let names = words.next().map(expand).unwrap_or_default();
        let keys: Vec<_> = words
            .flat_map(expand)
            .map(|key| if key == "-" { String::new() } else { key })
            .collect();
        names.into_iter().for_each(|name| tables.entry(name).or_default().extend(keys.clone()));
    }
    tables
});

/// As a shell expands `a{b,c}`, without nesting.
fn expand(word: &str) -> Vec<String> {
    let parts =
        word.split_once('{').and_then(|(before, rest)| Some((before, rest.split_once('}')?)));
    let Some((before, (choices, after))) = parts else { return vec![word.to_owned()] };
    choices.split(',').flat_map(|choice| expand(&format!("{before}{choice}{after}"))).collect()
}
