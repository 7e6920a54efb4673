//! Choosing a destination's lines, and cutting them into batches.

use std::iter;

use gaugelet_model::metrics::Line;

use super::batch::Batch;
use super::batching::BatchLimits;

pub struct LineSelection {
    pub plugins: Vec<String>,
    pub streams: Vec<String>,
}

impl LineSelection {
    pub fn select<'a>(&'a self, plugin: &str, lines: &'a [Line]) -> impl Iterator<Item = &'a str> {
        let lines = if self.plugins.iter().any(|wanted| wanted == plugin) { lines } else { &[] };
        let selected = lines.iter().filter(|line| self.streams.contains(&line.stream));
        selected.map(|line| line.text.as_str())
    }
}

/// A line that is over the limit by itself gets a batch of its own.
pub fn split<'a>(
    lines: impl Iterator<Item = &'a str>,
    limits: BatchLimits,
) -> impl Iterator<Item = Batch> {
    let mut lines = lines.map(as_one_line).peekable();
    iter::from_fn(move || {
        let mut body = lines.next()?;
        let mut count = 1;
        while count < limits.items
            && let Some(line) = lines.next_if(|line| body.len() + line.len() <= limits.bytes)
        {
            body.push_str(&line);
            count += 1;
        }
        Some(Batch::new(body.into_bytes(), count))
    })
}

/// Ends the text with a newline, and escapes whatever a reader or a terminal could take for another
/// line or for a command. The escapes are JSON's, so that such a character in a JSON string keeps
/// its meaning.
fn as_one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len() + 1);
    for character in text.chars() {
        let is_separator = matches!(character, '\u{2028}' | '\u{2029}');
        if is_separator || (character.is_control() && character != '\t') {
            line.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            line.push(character);
        }
    }
    line + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_stays_one_line_and_json_keeps_its_meaning() {
        assert_eq!(as_one_line("a\r\nb\tc\x1b[2J"), "a\\u000d\\u000ab\tc\\u001b[2J\n");
        let name = "del\x7f next\u{85} line\u{2028} é\\n\n";
        let line = as_one_line(&serde_json::to_string(name).unwrap());
        assert!(!line.trim_end().contains(['\x7f', '\u{85}', '\u{2028}']));
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), name);
    }

    #[test]
    fn batches_keep_to_both_limits_and_a_long_line_goes_alone() {
        let lines = ["a", "", "c", "d", "a long line", "efg", "hij", "k"];
        let batches = split(lines.into_iter(), BatchLimits { items: 3, bytes: 8 });
        let bodies: Vec<_> = batches.map(|batch| batch.body).collect();
        assert_eq!(bodies, ["a\n\nc\n", "d\n", "a long line\n", "efg\nhij\n", "k\n"]);
    }
}
