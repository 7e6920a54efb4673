//! Reading the config file together with the files in the `conf.d` beside it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gaugelet_manifest::toml_text;
use serde::de::DeserializeOwned;
use toml::{Table, Value};

const DIRECTORY: &str = "conf.d";

pub fn read_with<T: DeserializeOwned>(main: &Path) -> Result<T> {
    // Each file is also parsed by itself, so that an error has its file and its line.
    let (config, mut merged) = read::<T>(main)?;
    let files = list_beside(main)?;
    if files.is_empty() {
        return Ok(config);
    }
    for file in &files {
        let (_, table) = read::<T>(file)?;
        merge(&mut merged, table);
    }
    toml_text::parse(&merged.to_string())
        .with_context(|| format!("config file {} together with {DIRECTORY}", main.display()))
}

fn read<T: DeserializeOwned>(file: &Path) -> Result<(T, Table)> {
    let parse = || -> Result<_> {
        let text = String::from_utf8(fs::read(file)?).ok().context("not UTF-8 text")?;
        Ok((toml_text::parse(&text)?, toml_text::parse(&text)?))
    };
    parse().with_context(|| format!("config file {}", file.display()))
}

fn list_beside(main: &Path) -> Result<Vec<PathBuf>> {
    let directory = main.with_file_name(DIRECTORY);
    let Ok(found) = fs::symlink_metadata(&directory) else { return Ok(Vec::new()) };
    // Beside a config file in /tmp, anybody could have made it.
    if found.uid() != 0 && found.uid() != fs::metadata(main)?.uid() {
        tracing::warn!(
            "{} is ignored, since neither root nor the config file's owner owns it",
            directory.display()
        );
        return Ok(Vec::new());
    }
    let context = || format!("config directory {}", directory.display());
    let mut files = Vec::new();
    for entry in fs::read_dir(&directory).with_context(context)? {
        let name = entry.with_context(context)?.file_name();
        let text = name.to_string_lossy();
        if text.ends_with(".toml") && !text.starts_with('.') {
            files.push(directory.join(name));
        }
    }
    files.retain(|file| file != main);
    files.sort();
    Ok(files)
}

/// Tables are merged key by key. Any other value, a list too, is replaced.
fn merge(earlier: &mut Table, later: Table) {
    for (key, value) in later {
        match (earlier.get_mut(&key), value) {
            (Some(Value::Table(earlier)), Value::Table(later)) => merge(earlier, later),
            (_, value) => _ = earlier.insert(key, value),
        }
    }
}
