//! A valid set of labels, rendered once for all the series that carry it.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::LazyLock;

use gaugelet_manifest::names::{NameError, WORKLOAD_LABEL, check_label_names};

/// The hash is keyed at random, since plugins and containers choose the text.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

#[derive(Debug)]
pub struct LabelSet {
    hash: u64,
    /// `a="1",b="2"`: sorted by name and escaped, so equal sets have equal text.
    text: Box<str>,
    has_bucket_label: bool,
    /// The value of [`WORKLOAD_LABEL`], which is no part of the series' identity.
    hidden_path: Box<str>,
}

impl LabelSet {
    /// Fails if a name is invalid or repeated. Prometheus takes an empty value for no label, so
    /// those are left out.
    pub fn new<N: AsRef<str>, V: AsRef<str>>(labels: &[(N, V)]) -> Result<LabelSet, NameError> {
        let mut labels: Vec<_> =
            labels.iter().map(|(name, value)| (name.as_ref(), value.as_ref())).collect();
        let hidden = labels.iter().find(|(name, _)| *name == WORKLOAD_LABEL);
        let hidden_path = hidden.map(|(_, path)| Box::from(*path)).unwrap_or_default();
        labels.retain(|(name, value)| !value.is_empty() && *name != WORKLOAD_LABEL);
        labels.sort_unstable();
        check_label_names(labels.iter().map(|(name, _)| *name))?;
        let mut text = String::new();
        for (name, value) in &labels {
            if !text.is_empty() {
                text.push(',');
            }
            text.push_str(name);
            text.push_str("=\"");
            for character in value.chars() {
                match character {
                    '\\' => text.push_str("\\\\"),
                    '"' => text.push_str("\\\""),
                    '\n' => text.push_str("\\n"),
                    other => text.push(other),
                }
            }
            text.push('"');
        }
        let has_bucket_label = labels.iter().any(|(name, _)| *name == "le");
        Ok(LabelSet {
            hash: HASHER.hash_one(&text),
            text: text.into(),
            has_bucket_label,
            hidden_path,
        })
    }

    pub fn fingerprint(&self) -> u64 {
        self.hash
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The bytes of text that the set holds.
    pub fn size(&self) -> usize {
        self.text.len() + self.hidden_path.len()
    }

    /// The cgroup path of the workload that a series with these labels is of.
    pub fn workload_path(&self) -> Option<String> {
        if !self.hidden_path.is_empty() {
            return Some(self.hidden_path.to_string());
        }
        self.pairs().find(|(name, _)| *name == "id").map(|(_, path)| path)
    }

    /// Whether the set has the label `le`, which a histogram needs for its buckets.
    pub fn has_bucket_label(&self) -> bool {
        self.has_bucket_label
    }

    /// The names and values, recovered from the text so that only one copy is kept.
    pub fn pairs(&self) -> impl Iterator<Item = (&str, String)> {
        let mut rest = &*self.text;
        std::iter::from_fn(move || {
            let (name, quoted) = rest.trim_start_matches(',').split_once("=\"")?;
            let mut characters = quoted.chars();
            let mut value = String::new();
            loop {
                match characters.next()? {
                    '"' => break,
                    '\\' => match characters.next()? {
                        'n' => value.push('\n'),
                        escaped => value.push(escaped),
                    },
                    other => value.push(other),
                }
            }
            rest = characters.as_str();
            Some((name, value))
        })
    }
}

impl PartialEq for LabelSet {
    fn eq(&self, other: &LabelSet) -> bool {
        self.hash == other.hash && self.text == other.text
    }
}

impl Eq for LabelSet {}

impl Hash for LabelSet {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_and_empty_values_do_not_make_a_new_series() {
        assert_eq!(
            LabelSet::new(&[("b", "2"), ("c", ""), ("a", "1")]),
            LabelSet::new(&[("a", "1"), ("b", "2")])
        );
    }

    #[test]
    fn bad_names_are_refused() {
        for name in ["", "1a", "a-b", "__name__", "é", "a\"", "ok"] {
            assert!(LabelSet::new(&[(name, "x"), ("ok", "y")]).is_err(), "{name}");
        }
    }

    #[test]
    fn any_value_comes_back_unchanged() {
        let alphabet = ['\\', '"', '\n', 'n', ',', '=', '\r', '\0', 'é'];
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let mut value = || {
                (0..random.usize(1..8))
                    .map(|_| alphabet[random.usize(..alphabet.len())])
                    .collect::<String>()
            };
            let labels = [("a", value()), ("b", value())];
            let set = LabelSet::new(&labels).unwrap();
            assert!(!set.text().contains('\n'));
            assert_eq!(set.pairs().collect::<Vec<_>>(), labels);
        }
    }
}
