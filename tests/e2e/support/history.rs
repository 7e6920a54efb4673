//! A state directory, with daemons that keep history in it and commands that read it.

use std::process::Command;

use rustix::process::Signal;

use super::binary::{Daemon, collecting, gaugelet};
use super::common::stdout_of;
use super::tree::Tree;

pub struct Kept {
    pub tree: Tree,
    pub state_dir: String,
}

impl Kept {
    pub fn new() -> Kept {
        let tree = Tree::empty();
        Kept { state_dir: format!("{}/state", tree.root()), tree }
    }

    /// A daemon with a quick timer, and these lines as its config.
    pub fn serve(&self, config: &str, flags: &[&str]) -> Daemon {
        let config = self.tree.write("config.toml", config);
        let own = ["--state-dir", &self.state_dir, "--config", &config, "--interval", "100ms"];
        Daemon::start(&[&own, flags].concat())
    }

    pub fn once(&self, flags: &[&str]) -> Command {
        collecting(&["once", "--replay", "history", "--state-dir", &self.state_dir], flags)
    }

    /// The lines of a recording that is cut out of the history with these flags.
    pub fn cut(&self, flags: &[&str]) -> String {
        let file = format!("{}/cut", self.tree.root());
        let record = ["record", &file, "--from", "-1h", "--state-dir", &self.state_dir];
        stdout_of(gaugelet(&record).args(flags));
        stdout_of(Command::new("gzip").args(["-dc", &file]))
    }
}

/// Waits until a tick that began after this call has been stored.
pub fn let_timer_tick(daemon: &Daemon) {
    let_rise(daemon, "gaugelet_history_frames_total");
}

/// Waits until a counter of ticks has risen by more than those that can be under way.
pub fn let_rise(daemon: &Daemon, counter: &str) {
    let before = daemon.scrape().value(counter);
    daemon.scrape_until("the timer has ticked", |scrape| scrape.value(counter) >= before + 3.0);
}

/// Stops the daemon cleanly, and returns its log.
pub fn stop(daemon: Daemon) -> String {
    let (status, log) = daemon.stop(Signal::TERM);
    assert!(status.success(), "{log}");
    log
}
