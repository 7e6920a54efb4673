//! Reading Prometheus text. The tests in `clients.rs` check its validity with real parsers.

use std::collections::{BTreeMap, HashSet};

pub struct Scrape {
    pub text: String,
    series: Vec<Series>,
}

#[derive(Debug)]
pub struct Series {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

impl Scrape {
    /// Panics on a repeated series, so every test that parses a scrape checks that there is none.
    pub fn parse(text: &str) -> Scrape {
        let series: Vec<Series> = text
            .split_terminator('\n')
            .filter(|line| !line.starts_with('#'))
            .map(parse_line)
            .collect();
        let mut seen = HashSet::new();
        for series in &series {
            assert!(seen.insert((&series.name, &series.labels)), "repeated: {series:?}");
        }
        Scrape { text: text.to_owned(), series }
    }

    /// The series that a selector such as `name{a="1"}` matches. The name may be left out.
    pub fn select(&self, selector: &str) -> Vec<&Series> {
        let wanted = parse_line(&format!("{selector} 0"));
        let has_labels = |series: &Series| {
            wanted.labels.iter().all(|(name, value)| series.labels.get(name) == Some(value))
        };
        self.series
            .iter()
            .filter(|series| {
                (wanted.name.is_empty() || series.name == wanted.name) && has_labels(series)
            })
            .collect()
    }

    #[track_caller]
    pub fn get(&self, selector: &str) -> Option<f64> {
        let found = self.select(selector);
        assert!(found.len() <= 1, "{selector} matches {found:?}");
        found.first().map(|series| series.value)
    }

    #[track_caller]
    pub fn value(&self, selector: &str) -> f64 {
        self.get(selector).unwrap_or_else(|| panic!("no {selector} in:\n{}", self.text))
    }

    /// Checks families that carry `labels`. `None` expects no series.
    #[track_caller]
    pub fn expect(&self, labels: &str, expected: &[(&str, Option<f64>)]) {
        for (name, value) in expected {
            assert_eq!(self.get(&format!("{name}{{{labels}}}")), *value, "{name}{{{labels}}}");
        }
    }
}

fn parse_line(line: &str) -> Series {
    let (identity, value) = line.rsplit_once(' ').unwrap();
    let (name, mut rest) = identity.split_once('{').unwrap_or((identity, "}"));
    let mut labels = BTreeMap::new();
    while let Some((label, quoted)) = rest.trim_start_matches(',').split_once("=\"") {
        let (text, after) = unescape_until_quote(quoted);
        labels.insert(label.to_owned(), text);
        rest = after;
    }
    Series { name: name.to_owned(), labels, value: value.parse().unwrap() }
}

/// Returns the label value at the start of `quoted`, and the text after its closing quote.
fn unescape_until_quote(quoted: &str) -> (String, &str) {
    let mut characters = quoted.chars();
    let mut text = String::new();
    loop {
        match characters.next() {
            None | Some('"') => return (text, characters.as_str()),
            Some('\\') => match characters.next().unwrap() {
                'n' => text.push('\n'),
                escaped => text.push(escaped),
            },
            Some(character) => text.push(character),
        }
    }
}
