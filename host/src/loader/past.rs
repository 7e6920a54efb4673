//! Running `summary` over stored readings, for `top` and the page. It gets an instance of its own
//! and no collector, so that no scrape waits for it.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use gaugelet_history::{History, StoredFrames};
use gaugelet_model::metrics::Owners;
use gaugelet_model::report::{Ending, Triggers};
use gaugelet_model::snapshot::{Demand, Feed, Frame, Frames};
use gaugelet_outputs::summary;
use gaugelet_outputs::usage::clock::seconds;
use gaugelet_outputs::usage::{
    Collected, Past, Query, Search, Stored, Timeline, TimelineBuilder, Times, WITH_PROCESSES,
};
use gaugelet_recording::Player;
use gaugelet_sandbox::{Collection, Cursor, Denials, Instance, PreparedPlugin};
use gaugelet_sources::catalogue;
use tokio::runtime::Handle;
use tokio::sync::OnceCell;
use tokio::task::block_in_place;

use super::compiler::PluginCompiler;
use crate::config::PluginSpec;

/// A longer recording is thinned. A sample takes about 250 bytes, and more with its processes.
const MAX_RECORDED_SAMPLES: usize = 400_000;
const PROCESS_TABLE: &str = "process:list";

pub struct StoredSummary {
    history: History,
    compiler: Arc<PluginCompiler>,
    /// It is compiled when the first query needs it.
    plugin: OnceCell<Arc<PreparedPlugin>>,
}

/// Frames that have been read already, and then the rest.
struct ReadAhead(VecDeque<Frame>, Option<StoredFrames>);

impl Frames for ReadAhead {
    fn next_frame(&mut self) -> Result<Option<Frame>> {
        match (self.0.pop_front(), &mut self.1) {
            (None, Some(rest)) => rest.next_frame(),
            (frame, _) => Ok(frame),
        }
    }
}

impl StoredSummary {
    /// Fails, with the reason, unless this user can read a history there.
    pub fn open(state_dir: &Path, compiler: Arc<PluginCompiler>) -> Result<Box<dyn Past>> {
        History::open(state_dir, catalogue())?;
        Ok(StoredSummary::at(state_dir, compiler))
    }

    /// For the daemon, whose history may not exist yet.
    pub fn at(state_dir: &Path, compiler: Arc<PluginCompiler>) -> Box<dyn Past> {
        let history = History::at(state_dir, catalogue());
        Box::new(StoredSummary { history, compiler, plugin: OnceCell::new() })
    }

    /// The first frame has been read, if there is any.
    fn frames(&self, query: &Query, demand: &Demand) -> Result<ReadAhead> {
        let mut stored = gaugelet_history::Query {
            tables: Some(demand.tables.keys().cloned().collect()),
            workloads: query.workloads.clone(),
            ..Default::default()
        };
        match query.times {
            Times::Range { from, to, step } => {
                (stored.from, stored.to) = (Some(nanos(from)), Some(nanos(to)));
                stored.step = Duration::from_secs_f64(step);
                let mut frames = self.history.frames(stored)?;
                Ok(ReadAhead(frames.next_frame()?.into_iter().collect(), Some(frames)))
            }
            Times::Last { time, count } => {
                let (mut frames, mut until) = (VecDeque::new(), nanos(time));
                while frames.len() < count
                    && let Some(frame) = self.history.frame_at(until, stored.clone())?
                {
                    until = frame.snapshot.unix_nanos.saturating_sub(1);
                    frames.push_front(frame);
                }
                Ok(ReadAhead(frames, None))
            }
        }
    }

    async fn run(
        &self,
        query: &Query,
        each: &mut dyn FnMut(Collected) -> Result<()>,
    ) -> Result<()> {
        let instance =
            start(self.plugin.get_or_try_init(|| compile(&self.compiler)).await?).await?;
        let mut demand = Demand::clone(&instance.demand());
        demand.tables.retain(|name, _| query.has_processes || name.to_string() != PROCESS_TABLE);
        let frames = self.frames(query, &demand)?;
        if frames.0.is_empty() {
            return Ok(());
        }
        let player = Player::new("the history".to_owned(), Box::new(frames))?;
        summarise(instance, &demand, player, each).await
    }
}

/// Rounded up, since seconds in an `f64` are less exact, and a frame's own time must find it.
fn nanos(seconds: f64) -> u64 {
    ((seconds * 1e9) as u64).saturating_add(1000)
}

impl Past for StoredSummary {
    fn span(&self) -> Result<Option<[f64; 2]>> {
        Ok(self.history.span()?.map(|span| [span.from, span.to].map(seconds)))
    }

    fn search(&self, search: &Search) -> Result<Vec<Stored>> {
        let found = self.history.workloads(&gaugelet_history::Search {
            attributes: search.attributes.clone(),
            from: search.from.map(nanos),
            to: search.to.map(nanos),
            only_ended: search.only_ended,
            limit: search.limit,
            ..Default::default()
        })?;
        let found = found.into_iter().map(|stored| Stored {
            workload: stored.workload,
            first_seen: seconds(stored.first_seen),
            ended: stored.ended.map(seconds),
        });
        Ok(found.collect())
    }

    fn replay(&self, query: &Query, each: &mut dyn FnMut(Collected) -> Result<()>) -> Result<()> {
        block_in_place(|| Handle::current().block_on(self.run(query, each)))
    }
}

/// A recording has no index, so all of it is read at the start.
pub async fn summarise_recording(
    player: Player,
    compiler: &Arc<PluginCompiler>,
) -> Result<Timeline> {
    let instance = start(&compile(compiler).await?).await?;
    let demand = instance.demand();
    let mut builder = TimelineBuilder::new(MAX_RECORDED_SAMPLES);
    let mut add = |collected| {
        builder.add(&collected);
        Ok(())
    };
    summarise(instance, &demand, player, &mut add).await?;
    Ok(builder.finish())
}

async fn compile(compiler: &Arc<PluginCompiler>) -> Result<Arc<PreparedPlugin>> {
    compiler.prepare(PluginSpec::bundled(summary::PLUGIN, WITH_PROCESSES)?).await
}

async fn start(plugin: &Arc<PreparedPlugin>) -> Result<Instance> {
    Ok(Instance::start(plugin, &Owners::default(), &Denials::new(&plugin.name)).await?)
}

async fn summarise(
    mut instance: Instance,
    demand: &Demand,
    mut player: Player,
    each: &mut dyn FnMut(Collected) -> Result<()>,
) -> Result<()> {
    let mut cursor = Cursor::default();
    loop {
        let (snapshot, ended) = player.read(demand.clone());
        let (unix_nanos, workloads) = (snapshot.unix_nanos, snapshot.workloads.clone());
        let gone = ended.iter().flat_map(|ended| &ended.workloads);
        let endings = gone.map(|one| Ending { workload: one.clone(), unix_nanos }).collect();
        let collection = Collection {
            snapshot: Arc::new(snapshot),
            ended: Vec::from_iter(ended.map(Arc::new)),
            held_back: Vec::new(),
            triggers: Triggers::REQUEST,
            read_at: Instant::now(),
        };
        let (set, _) = instance.collect(collection, &mut cursor).await?;
        each(Collected { time: seconds(unix_nanos), workloads, endings, set: Some(set.into()) })?;
        if !player.advance()? {
            return Ok(());
        }
    }
}
