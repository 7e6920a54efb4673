//! Where readings come from: the machine, the daemon's history, or a recording.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;
use gaugelet_history::{History, Query};
use gaugelet_model::snapshot::{Demand, Frames, TableName};
use gaugelet_recording::{Player, Reader, stored_table};
use gaugelet_sources::catalogue;
use gaugelet_sources::run::TargetHandle;
use gaugelet_util::time::TimeRange;

use crate::config::{CollectFlags, find_history};
use crate::history::Contents;

pub enum Input {
    Machine,
    /// Only one workload of the machine.
    Run(TargetHandle),
    /// A replay that clients see as it plays.
    ServedReplay(Replay),
    /// A replay that moves on only when every plugin has had the frame, so no plugin is ever late.
    SteppedReplay(Replay),
}

#[derive(Args, Clone, Default)]
pub struct ReplayFlags {
    /// Read the daemon's history or a recording in place of this machine
    #[arg(long, value_name = "history|FILE|demo")]
    pub replay: Option<PathBuf>,
    /// Begin at this time, such as -2h, 03:00 or 2026-03-01; without --replay, in the history
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub from: Option<String>,
    /// End at this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub to: Option<String>,
}

/// Where stored readings are.
#[derive(Clone)]
pub enum Archive {
    /// The history in this state directory.
    History(PathBuf),
    Recording(PathBuf),
}

/// Stored readings that plugins are run on.
#[derive(Clone)]
pub struct Replay {
    pub player: Player,
    /// `None` for a recording.
    pub history: Option<Contents>,
}

impl Input {
    pub fn replay(&self) -> Option<&Replay> {
        match self {
            Input::Machine | Input::Run(_) => None,
            Input::ServedReplay(replay) | Input::SteppedReplay(replay) => Some(replay),
        }
    }
}

impl ReplayFlags {
    /// `None` if the flags ask for no replay. `state_dir` and `config` are the flags of those names.
    pub fn archive(
        &self,
        state_dir: Option<&Path>,
        config: Option<&Path>,
    ) -> Result<Option<Archive>> {
        Ok(match &self.replay {
            None if self.from.is_none() && self.to.is_none() => None,
            Some(file) if file.as_os_str() != "history" => Some(Archive::Recording(file.clone())),
            _ => Some(Archive::History(find_history(state_dir, config)?)),
        })
    }

    pub fn range(&self) -> Result<TimeRange> {
        Ok(TimeRange::parse(self.from.as_deref(), self.to.as_deref())?)
    }

    pub fn open(&self, flags: &CollectFlags) -> Result<Option<Replay>> {
        let range = self.range()?;
        let archive = self.archive(flags.state_dir.as_deref(), flags.plugins.config.as_deref())?;
        let Some(archive) = archive else { return Ok(None) };
        let player = archive.play(range)?;
        let history = match &archive {
            Archive::History(state_dir) => {
                let history = History::open(state_dir, catalogue())?;
                Some(Contents::of(&history, range, player.stored().tables.clone())?)
            }
            Archive::Recording(_) => None,
        };
        Ok(Some(Replay { player, history }))
    }
}

impl Archive {
    /// A range that holds no collection is an error, here or at the first frame.
    pub fn frames(&self, range: TimeRange) -> Result<Box<dyn Frames>> {
        Ok(match self {
            Archive::History(state_dir) => history_frames(state_dir, range)?,
            Archive::Recording(file) => Box::new(Reader::open(file, catalogue())?.within(range)),
        })
    }

    pub fn play(&self, range: TimeRange) -> Result<Player> {
        match self {
            Archive::History(state_dir) => {
                let mut label = format!("the history in {}", state_dir.display());
                if range != TimeRange::default() {
                    label += &format!(", {range}");
                }
                Player::new(label, self.frames(range)?)
            }
            Archive::Recording(file) => {
                Player::of_recording(Reader::open(file, catalogue())?.within(range))
            }
        }
    }
}

impl Replay {
    pub fn demo() -> Result<Replay> {
        Ok(Replay { player: Player::of_recording(Reader::demo(catalogue())?)?, history: None })
    }

    /// Sentences on what is not stored, of a plugin's `demand` and the `labels` that it is granted.
    pub fn gaps(&self, demand: &Demand, labels: &[String]) -> Vec<String> {
        if let Some(contents) = &self.history {
            return contents.gaps(demand, labels);
        }
        // Only files can be added. Another table is left out on purpose, or is newer than the recording.
        let recorded = &self.player.stored().tables;
        let files = demand.tables.keys().filter(|name| !matches!(name, TableName::Named(_)));
        let missing =
            files.filter(|name| stored_table(recorded, name).is_none()).map(TableName::to_string);
        let missing = Vec::from_iter(missing).join(", ");
        let sentence = format!("the recording has no {missing}; `record --table` adds one");
        Vec::from_iter((!missing.is_empty()).then_some(sentence))
    }
}

fn history_frames(state_dir: &Path, range: TimeRange) -> Result<Box<dyn Frames>> {
    let history = History::open(state_dir, catalogue())?;
    let query = Query { from: range.from, to: range.to, ..Query::default() };
    let no_tables = Query { tables: Some(BTreeSet::new()), ..query.clone() };
    if history.frames(no_tables)?.next_frame()?.is_none() {
        let name = format!("the history in {}", state_dir.display());
        let span = history.span()?.with_context(|| format!("{name} has no readings yet"))?;
        let span = TimeRange { from: Some(span.from), to: Some(span.to) };
        bail!("{name} has nothing {range}; it goes {span}");
    }
    Ok(Box::new(history.frames(query)?))
}
