//! End-to-end tests of the real binary, with real compiled plugins.

mod support;

mod bad_input;
mod cache;
mod captured;
mod clients;
mod docker_faults;
mod docker_live;
mod gpu;
mod gpu_faults;
mod http;
mod kernel;
mod mesos;
mod pai;
mod pai_upstream;
mod readings;
mod sandbox;
mod traffic;
mod upstream_trees;
