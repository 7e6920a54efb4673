//! What people really type either does what they meant, or is refused with the right form.

use crate::bad_input::assert_refused;
use crate::support::binary::{collecting, gaugelet};
use crate::support::stdout_of;
use crate::support::tree::Tree;

#[test]
fn a_filter_that_can_never_match_is_refused_with_the_right_form() {
    let tree = Tree::empty();
    for (rules, right) in [
        ("[{ name = 'job-.*' }]", "`job-*`"),
        ("[{ name = '^job' }]", "`job*`"),
        ("[{ name = '/job-ci' }]", "`job-ci`"),
        ("[{ name = 'web,db' }]", r#"["web", "db"]"#),
        ("[{ image = 'nginx:.*' }]", "`nginx:*`"),
        ("[{ path = 'system.slice/*' }]", "`/system.slice/*`"),
        ("[{ path = '/docker**' }]", "`/docker*`"),
        (r"[{ path = '/system\.slice/*' }]", "`/system.slice/*`"),
        ("[{ path = '/sys/fs/cgroup/docker/*' }]", "`/docker/*`"),
        ("[{ kind = 'pod', name = 'web' }]", "only a container has a `name`"),
        ("[{ label.com.docker.compose.project = 'ci' }]", "label.'com.docker.compose.project'"),
        ("[{ label.com_docker_compose_project = 'ci' }]", "`com.docker.compose.project`"),
        ("[{ label.'team*' = 'ci' }]", "whole key"),
        ("[{ label.tier = 1 }]", "label.tier = '1'"),
        ("[{ label = 'team=ci' }]", "label.team = 'shop'"),
        ("['job-ci']", "{ name = 'web-*' }"),
        ("'job-ci'", "[{ name = 'web-*' }]"),
        ("{ name = 'job-ci' }", "[{ name = 'web-*' }]"),
    ] {
        for key in ["workloads.exclude", "plugins.containers.workloads.include"] {
            let config = tree.write("config.toml", format!("{key} = {rules}"));
            assert_refused(&["once", "--config", &config], right);
        }
    }
}

#[test]
fn a_key_that_can_never_match_is_refused_with_the_right_form() {
    let tree = Tree::empty();
    for (entry, right) in [
        ("settings.labels = ['team env']", r#"["team", "env"]"#),
        ("settings.labels = ['a,b']", r#"["a", "b"]"#),
        ("settings.labels = ['com_docker_compose_project']", "`com.docker.compose.project`"),
        ("settings.labels = ['container_label_team']", "`team`"),
        ("settings.labels = ['.*']", "`*`"),
        ("settings.labels = 'team'", "such as ['a', 'b']"),
        ("settings.env = ['container_env_TEAM']", "`TEAM`"),
        ("labels = ['team']", "`settings.labels`"),
        ("grants.env = ['JOB_**']", "`JOB_*`"),
        ("grants.labels = ['container_label_tier']", "`tier`"),
        ("grants.mounts = ['data']", "`/data`"),
        ("grants.metrics = ['node_.*']", "`node_*`"),
    ] {
        let config = tree.write("config.toml", format!("[plugins.containers]\n{entry}"));
        assert_refused(&["once", "--config", &config], right);
    }
    assert_refused(&["once", "--set", "containers.labels=team env"], r#"["team", "env"]"#);
}

#[test]
fn a_tilde_is_the_home_directory_in_flags_and_in_the_config() {
    let (home, work) = (Tree::empty(), Tree::empty());
    home.write("config.toml", "plugin_dir = '~/plugins'");
    home.write("plugins/broken.wasm", "no plugin");
    let mut list = gaugelet(&["plugin", "list", "--config=~/config.toml"]);
    let listed = list.env("HOME", home.root()).current_dir(work.root()).output().unwrap();
    let said = String::from_utf8([listed.stdout, listed.stderr].concat()).unwrap();
    assert!(said.contains(&format!("{}/plugins/broken.wasm", home.root())), "{said}");

    let mut once = collecting(&["once"], &["--plugin", "summary", "--cache-dir=~/cache"]);
    stdout_of(once.env("HOME", home.root()).current_dir(work.root()));
    assert_eq!(std::fs::read_dir(format!("{}/cache", home.root())).unwrap().count(), 1);
    assert_eq!(std::fs::read_dir(work.root()).unwrap().count(), 0);

    assert_refused(&["once", "--cache-dir=~bob/cache"], "`~bob` is not expanded");
    assert_refused(&["once", "--cache-dir=$CACHE"], "`$CACHE` is not expanded");
    let config = work.write("config.toml", "state_dir = '$HOME/state'");
    assert_refused(&["once", "--config", &config], "`$HOME` is not expanded");
}
