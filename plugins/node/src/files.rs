//! The machine's files as text, and the numbers in them.

use std::collections::BTreeMap;

use gaugelet_sdk::{Reading, Result, Setup, Snapshot};

/// The files that match one pattern.
pub struct Files(Reading<str>);

/// The files that were read of one directory, such as a device's in sysfs.
#[derive(Default)]
pub struct Directory<'a>(pub BTreeMap<&'a str, &'a str>);

impl Files {
    pub fn new(setup: &mut Setup, pattern: &str) -> Result<Files> {
        Ok(Files(setup.reading(&format!("file:{pattern}"), "#text")?))
    }

    /// The text of a pattern that is one path.
    pub fn text<'a>(&self, snapshot: &'a Snapshot) -> Option<&'a str> {
        snapshot.machine().get(&self.0)
    }

    /// The text of the file for which the pattern matched `key`.
    pub fn get<'a>(&self, snapshot: &'a Snapshot, key: &'a str) -> Option<&'a str> {
        snapshot.machine().row(key).get(&self.0)
    }

    /// Each readable file's match and text.
    pub fn each<'a>(
        &self,
        snapshot: &'a Snapshot,
    ) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        let text = self.0;
        snapshot.machine().rows(&text).filter_map(move |row| Some((row.key(), row.get(&text)?)))
    }

    /// The files by all of their match but the last name.
    pub fn directories<'a>(&self, snapshot: &'a Snapshot) -> BTreeMap<&'a str, Directory<'a>> {
        let mut directories = BTreeMap::<_, Directory<'_>>::new();
        for (key, text) in self.each(snapshot) {
            let (directory, name) = key.rsplit_once('/').unwrap_or(("", key));
            directories.entry(directory).or_default().0.insert(name, text);
        }
        directories
    }
}

impl<'a> Directory<'a> {
    /// Empty if there is no such file.
    pub fn text(&self, name: &str) -> &'a str {
        self.0.get(name).map_or("", |text| text.trim())
    }

    pub fn number(&self, name: &str) -> Option<f64> {
        number(self.text(name))
    }
}

/// A decimal number, or a hexadecimal one after `0x`.
pub fn number(word: &str) -> Option<f64> {
    match word.strip_prefix("0x") {
        Some(digits) => hexadecimal(digits),
        None => word.parse().ok().filter(|number: &f64| number.is_finite()),
    }
}

pub fn hexadecimal(digits: &str) -> Option<f64> {
    u64::from_str_radix(digits, 16).ok().map(|number| number as f64)
}

/// Each word as a number, if it is one.
pub fn numbers(text: &str) -> impl Iterator<Item = Option<f64>> {
    text.split_ascii_whitespace().map(number)
}

/// What follows `name` on the line whose first word it is.
pub fn line<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix([' ', '\t']))
}

/// The number at `index` after the first word of that line.
pub fn field(text: &str, name: &str, index: usize) -> Option<f64> {
    numbers(line(text, name)?).nth(index)?
}
