//! `gaugelet plugin`

mod check;
mod describe;
mod dev;
mod inspect;
mod list;
mod output;
mod registry;

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;

use self::output::print_lines;
use crate::authoring::build::build;
use crate::authoring::project::{self, Language};
use crate::config::PluginFlags;
use crate::startup::block_on;

#[derive(Subcommand)]
pub enum Command {
    /// Make a project with a working plugin, a test and a README
    New {
        /// The directory to make, whose name is the plugin's
        name: PathBuf,
        #[arg(long, value_enum, default_value_t = Language::Rust)]
        lang: Language,
    },
    /// Build a plugin into one .wasm file, and print its path
    Build {
        /// The directory with its plugin.toml
        #[arg(default_value = ".")]
        dir: PathBuf,
        /// Take the code from this Wasm file, which any compiler may have made
        #[arg(long, value_name = "FILE")]
        module: Option<PathBuf>,
        /// The file to write [default: DIR/NAME.wasm]
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Build a plugin whenever a file is saved, and show the series that changed
    Dev(dev::Flags),
    /// Run a plugin on a sample or a recording, and report its mistakes and its cost
    Check(check::Flags),
    /// Show a plugin's manifest, hash and permissions, without running it
    Inspect(inspect::Flags),
    /// Store a plugin in an OCI registry, and print its reference by digest
    Push {
        file: PathBuf,
        #[arg(value_name = "oci://REF")]
        reference: String,
        #[command(flatten)]
        flags: registry::Flags,
    },
    /// Fetch a plugin from an OCI registry, and print its path
    Pull {
        #[arg(value_name = "oci://REF")]
        reference: String,
        /// The file to write [default: NAME.wasm]
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
        #[command(flatten)]
        flags: registry::Flags,
    },
    /// Show the plugins that would be loaded, with their settings, and fail if any would be refused
    List(PluginFlags),
    /// List the tables and keys that plugins can read
    Readings,
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::New { name, lang } => {
            project::create(&name, lang)?;
            print_lines([format!(
                "Made {0}. Build it with `gaugelet plugin build {0}`; its README.md has the rest.",
                name.display()
            )])
        }
        Command::Build { dir, module, output } => {
            print_lines([build(&dir, module.as_deref(), output)?.display().to_string()])
        }
        Command::Check(flags) => block_on(check::run(flags)),
        Command::Dev(flags) => dev::run(flags),
        Command::Inspect(flags) => inspect::run(flags),
        Command::Push { file, reference, flags } => registry::push(&file, &reference, &flags),
        Command::Pull { reference, output, flags } => registry::pull(&reference, output, &flags),
        Command::List(flags) => block_on(list::run(flags)),
        Command::Readings => print_lines(list::readings()),
    }
}
