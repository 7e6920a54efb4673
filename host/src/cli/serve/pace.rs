//! When the daemon collects unasked: at each tick of the timer, or at each frame of a replay.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use gaugelet_collector::Collector;
use gaugelet_model::report::{Reporter, Request};
use tokio::task::block_in_place;
use tokio::time::{MissedTickBehavior, sleep};

use crate::input::Replay;

/// A replay of the history does not sit out the hours in which no daemon ran.
const MAX_HISTORY_PAUSE: Duration = Duration::from_secs(60);

pub async fn run_timer(collector: &Collector, interval: Duration) -> Infallible {
    let mut ticks = tokio::time::interval(interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    // The first collection has begun already.
    ticks.reset();
    loop {
        ticks.tick().await;
        collector.trigger(Request::TICK);
    }
}

/// Shows each frame for `pace`, or else for as long as it was recorded.
pub async fn play(
    collector: &Collector,
    Replay { player, history }: &Replay,
    pace: Option<Duration>,
) -> Result<Infallible> {
    tracing::info!("this is a replay, and not this machine: {}", player.label);
    let longest = if history.is_some() { MAX_HISTORY_PAUSE } else { Duration::MAX };
    while let Some(recorded) = player.time_to_next_frame() {
        let pause = pace.unwrap_or(recorded.min(longest));
        tokio::join!(collector.collect(Request::UNDER_WAY), sleep(pause));
        block_in_place(|| player.advance())?;
        collector.trigger(Request::FULL);
    }
    collector.collect(Request::UNDER_WAY).await;
    tracing::info!("the recording has ended; its last collection stays");
    std::future::pending().await
}
