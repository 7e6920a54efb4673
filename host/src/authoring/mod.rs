//! What a plugin's author does: make a project, build it, and check the result.

pub mod build;
pub mod check;
mod embedded;
pub mod project;
mod python;
mod sections;
