//! The flags of crunchstat's three versions, by Go's rules: one dash or two, `-f=v` or `-f v`, and none
//! after the first other word.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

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

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    Of2014,
    Standalone,
    Current,
}

#[derive(Debug, Default)]
pub struct Flags {
    /// Zero stands for any that is not above it.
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
    pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Flags, String> {
        let (mut flags, mut arguments) = (Flags::default(), arguments.into_iter().peekable());
        while let Some(word) =
            arguments.next_if(|word| word.len() > 1 && word.as_encoded_bytes()[0] == b'-')
        {
            let word = word.to_string_lossy();
            if word == "--" {
                break;
            }
            let flag = word.strip_prefix("--").unwrap_or(&word[1..]);
            let (name, attached) =
                flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
            let mut value = || {
                attached
                    .map(OsString::from)
                    .or_else(|| arguments.next())
                    .ok_or_else(|| format!("flag needs an argument: -{name}"))
            };
            match name {
                "cgroup-root" => flags.cgroup_root = Some(value()?.into()),
                "cgroup-parent" => flags.cgroup_parent = Some(value()?.into()),
                "cgroup-path" => flags.cgroup_path = Some(value()?.into()),
                "cgroup-cid" => flags.cgroup_cid = Some(value()?.into()),
                "dump" => flags.dump = Some(value()?.into()),
                "poll" => flags.poll = read(name, value()?, |text| duration(text, "ms"))?,
                "wait" => flags.wait = Some(read(name, value()?, |text| duration(text, "s"))?),
                "ppid-check-interval" => {
                    flags.ppid_check_interval = Some(read(name, value()?, |text| {
                        duration(text, "").filter(|time| !time.is_zero())
                    })?)
                }
                "signal-on-dead-ppid" => {
                    flags.signal_on_dead_ppid = Some(read(name, value()?, |text| {
                        text.parse().ok().filter(|signal| *signal >= 0)
                    })?)
                }
                "debug" => flags.debug = read(name, attached.unwrap_or("true").into(), boolean)?,
                "version" => {
                    flags.version = read(name, attached.unwrap_or("true").into(), boolean)?
                }
                "h" | "help" => flags.help = true,
                _ => return Err(format!("flag provided but not defined: -{name}")),
            }
        }
        flags.command = arguments.collect();
        Ok(flags)
    }

    pub fn behaviour(&self) -> Version {
        match (&self.cgroup_root, [&self.cgroup_parent, &self.cgroup_path, &self.cgroup_cid]) {
            (Some(_), _) => Version::Standalone,
            (None, [None, None, None]) => Version::Current,
            (None, _) => Version::Of2014,
        }
    }

    pub fn poll(&self) -> Duration {
        let default =
            Duration::from_secs(if self.behaviour() == Version::Current { 10 } else { 1 });
        if self.poll.is_zero() { default } else { self.poll }
    }
}

fn read<T>(name: &str, value: OsString, parse: impl Fn(&str) -> Option<T>) -> Result<T, String> {
    value
        .to_str()
        .and_then(parse)
        .ok_or_else(|| format!("invalid value {value:?} for flag -{name}"))
}

/// A bare number has the unit `bare`. A negative time is zero.
fn duration(text: &str, bare: &str) -> Option<Duration> {
    let size = text.strip_prefix(['-', '+']).unwrap_or(text);
    let unit = if size.bytes().all(|byte| byte.is_ascii_digit()) { bare } else { "" };
    units::parse_duration(&format!("{size}{unit}"))
        .ok()
        .map(|time| if text.starts_with('-') { Duration::ZERO } else { time })
}

fn boolean(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Flags, String> {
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

    #[test]
    fn fuzz_flags() {
        gaugelet_util::fuzz::text(&["--poll=1m30s -debug -wait 3 -cgroup-root /r -- a"], |line| {
            drop(parse(line))
        });
    }
}
