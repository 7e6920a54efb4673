//! Taking a request's secrets out of a reply that echoes them.

use std::cmp::Reverse;

/// Hiding shorter text would garble messages, and protect nothing.
const MIN_SECRET_BYTES: usize = 4;
/// What separates the parts of a URL or of a header's value.
const SEPARATORS: [char; 9] = [' ', '/', '?', '&', '=', ',', ';', ':', '"'];

/// The longest comes first, because one secret may contain another.
#[derive(Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        if secret.len() >= MIN_SECRET_BYTES {
            self.0.push(secret.to_owned());
            self.0.sort_by_key(|secret| Reverse(secret.len()));
        }
    }

    /// Adds each part of a value, because a server may echo one part alone.
    pub fn add_parts(&mut self, value: &str) {
        self.add_parts_beyond(value, "");
    }

    /// Adds the parts of a value that its public `default` does not have.
    pub fn add_parts_beyond(&mut self, value: &str, default: &str) {
        for part in value.split(SEPARATORS) {
            if !default.split(SEPARATORS).any(|public| public == part) {
                self.add(part);
            }
        }
    }

    pub fn redact(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "..."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_that_contains_another_is_hidden_whole() {
        let mut secrets = Secrets::default();
        secrets.add("hunter");
        secrets.add_parts_beyond("/api/hunter2000/write?key=usage", "/api/v1/write");
        assert_eq!(
            secrets.redact("hunter2000 may not write to /api with key usage"),
            "... may not write to /api with key ..."
        );
    }
}
