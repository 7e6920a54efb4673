//! End-to-end tests of the real binary, with real compiled plugins.

mod support;

mod authoring;
mod bad_input;
mod cache;
mod captured;
mod clients;
mod crunchstat;
mod crunchstat_command;
mod docker_faults;
mod docker_jobs;
mod docker_live;
mod gpu;
mod gpu_faults;
mod http;
mod kernel;
mod limit;
mod mesos;
mod pai;
mod pai_upstream;
mod plugin_entries;
mod readings;
mod reloading;
mod replay;
mod run;
mod run_placement;
mod run_unprivileged;
mod run_wrapping;
mod sandbox;
mod saved_state;
mod traffic;
mod upstream_trees;
