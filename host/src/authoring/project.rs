//! A new plugin's project. The SDK is on no registry, so each gets a copy.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use gaugelet_manifest::names::{check_metric_name, check_plugin_name, reserved_by};

use super::{WIT, files_in};

#[derive(Clone, Copy, ValueEnum)]
pub enum Language {
    Rust,
    Python,
}

/// Makes `directory`, whose name is the plugin's.
pub fn create(directory: &Path, language: Language) -> Result<()> {
    let name = directory.file_name().unwrap_or_default().to_string_lossy();
    let prefix = name.replace('-', "_");
    check_plugin_name(&name).map_err(|error| anyhow!(error))?;
    check_metric_name(&format!("{prefix}_"))
        .map_err(|error| anyhow!("`{name}` cannot begin a metric's name: {error}"))?;
    if let Some(reserved) = reserved_by(&format!("{prefix}_")) {
        bail!(
            "`{name}` cannot begin a metric's name: `{reserved}` is reserved for other exporters"
        );
    }
    ensure!(
        crate::bundle::names().all(|bundled| bundled != name),
        "`{name}` is a bundled plugin's name"
    );
    let is_free =
        fs::read_dir(directory).map_or(!directory.exists(), |mut entries| entries.next().is_none());
    ensure!(is_free, "{} exists, and is not an empty directory", directory.display());

    let (template, ignored, copies): (_, _, Vec<_>) = match language {
        Language::Rust => {
            let sdk = files_in("sdk").filter(|(path, _)| {
                ["Cargo.toml", "src/", "manifest/"].iter().any(|start| path.starts_with(start))
            });
            (
                "sdk/templates/rust",
                "/target",
                sdk.map(|(path, text)| (format!("sdk/{path}"), text)).collect(),
            )
        }
        Language::Python => (
            "sdk/templates/python",
            "__pycache__",
            files_in("sdk/python/gaugelet").map(|(path, text)| (path.to_owned(), text)).collect(),
        ),
    };
    let own = files_in(template).map(|(path, text)| {
        let text = text.replace("my-plugin", &name).replace("my_plugin", &prefix);
        // A workspace of its own, so that it builds inside any other.
        let text = match path {
            "Cargo.toml" => {
                text.replace("\"../..\"", "\"gaugelet/sdk\"")
                    + "\n[workspace]\nexclude = [\"gaugelet\"]\n"
            }
            _ => text,
        };
        (path.to_owned(), text)
    });
    let copies = copies
        .into_iter()
        .chain([("wit/plugin.wit".to_owned(), WIT)])
        .map(|(path, text)| (format!("gaugelet/{path}"), text.to_owned()));
    for (path, text) in
        own.chain(copies).chain([(".gitignore".to_owned(), format!("{ignored}\n/{name}.wasm\n"))])
    {
        let file = directory.join(path);
        let written =
            fs::create_dir_all(file.with_file_name("")).and_then(|()| fs::write(&file, text));
        written.with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(())
}
