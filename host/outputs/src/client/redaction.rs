//! Taking a request's secrets out of a reply that echoes them.

use std::cmp::Reverse;

/// Hiding shorter text would garble messages, and protect nothing.
const MIN_SECRET_BYTES: usize = 4;
/// What separates the parts of a URL or of a header's value.
const SEPARATORS: [char; 9] = [' ', '/', '?', '&', '=', ',', ';', ':', '"'];

/// The longest comes first, because one secret may contain another.
#[derive(Default)]
pub struct Secrets(Vec<Secret>);

struct Secret {
    text: String,
    /// Set for a part that may be an ordinary word, such as `push`. It is not hidden in `pushing`.
    may_be_word: bool,
}

impl Secrets {
    /// Adds a password or a token, which is hidden wherever it occurs.
    pub fn add(&mut self, secret: &str) {
        self.insert(Secret { text: secret.to_owned(), may_be_word: false });
    }

    /// Adds each part of a value, because a server may echo one part alone.
    pub fn add_parts(&mut self, value: &str) {
        self.add_parts_beyond(value, "");
    }

    /// Adds the parts of a value that its public `default` does not have.
    pub fn add_parts_beyond(&mut self, value: &str, default: &str) {
        for part in value.split(SEPARATORS) {
            if !default.split(SEPARATORS).any(|public| public == part) {
                let may_be_word = part.bytes().all(|byte| byte.is_ascii_lowercase());
                self.insert(Secret { text: part.to_owned(), may_be_word });
            }
        }
    }

    fn insert(&mut self, secret: Secret) {
        if secret.text.len() >= MIN_SECRET_BYTES {
            self.0.push(secret);
            self.0.sort_by_key(|secret| Reverse(secret.text.len()));
        }
    }

    pub fn redact(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| secret.hide_in(&text))
    }
}

impl Secret {
    fn hide_in(&self, text: &str) -> String {
        let mut redacted = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once(&self.text) {
            let is_kept = self.may_be_word && is_inside_word(before, after);
            redacted.push_str(before);
            redacted.push_str(if is_kept { &self.text } else { "..." });
            rest = after;
        }
        redacted + rest
    }
}

/// One letter in front does not count, because it may end an escape such as `%2f` or `\n`.
fn is_inside_word(before: &str, after: &str) -> bool {
    let letters_in_front = before.bytes().rev().take_while(u8::is_ascii_lowercase).count();
    letters_in_front > 1 || after.starts_with(|next: char| next.is_ascii_lowercase())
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

    #[test]
    fn a_part_of_the_path_is_not_hidden_inside_an_ordinary_word() {
        let mut secrets = Secrets::default();
        secrets.add_parts_beyond("/api/v1/push", "/api/v1/write");
        assert_eq!(
            secrets.redact("pushing to /api/v1/push failed, so repush"),
            "pushing to /api/v1/... failed, so repush"
        );
    }

    #[test]
    fn a_secret_is_hidden_even_if_letters_touch_it() {
        let mut secrets = Secrets::default();
        secrets.add("sesame");
        secrets.add_parts("/swordfish/hunter2");
        assert_eq!(
            secrets.redact(r"opensesame %2fswordfish%2f \nswordfish myhunter2s"),
            r"open... %2f...%2f \n... my...s"
        );
    }
}
