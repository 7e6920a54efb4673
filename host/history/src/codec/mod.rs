//! Frames as bytes. A block is a run of frames, each stored as its differences from the one before,
//! in one zstd stream. The stream is flushed after each frame, so that each can be committed at once.

mod allowance;
mod bytes;
mod columns;
mod decoder;
mod encoder;
mod table_decoder;
mod table_encoder;
mod template;

pub use self::decoder::{Decoder, Selection};
pub use self::encoder::{Encoder, changed_workloads};

/// The stream refers back by at most 512 KiB, which is several frames of a few hundred workloads.
const WINDOW_LOG: u32 = 19;

/// The steps that turn a table's rows in one frame into those of the next.
mod step {
    /// The rows that are left are unchanged.
    pub const END: u8 = 0;
    /// The next row is unchanged.
    pub const KEEP: u8 = 1;
    /// The next row has other numbers.
    pub const CHANGE: u8 = 2;
    /// The next row has another template, which follows, and maybe other numbers.
    pub const REPLACE: u8 = 3;
    /// Here is a new row. Its workload and its template follow.
    pub const INSERT: u8 = 4;
    /// The next row is gone.
    pub const DROP: u8 = 5;
}
