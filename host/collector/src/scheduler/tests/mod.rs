//! The scheduler's tests. They pass it the time, and so never wait.

mod endings;
mod invariants;
mod rig;
mod rules;
