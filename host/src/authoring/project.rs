//! Creating a new plugin's project. The SDK is on no registry, so each project gets a copy of it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use gaugelet_manifest::names::{check_metric_name, check_plugin_name, reserved_by};

use super::embedded::{WIT, files_in};
use crate::bundle;

#[derive(Clone, Copy, ValueEnum)]
pub enum Language {
    Rust,
    Python,
}

/// Creates the project in `directory`, whose name becomes the plugin's.
pub fn create(directory: &Path, language: Language) -> Result<()> {
    let name = directory.file_name().unwrap_or_default().to_string_lossy();
    let identifier = name.replace('-', "_");
    check_name(&name, &format!("{identifier}_"))?;
    let is_free =
        fs::read_dir(directory).map_or(!directory.exists(), |mut entries| entries.next().is_none());
    ensure!(is_free, "{} exists, and is not an empty directory", directory.display());

    let write = |path: &str, text: &str| {
        let file = directory.join(path);
        fs::create_dir_all(file.with_file_name(""))
            .and_then(|()| fs::write(&file, text))
            .with_context(|| format!("cannot write {}", file.display()))
    };
    let (template, build_products) = match language {
        Language::Rust => ("sdk/templates/rust", "/target"),
        Language::Python => ("sdk/templates/python", "__pycache__"),
    };
    for (path, text) in files_in(template) {
        let mut text = text.replace("my-plugin", &name).replace("my_plugin", &identifier);
        if path == "Cargo.toml" {
            text = text.replace("\"../..\"", "\"gaugelet/sdk\"");
            // The project is a workspace of its own, so that it builds inside any other.
            text += "\n[workspace]\nexclude = [\"gaugelet\"]\n";
        }
        write(path, &text)?;
    }
    for (path, text) in files_in("sdk") {
        match (language, path.split_once('/')) {
            (Language::Rust, None | Some(("src" | "manifest", _))) => {
                write(&format!("gaugelet/sdk/{path}"), text)?
            }
            (Language::Python, Some(("python", package_path))) => write(package_path, text)?,
            _ => {}
        }
    }
    write("gaugelet/wit/plugin.wit", WIT)?;
    write(".gitignore", &format!("{build_products}\n/{name}.wasm\n"))
}

/// The template's metrics begin with `metric_prefix`.
fn check_name(name: &str, metric_prefix: &str) -> Result<()> {
    check_plugin_name(name)?;
    check_metric_name(metric_prefix)
        .with_context(|| format!("`{name}` cannot begin a metric's name"))?;
    if let Some(reserved) = reserved_by(metric_prefix) {
        bail!(
            "`{name}` cannot begin a metric's name: `{reserved}` is reserved for other exporters"
        );
    }
    ensure!(!bundle::contains(name), "`{name}` is a bundled plugin's name");
    Ok(())
}
