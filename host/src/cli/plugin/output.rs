//! Printing for the `plugin` commands.

use anyhow::Result;
use gaugelet_util::text::printable;

use crate::cli::console::print;

/// Control characters are escaped, so that a plugin's own text cannot forge a line.
pub fn print_lines(lines: impl IntoIterator<Item = String>) -> Result<()> {
    let text: String = lines.into_iter().map(|line| format!("{}\n", printable(&line))).collect();
    print(text.as_bytes())
}
