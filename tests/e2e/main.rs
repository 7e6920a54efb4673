//! End-to-end tests of the real binary, with real compiled plugins.

// Every `#[test]` below is this crate's attribute, in place of the standard one.
#[macro_use]
extern crate test_attribute;

mod harness;
mod support;

mod access;
mod authoring;
mod bad_input;
mod blocked_reads;
mod bounds;
mod budgets;
mod cache;
mod cadvisor;
mod captured;
mod clients;
mod compare_gpu;
mod conformance;
mod container_groups;
mod container_identity;
mod crashes;
mod cri_replies;
mod crunchstat;
mod crunchstat_command;
mod daemon_sets;
mod dashboard;
mod disk_space;
mod docker_faults;
mod docker_jobs;
mod docker_live;
mod docker_replies;
mod doctor;
mod ending_delivery;
mod endings;
mod endings_in_bulk;
mod exits;
mod faults;
mod file_confinement;
mod file_tables;
mod frozen;
mod frozen_history;
mod gpu;
mod gpu_cards;
mod gpu_drm;
mod gpu_faults;
mod gpu_holders;
mod gpu_use;
mod history_faults;
mod history_kept;
mod history_replay;
mod hostile_tenant;
mod http;
mod image;
mod in_container;
mod kernel;
mod kernel_changes;
mod kernel_faults;
mod kernel_figures;
mod labels;
mod late_families;
mod layouts;
mod limit;
mod limit_podman;
mod log_cursor;
mod mesos;
mod node;
mod ooms;
mod other_sites;
mod overload;
mod packages;
mod page;
mod pai;
mod pai_upstream;
mod plugin_entries;
mod push;
mod push_delivery;
mod push_faults;
mod push_lines;
mod push_restarts;
mod readings;
mod recording_bounds;
mod reloading;
mod replay;
mod reports;
mod run;
mod run_gpu;
mod run_memory;
mod run_placement;
mod run_systemd;
mod run_unprivileged;
mod run_wrapping;
mod runtimes;
mod sandbox;
mod saved_state;
mod top;
mod top_containers;
mod traffic;
mod traps;
mod typing;
mod upstream_trees;
mod views_past;

fn main() -> std::process::ExitCode {
    harness::run()
}
