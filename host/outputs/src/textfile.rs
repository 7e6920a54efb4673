//! A file for node_exporter's textfile collector, which a reader never finds half written.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

#[derive(Clone)]
pub struct Textfile(PathBuf);

impl Textfile {
    /// Fails if the file could not be written, so that a wrong path is found at start.
    pub fn new(file: &Path) -> Result<Textfile> {
        ensure!(
            file.extension().is_some_and(|extension| extension == "prom"),
            "{}: node_exporter reads only files that end in .prom",
            file.display()
        );
        ensure!(!file.is_dir(), "{}: it is a directory", file.display());
        let textfile = Textfile(file.to_owned());
        textfile.create_temporary().with_context(|| textfile.error_context())?;
        Ok(textfile)
    }

    pub fn write(&self, text: &[u8]) -> Result<()> {
        self.replace(text).with_context(|| self.error_context())
    }

    fn replace(&self, text: &[u8]) -> io::Result<()> {
        let mut temporary = self.create_temporary()?;
        temporary.write_all(text)?;
        // node_exporter runs as another user.
        temporary.as_file().set_permissions(Permissions::from_mode(0o644))?;
        temporary.persist(&self.0)?;
        Ok(())
    }

    /// The temporary file's name does not end in `.prom`, so node_exporter ignores it.
    fn create_temporary(&self) -> io::Result<NamedTempFile> {
        let directory = self.0.parent().filter(|parent| !parent.as_os_str().is_empty());
        let created =
            NamedTempFile::with_prefix_in(".gaugelet-", directory.unwrap_or(Path::new(".")));
        // The full error has the random name, so one fault would read differently each time.
        created.map_err(|error| error.kind().into())
    }

    fn error_context(&self) -> String {
        format!("cannot write {}", self.0.display())
    }
}
