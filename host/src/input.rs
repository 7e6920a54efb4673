//! Where readings come from.

use std::path::Path;

use anyhow::Result;
use gaugelet_recording::{Player, Reader};
use gaugelet_sources::catalogue;
use gaugelet_sources::run::TargetHandle;

pub enum Input {
    Machine,
    /// Only one workload of the machine.
    Run(TargetHandle),
    /// A recording that clients see as it plays.
    ServedReplay(Player),
    /// A recording that moves on only when every plugin has had the frame, so no plugin is ever late.
    SteppedReplay(Player),
}

impl Input {
    pub fn player(&self) -> Option<&Player> {
        match self {
            Input::Machine | Input::Run(_) => None,
            Input::ServedReplay(player) | Input::SteppedReplay(player) => Some(player),
        }
    }
}

pub fn open_recording(file: &Path) -> Result<Player> {
    Player::new(Reader::open(file, catalogue())?)
}

pub fn open_demo() -> Result<Player> {
    Player::new(Reader::demo(catalogue())?)
}
