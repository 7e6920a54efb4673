//! A file for node_exporter's textfile collector, which a reader never finds half written.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

pub struct Textfile(PathBuf);

impl Textfile {
    /// Fails if it could not be written.
    pub fn new(file: &Path) -> Result<Textfile> {
        let textfile = Textfile(file.to_owned());
        ensure!(
            file.extension().is_some_and(|extension| extension == "prom"),
            "{}: node_exporter reads only files that end in .prom",
            file.display()
        );
        ensure!(!file.is_dir(), "{}: it is a directory", file.display());
        textfile.draft()?;
        Ok(textfile)
    }

    pub fn write(&self, text: &[u8]) -> Result<()> {
        let mut draft = self.draft()?;
        draft.write_all(text).with_context(|| self.complaint())?;
        // node_exporter runs as another user.
        draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
        draft.persist(&self.0).map_err(|error| error.error).with_context(|| self.complaint())?;
        Ok(())
    }

    /// Its name does not end in `.prom`, so node_exporter passes over it.
    fn draft(&self) -> Result<NamedTempFile> {
        let directory = self.0.parent().filter(|parent| !parent.as_os_str().is_empty());
        let made = NamedTempFile::with_prefix_in(".gaugelet-", directory.unwrap_or(Path::new(".")));
        // The error would name the draft, whose name differs each time.
        made.map_err(|error| std::io::Error::from(error.kind())).with_context(|| self.complaint())
    }

    fn complaint(&self) -> String {
        format!("cannot write {}", self.0.display())
    }
}
