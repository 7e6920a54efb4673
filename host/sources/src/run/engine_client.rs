//! Recognising the command line of a container engine's client. The engine starts the containers in
//! cgroups of its own choosing, so they are no part of the client's job.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

const ENGINES: [&str; 6] =
    ["docker", "podman", "podman-remote", "nerdctl", "docker-compose", "podman-compose"];
/// Programs that run the rest of their command line, on this machine.
const LAUNCHERS: [&str; 10] =
    ["sudo", "doas", "env", "nice", "ionice", "nohup", "setsid", "stdbuf", "time", "timeout"];
/// The verbs whose work is done in containers.
const VERBS: [&str; 7] = ["run", "exec", "start", "build", "buildx", "compose", "up"];
/// The words that may come before a verb, as in `docker container run`.
const GROUPS: [&str; 3] = ["container", "image", "builder"];
/// The options before the verb that take no value.
const SWITCHES: [&str; 10] = [
    "-D",
    "--debug",
    "--debug-full",
    "--tls",
    "--tlsverify",
    "-r",
    "--remote",
    "--noout",
    "--syslog",
    "--transient-store",
];

/// The long options of `run` that take no value.
const RUN_SWITCHES: [&str; 16] = [
    "--detach",
    "--env-host",
    "--init",
    "--interactive",
    "--no-healthcheck",
    "--no-hosts",
    "--oom-kill-disable",
    "--privileged",
    "--publish-all",
    "--quiet",
    "--read-only",
    "--replace",
    "--rm",
    "--rmi",
    "--sig-proxy",
    "--tty",
];
/// The short options of `run` that take no value. They can be joined, as in `-it`.
const RUN_SHORT_SWITCHES: &str = "ditPq";
/// The launchers' options whose value is a word, such as a user or a signal.
const LAUNCHER_OPTIONS: [&str; 14] = [
    "-u", "-g", "-c", "-C", "-D", "-s", "-f", "-o", "-e", "--user", "--group", "--chdir",
    "--signal", "--unset",
];

pub struct EngineClient<'a> {
    words: &'a [OsString],
    engine: &'static str,
    verb: &'static str,
    /// Where the verb's own arguments begin in `words`.
    arguments_start: usize,
}

pub(super) fn is_engine(program: &str) -> bool {
    ENGINES.contains(&program)
}

fn match_program(names: &[&'static str], word: &OsStr) -> Option<&'static str> {
    let program = Path::new(word).file_name()?;
    names.iter().copied().find(|name| program == *name)
}

impl<'a> EngineClient<'a> {
    pub fn parse(words: &'a [OsString]) -> Option<EngineClient<'a>> {
        let (engine, engine_index) = find_engine(words)?;
        let mut rest = words.iter().enumerate().skip(engine_index + 1);
        loop {
            let (at, word) = rest.next()?;
            let word = word.to_string_lossy();
            if !word.starts_with('-') && !GROUPS.contains(&word.as_ref()) {
                let verb = VERBS.into_iter().find(|verb| word == *verb)?;
                return Some(EngineClient { words, engine, verb, arguments_start: at + 1 });
            }
            let has_attached_value =
                word.contains('=') || (!word.starts_with("--") && word.len() > 2);
            if word.starts_with('-') && !has_attached_value && !SWITCHES.contains(&word.as_ref()) {
                rest.next();
            }
        }
    }

    /// The engine and the verb, such as `docker run`.
    pub fn name(&self) -> String {
        format!("{} {}", self.engine, self.verb)
    }

    /// Whether the command runs one new container to its end, and can write the id to a file.
    pub fn takes_cidfile(&self) -> bool {
        let detaches = |word: &OsString| {
            let word = word.to_string_lossy();
            matches!(&*word, "--detach" | "--detach=true")
                || (is_short_switches(&word) && word.contains('d'))
        };
        self.verb == "run"
            && !self.engine.ends_with("-compose")
            && !self.run_options().iter().any(detaches)
    }

    /// The words before the image. The words after the image are the container's own command.
    fn run_options(&self) -> &'a [OsString] {
        let arguments = &self.words[self.arguments_start..];
        let mut end = 0;
        while let Some(word) = arguments.get(end).map(|word| word.to_string_lossy()) {
            if !word.starts_with('-') || word == "--" {
                break;
            }
            let is_one_word = word.contains('=')
                || RUN_SWITCHES.contains(&word.as_ref())
                || is_short_switches(&word)
                || (!word.starts_with("--") && word.len() > 2);
            end += if is_one_word { 1 } else { 2 };
        }
        &arguments[..end.min(arguments.len())]
    }

    pub fn cidfile(&self) -> Option<PathBuf> {
        let arguments = self.run_options();
        arguments.iter().enumerate().find_map(|(at, word)| match word.to_str()? {
            "--cidfile" => arguments.get(at + 1).map(PathBuf::from),
            other => other.strip_prefix("--cidfile=").map(PathBuf::from),
        })
    }

    pub fn with_cidfile(&self, cidfile: &Path) -> Vec<OsString> {
        let (start, arguments) = self.words.split_at(self.arguments_start);
        [start, &["--cidfile".into(), cidfile.into()], arguments].concat()
    }
}

fn is_short_switches(word: &str) -> bool {
    word.strip_prefix('-')
        .is_some_and(|letters| letters.chars().all(|letter| RUN_SHORT_SWITCHES.contains(letter)))
}

/// The engine's name and its position in `words`, if nothing but launchers and their options come before it.
fn find_engine(words: &[OsString]) -> Option<(&'static str, usize)> {
    let mut follows_option = false;
    for (at, word) in words.iter().enumerate() {
        if let Some(engine) = match_program(&ENGINES, word) {
            return Some((engine, at));
        }
        let text = word.to_string_lossy();
        // A launcher's arguments look like `-n`, `HOME=/` and `10m`.
        let is_argument = follows_option
            || text.contains('=')
            || text.starts_with(|first: char| first == '-' || first.is_ascii_digit());
        if match_program(&LAUNCHERS, word).is_none() && (at == 0 || !is_argument) {
            return None;
        }
        follows_option = LAUNCHER_OPTIONS.contains(&text.as_ref());
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(OsString::from).collect()
    }

    #[test]
    fn a_client_is_found_behind_launchers_and_options_and_nowhere_else() {
        for (line, expected) in [
            ("docker run --rm image", Some("docker run")),
            ("/usr/bin/podman --root /r --syslog container run image", Some("podman run")),
            ("sudo -u ci env A=1 timeout 10m docker -Hunix:///s run image", Some("docker run")),
            ("docker -D compose run web", Some("docker compose")),
            ("docker-compose -f ci.yml up", Some("docker-compose up")),
            ("docker image build .", Some("docker build")),
            ("docker --context run ps", None),
            ("docker images run", None),
            ("echo docker run image", None),
            ("sudo ssh node docker run image", None),
            ("sudo -E make docker run", None),
            ("docker", None),
        ] {
            let name = EngineClient::parse(&words(line)).map(|client| client.name());
            assert_eq!(name.as_deref(), expected, "{line}");
        }
    }

    #[test]
    fn only_the_words_before_the_image_are_the_clients() {
        for (line, cidfile, waits) in [
            ("docker run --rm -it -e A -m1g --cidfile a image", Some("a"), true),
            ("docker run --name web --cidfile=a image", Some("a"), true),
            ("docker run --rm image tool --cidfile a -d", None, true),
            ("docker run -p 80:80 -itd image", None, false),
            ("podman run --detach image", None, false),
        ] {
            let words = words(line);
            let client = EngineClient::parse(&words).unwrap();
            assert_eq!(client.cidfile(), cidfile.map(PathBuf::from), "{line}");
            assert_eq!(client.takes_cidfile(), waits, "{line}");
        }
    }
}
