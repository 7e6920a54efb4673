//! End-to-end tests of the real binary, with real compiled plugins.

mod support;

mod bad_input;
mod cache;
mod captured;
mod clients;
mod docker_faults;
mod docker_live;
mod http;
mod kernel;
mod mesos;
mod readings;
mod sandbox;
mod upstream_trees;
