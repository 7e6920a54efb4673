//! Reading credentials from files. No error quotes what a file holds.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Reads a file without the byte-order mark that some editors add. `key` is the setting that named the file.
pub fn read(key: &str, file: &Path) -> Result<String> {
    ensure!(
        !file.to_string_lossy().contains("-----BEGIN"),
        "{key}: expected a path, and not PEM text"
    );
    let text = fs::read_to_string(file).with_context(|| format!("{key} {}", file.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub fn password(key: &str, file: &Path) -> Result<String> {
    Ok(read(key, file)?.trim_end_matches(['\r', '\n']).to_owned())
}

/// Each line has one token. A line that begins with `#` is a comment.
pub fn bearer_tokens(file: &Path) -> Result<Vec<String>> {
    let text = read("bearer token file", file)?;
    let lines =
        text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let tokens: Vec<_> = lines.map(str::to_owned).collect();
    ensure!(
        tokens.iter().all(|token| token.bytes().all(|byte| byte.is_ascii_graphic())),
        "bearer token file {}: a token must be one word of printable ASCII",
        file.display()
    );
    Ok(tokens)
}
