//! Parsing Prometheus's text format: <https://prometheus.io/docs/instrumenting/exposition_formats/>

use std::collections::BTreeMap;

const TYPES: [&str; 5] = ["counter", "gauge", "histogram", "summary", "untyped"];

#[derive(Default)]
pub struct Family<'a> {
    pub kind: Option<&'a str>,
    pub help: Option<String>,
    pub samples: Vec<Sample<'a>>,
}

pub struct Sample<'a> {
    /// What its name has beyond the family's, such as `_bucket`.
    pub suffix: &'a str,
    /// Sorted, and without those that are empty.
    pub labels: Vec<(&'a str, String)>,
    pub value: f64,
}

pub type Families<'a> = BTreeMap<&'a str, Family<'a>>;

pub fn parse(text: &str) -> Result<Families<'_>, String> {
    let mut families = Families::new();
    for (index, line) in text.lines().map(str::trim).enumerate() {
        let outcome = match line.strip_prefix('#') {
            _ if line.is_empty() => Ok(()),
            Some(comment) => add_comment(&mut families, comment),
            None => add_sample(&mut families, line),
        };
        outcome.map_err(|cause| format!("line {}: {cause}", index + 1))?;
    }
    families.retain(|_, family| !family.samples.is_empty());
    Ok(families)
}

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    let (word, rest) = text.split_once([' ', '\t']).unwrap_or((text, ""));
    (word, rest.trim_start())
}

fn add_comment<'a>(families: &mut Families<'a>, comment: &'a str) -> Result<(), &'static str> {
    let (keyword, rest) = first_word(comment);
    let (name, rest) = first_word(rest);
    match keyword {
        "HELP" if !rest.is_empty() => {
            let parts: Vec<_> = rest.split("\\\\").map(|part| part.replace("\\n", "\n")).collect();
            families.entry(name).or_default().help = Some(parts.join("\\"));
        }
        "TYPE" => {
            let kind = TYPES.into_iter().find(|kind| kind.eq_ignore_ascii_case(rest));
            families.entry(name).or_default().kind = Some(kind.ok_or("there is no such type")?);
        }
        _ => {}
    }
    Ok(())
}

fn add_sample<'a>(families: &mut Families<'a>, line: &'a str) -> Result<(), &'static str> {
    let (name, rest) = split_name(line, ":").ok_or("it does not begin with a metric's name")?;
    let (labels, rest) = match rest.strip_prefix('{') {
        Some(labels) => parse_labels(labels).ok_or("its labels are not as in {name=\"value\"}")?,
        None => (Vec::new(), rest),
    };
    let (value, timestamp) = first_word(rest);
    let value = value.parse().map_err(|_| "its value is not a number")?;
    if !timestamp.is_empty() {
        return Err("something follows its value, and a timestamp cannot be passed on");
    }
    let of_distribution = ["_bucket", "_sum", "_count"].into_iter().find_map(|suffix| {
        let stem = name.strip_suffix(suffix)?;
        matches!(families.get(stem)?.kind?, "histogram" | "summary").then_some((stem, suffix))
    });
    let (name, suffix) = of_distribution.unwrap_or((name, ""));
    families.entry(name).or_default().samples.push(Sample { suffix, labels, value });
    Ok(())
}

/// A name of letters, digits, `_` and `more`, and what follows it after any spaces.
fn split_name<'a>(text: &'a str, more: &str) -> Option<(&'a str, &'a str)> {
    let is_in_name = |one: char| one.is_ascii_alphanumeric() || one == '_' || more.contains(one);
    let (name, rest) = text.split_at(text.find(|one| !is_in_name(one)).unwrap_or(text.len()));
    name.starts_with(|first: char| !first.is_ascii_digit()).then_some((name, rest.trim_start()))
}

/// Parses up to the closing brace, and returns what follows that too.
fn parse_labels(mut rest: &str) -> Option<(Vec<(&str, String)>, &str)> {
    let mut labels = Vec::new();
    loop {
        rest = rest.trim_start();
        if let Some(after) = rest.strip_prefix('}') {
            labels.sort();
            return Some((labels, after));
        }
        let (name, after) = split_name(rest, "")?;
        let mut characters = after.strip_prefix('=')?.trim_start().strip_prefix('"')?.chars();
        let mut value = String::new();
        loop {
            match characters.next()? {
                '"' => break,
                '\\' => {
                    value.push(characters.next().map(|next| if next == 'n' { '\n' } else { next })?)
                }
                other => value.push(other),
            }
        }
        labels.extend((!value.is_empty()).then_some((name, value)));
        rest = characters.as_str().trim_start();
        rest = rest.strip_prefix(',').or(rest.starts_with('}').then_some(rest))?;
    }
}
