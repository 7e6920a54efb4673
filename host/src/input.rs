//! Where readings come from.

use gaugelet_recording::Player;
use gaugelet_sources::watch::Watch;

/// What the plugins are shown.
pub enum Input {
    Machine,
    /// Only one workload of the machine.
    Watched(Watch),
    Recorded(Player),
}
