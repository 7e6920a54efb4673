//! Reading the history, from any process. Each statement is short, so that a long read holds no
//! lock, and keeps neither the writer nor its checkpoints waiting.

mod block;
mod frames;
mod history;
mod workloads;

pub use self::frames::{Query, StoredFrames};
pub use self::history::{History, Span};
pub use self::workloads::{Search, StoredWorkload};
pub(crate) use self::{block::last_snapshot, frames::MAX_BLOCK_TIME, workloads::live_workloads};
