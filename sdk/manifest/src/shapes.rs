//! Finding a key in the text of a file outside the cgroups.
//!
//! ```text
//! 0.21 0.37 0.39 1/719 19737         "#0", "#1", ...
//! MemFree:   8034 kB                 "MemFree", "MemFree#1", "MemFree#text"
//! some avg10=0.00 total=7            "some.total"
//! TCP: inuse 4 orphan 0              "TCP.inuse"
//! Tcp: ActiveOpens CurrEstab         "Tcp.ActiveOpens", from the line below it
//! ```

/// The fields of `/proc/PID/stat` that follow the name, as proc_pid_stat(5) calls them.
#[rustfmt::skip]
const STAT_FIELDS: [&str; 50] = [
    "state", "ppid", "pgrp", "session", "tty_nr", "tpgid", "flags", "minflt", "cminflt", "majflt",
    "cmajflt", "utime", "stime", "cutime", "cstime", "priority", "nice", "num_threads",
    "itrealvalue", "starttime", "vsize", "rss", "rsslim", "startcode", "endcode", "startstack",
    "kstkesp", "kstkeip", "signal", "blocked", "sigignore", "sigcatch", "wchan", "nswap", "cnswap",
    "exit_signal", "processor", "rt_priority", "policy", "delayacct_blkio_ticks", "guest_time",
    "cguest_time", "start_data", "end_data", "start_brk", "arg_start", "arg_end", "env_start",
    "env_end", "exit_code",
];

/// The key whose rows are all the named values of a file.
pub const EACH_VALUE: &str = "#value";

#[derive(Debug, PartialEq)]
pub enum Found<'a> {
    /// It may be a number.
    Word(&'a str),
    Text(&'a str),
    Count(usize),
}

pub struct FileText<'a> {
    text: &'a str,
    is_process_stat: bool,
}

impl<'a> FileText<'a> {
    pub fn new(table: &str, text: &'a str) -> FileText<'a> {
        FileText { text, is_process_stat: table == "pid:stat" }
    }

    pub fn get(&self, key: &str) -> Option<Found<'a>> {
        let (name, part) =
            key.rsplit_once('#').map_or((key, None), |(name, part)| (name, Some(part)));
        if name.is_empty() {
            return part
                .map_or(Some(Found::Word(self.text.trim())), |part| part_of(self.text, part));
        }
        let is_candidate = |line: &&str| line.trim_start().starts_with(name);
        let lines = self.text.lines().filter(is_candidate).map(split_line);
        match lines.into_iter().find(|(own, _)| *own == name) {
            Some((_, rest)) if !self.is_process_stat => part_of(rest, part.unwrap_or("0")),
            _ if part.is_none() && (self.is_process_stat || name.contains('.')) => {
                let value = self.values().into_iter().find(|(own, _)| own == name);
                value.map(|(_, word)| Found::Word(word))
            }
            _ => None,
        }
    }

    /// Every named value, under the key that finds it.
    pub fn values(&self) -> Vec<(String, &'a str)> {
        if self.is_process_stat {
            return stat_values(self.text).unwrap_or_default();
        }
        let mut values = Vec::new();
        let mut lines = self.text.lines().map(split_line).peekable();
        while let Some((name, rest)) = lines.next() {
            let words: Vec<_> = rest.split_ascii_whitespace().collect();
            let nested = |(inner, word): (&str, &'a str)| (format!("{name}.{inner}"), word);
            let is_header = words.len() > 1 && !words.iter().any(|word| is_number(word));
            let are_pairs = words.len() % 2 == 0
                && words.chunks(2).all(|pair| !is_number(pair[0]) && is_number(pair[1]));
            if words.iter().all(|word| word.contains('=')) {
                values.extend(words.iter().filter_map(|word| word.split_once('=')).map(nested));
            } else if let Some((_, below)) = lines.next_if(|(next, _)| is_header && *next == name) {
                values.extend(words.into_iter().zip(below.split_ascii_whitespace()).map(nested));
            } else if are_pairs {
                values.extend(words.chunks(2).map(|pair| nested((pair[0], pair[1]))));
            } else {
                values.push((name.to_owned(), words[0]));
            }
        }
        values
    }
}

/// The sub-key of the row that [`EACH_VALUE`] has for one key of the file in the row `matched`.
pub fn row_of_value(matched: &str, key: &str) -> String {
    if matched.is_empty() { key.to_owned() } else { format!("{matched}/{key}") }
}

/// The number in a word such as `0x1303`.
pub fn hexadecimal(word: &str) -> Option<u64> {
    u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()
}

fn is_number(word: &str) -> bool {
    word.strip_prefix('-').unwrap_or(word).starts_with(|first: char| first.is_ascii_digit())
}

fn part_of<'a>(text: &'a str, part: &str) -> Option<Found<'a>> {
    let mut words = text.split_ascii_whitespace();
    match part {
        "text" => Some(Found::Text(text)),
        "lines" => Some(Found::Count(text.lines().count())),
        "count" => Some(Found::Count(words.count())),
        index => words.nth(index.parse().ok()?).map(Found::Word),
    }
}

/// A line's name, and the rest of it. A name has spaces only before a colon, or in a table such as
/// a process's `limits`, whose columns are two spaces apart.
fn split_line(line: &str) -> (&str, &str) {
    let line = line.trim();
    let is_end = |character: char| character.is_ascii_whitespace() || character == '=';
    let first_end = line.find(is_end).unwrap_or(line.len());
    let is_words = |head: &str| head.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b' ');
    let after_colon = line
        .match_indices(':')
        .map(|(at, _)| at + 1)
        .find(|end| line[*end..].chars().next().is_none_or(|next| next.is_ascii_whitespace()));
    let end = if line[first_end..].starts_with('=') {
        first_end
    } else {
        after_colon.or(line.find("  ").filter(|at| is_words(&line[..*at]))).unwrap_or(first_end)
    };
    let (name, rest) = line.split_at(end);
    let rest = rest.trim_start();
    (name.trim_end_matches(':').trim_end(), rest.strip_prefix('=').unwrap_or(rest).trim_start())
}

/// A process chooses its name, which can hold spaces and brackets.
fn stat_values(text: &str) -> Option<Vec<(String, &str)>> {
    let (head, fields) = text.rsplit_once(") ")?;
    let (pid, name) = head.split_once(" (")?;
    let fields = STAT_FIELDS.into_iter().zip(fields.split_ascii_whitespace());
    let all = [("pid", pid), ("comm", name)].into_iter().chain(fields);
    Some(all.map(|(key, word)| (key.to_owned(), word)).collect())
}

#[cfg(test)]
mod tests {
    use super::Found::{Count, Text, Word};
    use super::*;

    #[test]
    fn each_known_shape_gives_its_keys() {
        let snmp = "Ip: Forwarding DefaultTTL\nIp: 1 64\nTcp: MaxConn ActiveOpens\nTcp: -1 3556";
        let limits =
            "Limit           Soft Limit  Hard Limit\nMax open files  1024  unlimited  files";
        for (text, key, expected) in [
            ("1500", "", Some(Word("1500"))),
            ("0.21 0.37 0.39 1/719", "#1", Some(Word("0.37"))),
            ("0.21 0.37", "#2", None),
            ("a b\nc", "#count", Some(Count(3))),
            ("a b\nc", "#lines", Some(Count(2))),
            ("Active(anon): 3 kB\nActive:  7 kB", "Active", Some(Word("7"))),
            ("Node 0 MemFree:  8 kB", "Node 0 MemFree", Some(Word("8"))),
            ("cpu  1 2 3\ncpu0 4 5 6", "cpu0#2", Some(Word("6"))),
            ("model name\t: Xeon (R) 2", "model name#text", Some(Text("Xeon (R) 2"))),
            (
                "DRIVER=i915\nPCI_SLOT_NAME=0000:0b:00.0",
                "PCI_SLOT_NAME",
                Some(Word("0000:0b:00.0")),
            ),
            ("NAME=a: b", "NAME#text", Some(Text("a: b"))),
            ("some avg10=0.00 total=7\nfull avg10=0.00 total=5", "full.total", Some(Word("5"))),
            ("sockets: used 229\nTCP: inuse 4 tw 9", "TCP.tw", Some(Word("9"))),
            (snmp, "Tcp.ActiveOpens", Some(Word("3556"))),
            (snmp, "Tcp.Forwarding", None),
            (limits, "Max open files#1", Some(Word("unlimited"))),
        ] {
            assert_eq!(FileText::new("file:/x", text).get(key), expected, "`{key}` of {text}");
        }
    }

    #[test]
    fn a_process_cannot_forge_a_field_with_its_name() {
        let stat = FileText::new("pid:stat", "7 (a\nutime 9) R) S 1 7 7 0 -1 0 0 0 0 0 42 5");
        assert_eq!(stat.get("utime"), Some(Word("42")));
        assert_eq!(stat.get("comm"), Some(Word("a\nutime 9) R")));
    }
}
