//! What the screen wants to show, and asking for it here or from a daemon.

use anyhow::{Context, Result};

use crate::usage::{Detail, UNKNOWN_WORKLOAD, Usage, View, clock};

#[derive(Clone, Default, PartialEq)]
pub struct Question {
    /// In Unix seconds. `None` is the latest.
    pub at: Option<f64>,
    /// The `uid` of the workload whose own view is open.
    pub workload: Option<String>,
    /// Of that view's charts, in seconds. With `None` they fit the workload's life.
    pub span: Option<f64>,
}

pub enum Answer {
    View(Box<View>),
    Detail(Box<Detail>),
}

impl Question {
    /// Blocks on the history.
    pub fn answer(&self, usage: &Usage) -> Result<Answer> {
        let Some(id) = &self.workload else { return Ok(Answer::View(usage.view(self.at).into())) };
        Ok(Answer::Detail(usage.detail(id, self.at, self.span).context(UNKNOWN_WORKLOAD)?.into()))
    }

    /// The daemon's route that gives the same answer.
    pub fn route(&self) -> String {
        let escaped =
            |id: &String| String::from_iter(form_urlencoded::byte_serialize(id.as_bytes()));
        let id = self.workload.as_ref().map(|id| format!("/{}", escaped(id))).unwrap_or_default();
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(self.at.map(|at| ("at", clock::exact(at))));
        query.extend_pairs(self.span.map(|seconds| ("span", format!("{seconds:.0}s"))));
        format!("/api/v1/usage{id}?{}", query.finish())
    }
}
