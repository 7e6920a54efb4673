//! Parsing TOML, with errors that fit on one line.

use serde::de::DeserializeOwned;

use crate::text::{excerpt, nearest, suggest};

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let text = text.trim_start_matches('\u{feff}');
    toml::from_str(text).map_err(|error: toml::de::Error| {
        let message = explain(error.message());
        let Some(before) = error.span().and_then(|span| text.get(..span.start)) else {
            return message;
        };
        let index = before.matches('\n').count();
        // The value is left out, since a config file may hold secrets.
        match text.lines().nth(index).and_then(|line| line.split_once('=')) {
            Some((key, _)) if !message.starts_with("unknown key") => {
                format!("line {}: `{}`: {message}", index + 1, excerpt(key.trim()))
            }
            _ => format!("line {}: {message}", index + 1),
        }
    })
}

/// serde lists every field after an unknown one. The nearest is of more use.
fn explain(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    match quoted.next() {
        Some(key) if message.starts_with("unknown field") => {
            let known: Vec<_> = quoted.collect();
            let is_plugin_entry = known.contains(&"settings") && known.contains(&"grants");
            if is_plugin_entry && nearest(key, known.iter().copied()).is_none() {
                return format!(
                    "unknown key `{key}`; a plugin's own setting is written `settings.{key}`, and its entry has only: {}",
                    known.join(", ")
                );
            }
            format!("unknown key `{key}`; {}", suggest(key, known))
        }
        // It would quote the value, which may be a secret.
        _ if let Some(rest) = message.strip_prefix("invalid type: string \"") => {
            format!("invalid type: string, {}", rest.rsplit("\", ").next().unwrap_or_default())
        }
        _ => message.trim().replace('\n', "; "),
    }
}
