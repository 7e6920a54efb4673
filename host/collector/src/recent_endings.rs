//! The latest endings and OOM events. `top` and the page start their plugin only when somebody
//! looks, which is usually after the ending, and there may be no history.

use std::collections::VecDeque;

use gaugelet_model::report::Ending;
use gaugelet_model::snapshot::{Ended, attribute};

/// The bounds of each queue.
const MAX_ENDINGS: usize = 1000;
const MAX_ATTRIBUTE_BYTES: usize = 4 << 20;

/// OOM kills have a queue of their own, so that no number of other endings crowds them out.
#[derive(Default)]
pub struct RecentEndings {
    ooms: Queue,
    others: Queue,
}

/// Oldest first.
#[derive(Default)]
struct Queue {
    endings: VecDeque<Ending>,
    bytes: usize,
}

impl RecentEndings {
    pub fn add(&mut self, ended: &Ended) {
        for workload in &ended.workloads {
            let kind = workload.attribute("kind");
            let ending = Ending { workload: workload.clone(), unix_nanos: ended.unix_nanos };
            if kind == Some("oom") || workload.attribute(attribute::EXIT_REASON) == Some("oom") {
                self.ooms.push(ending);
            } else {
                self.others.push(ending);
            }
        }
    }

    pub fn to_vec(&self) -> Vec<Ending> {
        self.ooms.endings.iter().chain(&self.others.endings).cloned().collect()
    }
}

impl Queue {
    fn push(&mut self, ending: Ending) {
        self.bytes += attribute_bytes(&ending);
        self.endings.push_back(ending);
        while (self.endings.len() > MAX_ENDINGS || self.bytes > MAX_ATTRIBUTE_BYTES)
            && let Some(oldest) = self.endings.pop_front()
        {
            self.bytes -= attribute_bytes(&oldest);
        }
    }
}

fn attribute_bytes(ending: &Ending) -> usize {
    let attributes = ending.workload.attributes.iter();
    attributes.map(|pair| size_of_val(pair) + pair.0.len() + pair.1.len()).sum()
}
