//! What `run` writes: the plugins' lines while the command runs, and the summary at its end.

use std::fs::{File, OpenOptions};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use gaugelet_outputs::lines::{LineWriter, to_stderr};
use gaugelet_outputs::summary::{self, Summary};
use gaugelet_outputs::text;
use gaugelet_sources::run::EngineClient;

use super::flags::Flags;
use crate::wrapper::Outcome;

pub struct Reporter<'a> {
    flags: &'a Flags,
    summary_file: Option<File>,
    pub writer: Arc<LineWriter>,
}

impl Reporter<'_> {
    /// Opens the files before the command starts, so that a wrong path does not waste a run.
    pub fn open(flags: &Flags) -> Result<Reporter<'_>> {
        let summary_file = open_to_append("--summary", flags.summary.as_deref())?;
        let writer = Arc::new(LineWriter {
            file: open_to_append("--output", flags.output.as_deref())?,
            data_on_stderr: !flags.quiet,
            notices_on_stderr: !flags.quiet,
            ..LineWriter::default()
        });
        Ok(Reporter { flags, summary_file, writer })
    }

    pub fn report(&self, method: &str, outcome: &Outcome) {
        let mut cgroup = "";
        let mut summary_set = None;
        if let Some((path, report)) = &outcome.measured {
            cgroup = path;
            for (plugin, set) in &report.sets {
                if plugin == summary::PLUGIN {
                    summary_set = Some(set.as_ref());
                } else if !self.writer.writers.lock().contains(plugin) {
                    // This plugin wrote no lines, so its last series are listed in their place.
                    self.writer.write_data(&text::listing(plugin, set));
                }
            }
        }
        let engine_client = self.unmeasured_engine_client(outcome);
        if let Some(client) = &engine_client {
            tracing::warn!(
                "the job's figures and limits leave out the containers of `{client}`; --cidfile measures a container"
            );
        }
        if self.flags.quiet && outcome.leftovers_killed > 0 {
            tracing::warn!(
                "killed what the command left running: {} of its processes",
                outcome.leftovers_killed
            );
        }
        let program = self.flags.command.first().and_then(|path| Path::new(path).file_name());
        let program = program.map(|name| name.to_string_lossy());
        self.write_summary(&Summary {
            name: self.flags.name.as_deref().or(program.as_deref()).unwrap_or(cgroup),
            method,
            cgroup: Some(cgroup).filter(|path| !path.is_empty()),
            started_at: outcome.started_at,
            wall: outcome.wall,
            exit_status: outcome.shell_status(),
            signal: outcome.status.and_then(|status| status.signal()),
            leftovers_killed: outcome.leftovers_killed,
            engine_client: engine_client.as_deref(),
            set: summary_set,
        });
    }

    /// Names a command such as `docker exec`, whose containers are outside the measured job.
    fn unmeasured_engine_client(&self, outcome: &Outcome) -> Option<String> {
        match EngineClient::parse(&self.flags.command) {
            Some(client) if !self.flags.is_watching() => Some(client.name()),
            _ => outcome.engine_client.clone(),
        }
    }

    fn write_summary(&self, summary: &Summary<'_>) {
        if !self.flags.quiet {
            to_stderr(&summary.text());
        }
        if let Some(file) = &self.summary_file {
            let line = summary.json_line();
            if let Err(error) = summary::append(file, &line) {
                tracing::warn!("cannot append to the summary file ({error}): {}", line.trim_end());
            }
        }
    }
}

fn open_to_append(flag: &str, path: Option<&Path>) -> Result<Option<File>> {
    let Some(path) = path else { return Ok(None) };
    let file = OpenOptions::new().append(true).create(true).open(path);
    file.map(Some).with_context(|| format!("{flag} {}", path.display()))
}
