//! Building a Python plugin with componentize-py.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::config::cache_directory;

const TOOL: &str = "componentize-py";
/// The SDK's own bindings are written against what this version generates.
const VERSION: &str = "0.25.1";
/// The tool lets Python see only the directories on its path, and `zoneinfo` needs this one.
const TIME_ZONES: &str = "/usr/share/zoneinfo";

pub fn build(directory: &Path) -> Result<Vec<u8>> {
    let sdk = directory.join("gaugelet");
    ensure!(
        sdk.join("_component.py").exists(),
        "{} is not the Python SDK; `gaugelet plugin new --lang python` makes a project with one",
        sdk.display()
    );
    let scratch = tempfile::tempdir()?;
    let component = scratch.path().join("component.wasm");
    // componentize-py needs a top-level module.
    fs::write(
        scratch.path().join("gaugelet_component.py"),
        "from gaugelet._component import Guest\n",
    )?;
    let mut command = Command::new(find_tool()?);
    command.args(["--quiet", "--world", "plugin", "--wit-path"]).arg(sdk.join("wit"));
    command.args(["componentize", "gaugelet_component"]);
    command.arg("--python-path").arg(directory);
    command.arg("--python-path").arg(scratch.path());
    if Path::new(TIME_ZONES).is_dir() {
        command.args(["--python-path", TIME_ZONES]);
    }
    command.arg("--output").arg(&component);
    // The tool's native backtrace would bury Python's own message.
    run(command.env("RUST_BACKTRACE", "0"))
        .context("componentize-py could not build the plugin")?;
    Ok(fs::read(component)?)
}

/// Finds the right version of the tool on the PATH, or else installs it in the cache directory.
fn find_tool() -> Result<PathBuf> {
    let is_right_version = |tool: &Path| {
        Command::new(tool)
            .arg("--version")
            .output()
            .is_ok_and(|output| output.stdout.trim_ascii_end().ends_with(VERSION.as_bytes()))
    };
    if is_right_version(TOOL.as_ref()) {
        return Ok(TOOL.into());
    }
    let remedy = || format!("cannot get {TOOL}; install it with `pip install {TOOL}=={VERSION}`");
    let environment = cache_directory().with_context(remedy)?.join(format!("{TOOL}-{VERSION}"));
    let tool = environment.join("bin").join(TOOL);
    fs::create_dir_all(&environment).with_context(remedy)?;
    // Two builds at once must not both install.
    let lock = fs::File::open(&environment)?;
    lock.lock()?;
    if !is_right_version(&tool) {
        tracing::info!("installing {TOOL} {VERSION} in {}", environment.display());
        run(Command::new("python3").args(["-m", "venv"]).arg(&environment)).with_context(remedy)?;
        let install =
            ["install", "--quiet", "--disable-pip-version-check", &format!("{TOOL}=={VERSION}")];
        run(Command::new(environment.join("bin/pip")).args(install)).with_context(remedy)?;
    }
    Ok(tool)
}

/// The command's output goes to stderr, so that our stdout has only the path of the plugin.
fn run(command: &mut Command) -> Result<()> {
    let status = command.stdout(std::io::stderr()).status()?;
    ensure!(status.success(), "{} ended with {status}", command.get_program().display());
    Ok(())
}
