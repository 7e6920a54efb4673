//! The flags of crunchstat's three versions. They are parsed by Go's rules: a flag has one dash or
//! two, its value follows `=` or a space, and flags end at the first word that is not one.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use gaugelet_manifest::units;

pub const USAGE: &str = "\
Usage: crunchstat [flags] program [args...]
  -poll N|DURATION           time between samples; a bare number is milliseconds
  -cgroup-root DIR           where the controllers are mounted; selects the standalone behaviour
  -cgroup-parent DIR         the directory that holds the cgroup
  -cgroup-path DIR           the cgroup's directory
  -cgroup-cid FILE           a file that will hold the cgroup's name
  -wait SECONDS              how long to wait for that file, without -cgroup-root (default 5)
  -signal-on-dead-ppid N     signal for the program when our parent ends (default 15 with -cgroup-root)
  -ppid-check-interval TIME  how often to check for that (default 1s)
  -dump DIR                  copy the files in use into DIR
  -debug                     name each file that is passed over
  -version                   print the version
";

/// The release of crunchstat to imitate. The flags that are given select it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    /// Selected by `-cgroup-parent`, `-cgroup-path` or `-cgroup-cid`, with no `-cgroup-root`.
    Of2014,
    /// Selected by `-cgroup-root`.
    Standalone,
    /// Selected by no cgroup flag. It measures the cgroups that the command inherits.
    Current,
}

#[derive(Debug, Default)]
pub struct Flags {
    /// Zero selects the default.
    poll: Duration,
    pub cgroup_root: Option<PathBuf>,
    pub cgroup_parent: Option<PathBuf>,
    pub cgroup_path: Option<PathBuf>,
    pub cgroup_cid: Option<PathBuf>,
    pub wait: Option<Duration>,
    pub signal_on_dead_ppid: Option<i32>,
    pub ppid_check_interval: Option<Duration>,
    pub dump: Option<PathBuf>,
    pub debug: bool,
    pub version: bool,
    pub help: bool,
    pub command: Vec<OsString>,
}

impl Flags {
    pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Flags> {
        let mut flags = Flags::default();
        let mut arguments = arguments.into_iter().peekable();
        let is_flag = |word: &OsString| word.len() > 1 && word.as_encoded_bytes()[0] == b'-';
        while let Some(word) = arguments.next_if(is_flag) {
            let word = word.to_string_lossy();
            if word == "--" {
                break;
            }
            let flag = word.strip_prefix("--").unwrap_or(&word[1..]);
            match flag.split_once('=') {
                Some((name, value)) => flags.set(name, Some(value), &mut arguments)?,
                None => flags.set(flag, None, &mut arguments)?,
            }
        }
        flags.command = arguments.collect();
        Ok(flags)
    }

    /// `attached` is the text after `=`. Without it, any flag but a boolean takes the next of `rest`.
    fn set(
        &mut self,
        name: &str,
        attached: Option<&str>,
        rest: &mut impl Iterator<Item = OsString>,
    ) -> Result<()> {
        let mut value = || {
            let value = attached.map(OsString::from).or_else(|| rest.next());
            value.with_context(|| format!("flag needs an argument: -{name}"))
        };
        let switch = || parse_value(name, attached.unwrap_or("true").into(), parse_bool);
        match name {
            "cgroup-root" => self.cgroup_root = Some(value()?.into()),
            "cgroup-parent" => self.cgroup_parent = Some(value()?.into()),
            "cgroup-path" => self.cgroup_path = Some(value()?.into()),
            "cgroup-cid" => self.cgroup_cid = Some(value()?.into()),
            "dump" => self.dump = Some(value()?.into()),
            "poll" => self.poll = parse_value(name, value()?, |text| parse_duration(text, "ms"))?,
            "wait" => {
                self.wait = Some(parse_value(name, value()?, |text| parse_duration(text, "s"))?);
            }
            "ppid-check-interval" => {
                let positive = |text: &str| parse_duration(text, "").filter(|time| !time.is_zero());
                self.ppid_check_interval = Some(parse_value(name, value()?, positive)?);
            }
            "signal-on-dead-ppid" => {
                let signal = |text: &str| text.parse().ok().filter(|signal| *signal >= 0);
                self.signal_on_dead_ppid = Some(parse_value(name, value()?, signal)?);
            }
            "debug" => self.debug = switch()?,
            "version" => self.version = switch()?,
            "h" | "help" => self.help = true,
            _ => bail!("flag provided but not defined: -{name}"),
        }
        Ok(())
    }

    pub fn behaviour(&self) -> Version {
        let cgroup_flags = [&self.cgroup_parent, &self.cgroup_path, &self.cgroup_cid];
        if self.cgroup_root.is_some() {
            Version::Standalone
        } else if cgroup_flags.iter().any(|flag| flag.is_some()) {
            Version::Of2014
        } else {
            Version::Current
        }
    }

    pub fn poll(&self) -> Duration {
        match self.behaviour() {
            _ if !self.poll.is_zero() => self.poll,
            Version::Current => Duration::from_secs(10),
            Version::Of2014 | Version::Standalone => Duration::from_secs(1),
        }
    }
}

/// Go treats a flag whose value is empty as not set.
pub fn non_empty(flag: &Option<PathBuf>) -> Option<&Path> {
    flag.as_deref().filter(|path| !path.as_os_str().is_empty())
}

fn parse_value<T>(name: &str, value: OsString, parse: impl Fn(&str) -> Option<T>) -> Result<T> {
    let parsed = value.to_str().and_then(parse);
    parsed.with_context(|| format!("invalid value {value:?} for flag -{name}"))
}

/// A bare number has `default_unit`. A negative duration counts as zero.
fn parse_duration(text: &str, default_unit: &str) -> Option<Duration> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let unit = if unsigned.bytes().all(|byte| byte.is_ascii_digit()) { default_unit } else { "" };
    let duration = units::parse_duration(&format!("{unsigned}{unit}")).ok()?;
    Some(if text.starts_with('-') { Duration::ZERO } else { duration })
}

fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Flags> {
        Flags::parse(line.split_whitespace().map(OsString::from))
    }

    #[test]
    fn flags_follow_gos_rules_and_pick_the_version() {
        for (line, version, poll_millis, command) in [
            ("sh -poll 5", Version::Current, 10_000, "sh -poll 5"),
            ("-poll 250 -- -x", Version::Current, 250, "-x"),
            ("--poll=1m30s -debug - a", Version::Current, 90_000, "- a"),
            ("-poll 1.5s -wait 3 a", Version::Current, 1500, "a"),
            ("-poll -1s -debug=false a", Version::Current, 10_000, "a"),
            ("-cgroup-cid f", Version::Of2014, 1000, ""),
            ("-cgroup-cid f --cgroup-root /r -poll=0 a", Version::Standalone, 1000, "a"),
        ] {
            let flags = parse(line).unwrap();
            assert_eq!(
                (flags.behaviour(), flags.poll().as_millis()),
                (version, poll_millis),
                "{line}"
            );
            assert_eq!(flags.command.join(" ".as_ref()), command);
        }
        for line in [
            "-nope",
            "---poll 1",
            "-poll",
            "-poll soon",
            "-poll=",
            "-debug=maybe",
            "-signal-on-dead-ppid -1",
        ] {
            assert!(parse(line).is_err(), "{line}");
        }
    }
}
