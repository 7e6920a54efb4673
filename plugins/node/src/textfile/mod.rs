//! Passing on the `.prom` files that other programs write.

mod families;
mod parse;

use std::collections::{BTreeMap, BTreeSet};

use gaugelet_sdk::{Reading, Result, Row, Setup, Snapshot, Value, log};

use self::parse::{Family, parse};
use crate::Settings;
use crate::collectors::Collect;
use crate::metrics::Metrics;

/// The directories that match one pattern.
struct Directories {
    pattern: String,
    /// Of the directories themselves, to tell a missing one from an empty one.
    own_time: Reading<f64>,
    text: Reading<str>,
    modified: Reading<f64>,
}

/// The families of all the files.
#[derive(Default)]
struct Merged<'a> {
    /// Each with the files that it is in.
    families: BTreeMap<&'a str, (Family<'a>, Vec<String>)>,
    errors: BTreeSet<String>,
}

pub fn textfile(setup: &mut Setup, settings: &Settings) -> Result<Collect> {
    let mut all = Vec::new();
    for pattern in &settings.textfile_directories {
        let directories = Directories::new(setup, pattern.trim_end_matches('/'));
        all.push(directories.map_err(|error| format!("setting `textfile_directories`: {error}"))?);
    }
    let mut logged = BTreeSet::new();
    Ok(Box::new(move |snapshot, metrics| {
        let mut merged = Merged::default();
        all.iter().for_each(|directories| directories.read(snapshot, &mut merged, metrics));
        let errors = merged.report(metrics);
        errors.difference(&logged).for_each(|error| log::warn(error));
        let help = "1 if a textfile could not be read or passed on. The log says why.";
        metrics.gauge("textfile_scrape_error", help, &[], f64::from(!errors.is_empty()));
        logged = errors;
        Some(())
    }))
}

impl Directories {
    fn new(setup: &mut Setup, pattern: &str) -> Result<Directories> {
        let files = format!("file:{pattern}/*.prom");
        Ok(Directories {
            pattern: pattern.to_owned(),
            own_time: setup.reading(&format!("file:{pattern}"), "#modified")?,
            text: setup.reading(&files, "#text")?,
            modified: setup.reading(&files, "#modified")?,
        })
    }

    fn read<'a>(&self, snapshot: &'a Snapshot, merged: &mut Merged<'a>, metrics: &mut Metrics<'_>) {
        let machine = snapshot.machine();
        let is_missing =
            !self.pattern.contains(['*', '{']) && machine.get(&self.own_time).is_none();
        if is_missing || machine.value(&self.text) == Value::Failed {
            merged.errors.insert(format!("cannot list {}", self.pattern));
        }
        for row in machine.rows(&self.text) {
            let path = self.path_of(row);
            let parsed = match row.value(&self.text) {
                Value::Present(text) => parse(text),
                Value::Absent => continue,
                _ => Err("it cannot be read".to_owned()),
            };
            match parsed {
                Ok(families) => {
                    let help = "When the textfile was written, in Unix seconds.";
                    metrics.gauge(
                        "textfile_mtime_seconds",
                        help,
                        &[("file", &path)],
                        row.get(&self.modified),
                    );
                    families.into_iter().for_each(|(name, family)| merged.add(name, family, &path));
                }
                Err(cause) => _ = merged.errors.insert(format!("{path}: {cause}")),
            }
        }
    }

    /// A row's key has the names that the pattern's wild parts matched, and then the file's.
    fn path_of(&self, row: Row<'_>) -> String {
        let mut matched = row.key().split('/');
        let parts = self.pattern.split('/').chain(["*"]);
        let names = parts.map(|part| {
            if part.contains(['*', '{']) { matched.next().unwrap_or(part) } else { part }
        });
        names.collect::<Vec<_>>().join("/")
    }
}

impl<'a> Merged<'a> {
    fn add(&mut self, name: &'a str, mut family: Family<'a>, path: &str) {
        let (known, paths) = self.families.entry(name).or_default();
        let has_other_help =
            known.help.is_some() && family.help.is_some() && known.help != family.help;
        let kind = family.kind.unwrap_or("untyped");
        if has_other_help || *known.kind.get_or_insert(kind) != kind {
            self.errors
                .insert(format!("{path}: `{name}` has another type or help in {}", paths[0]));
            return;
        }
        known.help = known.help.take().or(family.help);
        known.samples.append(&mut family.samples);
        paths.push(path.to_owned());
    }

    /// Returns all the errors.
    fn report(mut self, metrics: &mut Metrics<'_>) -> BTreeSet<String> {
        for (name, (family, paths)) in self.families {
            let help = family.help.as_deref().unwrap_or("A metric from a textfile.");
            let outcome = if metrics.is_own(name) {
                Err(format!("`{name}` is a collector's family").into())
            } else {
                families::report(
                    name,
                    family.kind.unwrap_or_default(),
                    help,
                    &family.samples,
                    metrics,
                )
            };
            if let Err(error) = outcome {
                self.errors.insert(format!("{}: {error}", paths[0]));
            }
        }
        self.errors
    }
}
