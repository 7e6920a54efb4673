//! Puts `team` on other plugins' series, from a file that the site keeps:
//!
//! ```text
//! # The first line that matches wins.
//! web-*                          shop
//! /system.slice/backup.service   platform
//! ```

use gaugelet_sdk::{
    Output, PerWorkload, Plugin, Reading, Result, Setup, Snapshot, Workload, WorkloadLabel,
};

#[derive(serde::Deserialize)]
struct Settings {
    table: String,
}

struct Owners {
    path: String,
    file: Reading<str>,
    team: WorkloadLabel,
    /// The file as it was last read, and its patterns, each with a team.
    text: String,
    rules: Vec<(String, String)>,
    /// Has an entry for each workload that has been labelled by these rules.
    labelled: PerWorkload<()>,
}

impl Plugin for Owners {
    type Settings = Settings;

    fn configure(settings: Settings, setup: &mut Setup) -> Result<Owners> {
        Ok(Owners {
            file: setup.reading(&format!("file:{}", settings.table), "#text")?,
            path: settings.table,
            team: setup.workload_label("team")?,
            text: String::new(),
            rules: Vec::new(),
            labelled: PerWorkload::default(),
        })
    }

    fn collect(&mut self, snapshot: &Snapshot, output: &mut Output) -> Result<()> {
        // After an error the host keeps the last labels, so a bad edit changes no series.
        let text = snapshot.machine().get(&self.file);
        let text = text.ok_or_else(|| format!("{} is missing, or is not granted", self.path))?;
        if text != self.text {
            self.rules = parse(text).map_err(|error| format!("{}: {error}", self.path))?;
            self.text = text.to_owned();
            self.labelled = PerWorkload::default();
        }
        for workload in snapshot.workloads().chain(snapshot.ended()) {
            // A label stays, so it is set only when the workload or the table has changed.
            self.labelled.derived(workload, || {
                output.set_label(self.team, workload, team_of(workload, &self.rules));
            });
        }
        Ok(())
    }
}

fn parse(text: &str) -> Result<Vec<(String, String)>> {
    let mut rules = Vec::new();
    for (index, line) in text.lines().enumerate() {
        match Vec::from_iter(line.split_whitespace().take_while(|word| !word.starts_with('#')))[..]
        {
            [] => {}
            [pattern, team] => rules.push((pattern.to_owned(), team.to_owned())),
            _ => return Err(format!("line {} is not a pattern and a team", index + 1).into()),
        }
    }
    Ok(rules)
}

fn team_of<'a>(workload: Workload<'_>, rules: &'a [(String, String)]) -> Option<&'a str> {
    let matches = |pattern: &str| {
        let mut names = workload.name().into_iter().chain([workload.path()]);
        match pattern.strip_suffix('*') {
            Some(start) => names.any(|name| name.starts_with(start)),
            None => names.any(|name| name == pattern),
        }
    };
    rules.iter().find(|(pattern, _)| matches(pattern)).map(|(_, team)| team.as_str())
}

gaugelet_sdk::export!(Owners);

#[test]
fn the_first_matching_line_gives_the_team_and_an_edit_takes_effect() -> Result<()> {
    const TABLE: &str = "file:/etc/gaugelet/owners.txt";
    let mut harness = gaugelet_sdk::testing::Harness::<Owners>::new("")?;
    harness.container("web-1");
    harness.container("db");
    harness.machine().file(TABLE, "", "# Teams\r\nweb-*\tshop # since May\r\n\r\nw* other\r\n");
    let collected = harness.collect()?;
    assert_eq!(
        [collected.label("web-1", "team"), collected.label("db", "team")],
        [Some("shop"), None]
    );

    harness.machine().file(TABLE, "", "db platform");
    let collected = harness.collect()?;
    assert_eq!(
        [collected.label("web-1", "team"), collected.label("db", "team")],
        [None, Some("platform")]
    );

    harness.machine().file(TABLE, "", "db platform\nweb");
    assert!(harness.collect().unwrap_err().to_string().contains("line 2"));
    Ok(())
}
