//! A real terminal, which is a tmux server that a test starts for itself.

use std::process::Command;

use super::common::{PrintOnFailure, eventually, stdout_of};
use super::needs;
use super::tree::Tree;

pub struct Terminal(Tree);

impl Terminal {
    /// When the command ends, the screen says so and shows the terminal's modes.
    pub fn running(command: &Command, columns: u16) -> Option<Terminal> {
        if !needs::programs(&["/usr/bin/tmux"]) {
            return None;
        }
        let terminal = Terminal(Tree::empty());
        let columns = columns.to_string();
        let mut tmux = terminal.tmux(&["new-session", "-d", "-x", &columns, "-y", "24"]);
        tmux.args(["sh", "-c", r#""$@"; echo "ended with $?"; stty -a; sleep 600"#, "sh"]);
        tmux.arg(command.get_program()).args(command.get_args());
        stdout_of(tmux.envs(command.get_envs().filter_map(|(key, value)| Some((key, value?)))));
        Some(terminal)
    }

    pub fn tmux(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("tmux");
        command.args(["-u", "-f", "/dev/null", "-S"]).arg(self.0.path("socket")).args(arguments);
        command
    }

    pub fn press(&self, keys: &[&str]) {
        stdout_of(self.tmux(&["send-keys"]).args(keys));
    }

    /// Waits until `holds` is true of the screen's lines, and returns them.
    #[track_caller]
    pub fn until(&self, what: &str, holds: impl Fn(&[String]) -> bool) -> Vec<String> {
        let mut screen = PrintOnFailure(String::new());
        let mut capture = || {
            screen.0 = stdout_of(&mut self.tmux(&["capture-pane", "-p"]));
            let lines: Vec<_> = screen.0.lines().map(str::to_owned).collect();
            holds(&lines).then_some(lines)
        };
        eventually(what, || {
            capture()?;
            // That capture may have caught a screen that was half drawn.
            std::thread::sleep(std::time::Duration::from_millis(50));
            capture()
        })
    }

    #[track_caller]
    pub fn until_text(&self, text: &str) -> Vec<String> {
        self.until(text, |lines| lines.iter().any(|line| line.contains(text)))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        drop(self.tmux(&["kill-server"]).output());
    }
}
