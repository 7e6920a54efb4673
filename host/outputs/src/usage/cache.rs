//! The history's latest answers, since an open view asks the same every second or two.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use parking_lot::Mutex;

use super::clock;
use super::past::{Past, Query, Search, Stored, TimelineBuilder, Times};
use super::timeline::Timeline;

/// A query that takes longer is cut short.
const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
/// The samples of one answer take about 250 bytes each.
const MAX_SAMPLES: usize = 40_000;
const MAX_ANSWERS: usize = 8;
/// The history may still gain readings that are younger than this.
const SETTLED_AFTER_SECONDS: f64 = 90.0;
const RECENT_LIFETIME: Duration = Duration::from_secs(5);
const SETTLED_LIFETIME: Duration = Duration::from_secs(120);

/// What could be read, and why that is not all.
pub struct Answer<T> {
    pub value: T,
    pub fault: Option<String>,
}

pub struct CachedPast {
    pub past: Box<dyn Past>,
    searches: Mutex<Answers<Search, Vec<Stored>>>,
    timelines: Mutex<Answers<Query, Timeline>>,
}

/// Each question with its answer and the time at which that expires, oldest first.
struct Answers<Q, T>(VecDeque<(Q, Arc<Answer<T>>, Instant)>);

impl<Q: Clone + PartialEq, T> Answers<Q, T> {
    /// `to` is the latest time that the question is about.
    fn get(&mut self, question: &Q, to: f64, ask: impl FnOnce() -> Answer<T>) -> Arc<Answer<T>> {
        self.0.retain(|(_, _, expiry)| *expiry > Instant::now());
        if let Some((_, answer, _)) = self.0.iter().find(|(known, ..)| known == question) {
            return answer.clone();
        }
        let began = Instant::now();
        let answer = Arc::new(ask());
        let is_settled = answer.fault.is_none() && to < clock::now() - SETTLED_AFTER_SECONDS;
        let lifetime = if is_settled { SETTLED_LIFETIME } else { RECENT_LIFETIME };
        // An open view spends at most a twentieth of its time on asking one question again.
        let expiry = Instant::now() + lifetime.max(20 * began.elapsed());
        if self.0.len() == MAX_ANSWERS {
            self.0.pop_front();
        }
        self.0.push_back((question.clone(), answer.clone(), expiry));
        answer
    }
}

impl CachedPast {
    pub fn new(past: Box<dyn Past>) -> CachedPast {
        let searches = Answers(VecDeque::new()).into();
        CachedPast { past, searches, timelines: Answers(VecDeque::new()).into() }
    }

    pub fn search(&self, search: &Search) -> Arc<Answer<Vec<Stored>>> {
        let to = search.to.unwrap_or(f64::INFINITY);
        self.searches.lock().get(search, to, || match self.past.search(search) {
            Ok(value) => Answer { value, fault: None },
            Err(error) => Answer { value: Vec::new(), fault: Some(format!("{error:#}")) },
        })
    }

    /// The lock is held while the query runs, so that only one runs at a time.
    pub fn replay(&self, query: &Query) -> Arc<Answer<Timeline>> {
        let (Times::Range { to, .. } | Times::Last { time: to, .. }) = query.times;
        self.timelines.lock().get(query, to, || {
            let mut builder = TimelineBuilder::new(MAX_SAMPLES);
            let mut began = None;
            let outcome = self.past.replay(query, &mut |collected| {
                builder.add(&collected);
                // The time counts from the first reading, since the plugin may have to be compiled.
                let took = began.get_or_insert_with(Instant::now).elapsed();
                ensure!(took < QUERY_TIMEOUT, "reading it took over {QUERY_TIMEOUT:?}");
                Ok(())
            });
            Answer {
                value: builder.finish(),
                fault: outcome.err().map(|error| format!("{error:#}")),
            }
        })
    }

    /// Frees the answers, unless a query is under way.
    pub fn clear(&self) {
        if let (Some(mut searches), Some(mut timelines)) =
            (self.searches.try_lock(), self.timelines.try_lock())
        {
            searches.0.clear();
            timelines.0.clear();
        }
    }
}
