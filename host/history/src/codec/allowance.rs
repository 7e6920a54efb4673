//! The memory that decoding one block may take. The file may come from anyone, and a few bytes can
//! stand for a large row, so the allowance grows with the block's size.

use anyhow::{Result, ensure};

const BASE: usize = 64 << 20;
/// Enough for thousands of idle cgroups, whose files are all alike and so compress best.
const PER_STORED_BYTE: usize = 1024;
const MAX: usize = 1 << 30;

/// The memory of an allocation and of its entry in a list, beyond its content.
pub const OVERHEAD: usize = 64;

#[derive(Default)]
pub struct Allowance {
    stored_bytes: usize,
    spent: usize,
}

impl Allowance {
    pub fn earn(&mut self, stored_bytes: usize) {
        self.stored_bytes = self.stored_bytes.saturating_add(stored_bytes);
    }

    pub fn spent(&self) -> usize {
        self.spent
    }

    pub fn spend(&mut self, bytes: usize) -> Result<()> {
        self.spent = self.spent.saturating_add(bytes);
        let earned = self.stored_bytes.saturating_mul(PER_STORED_BYTE).saturating_add(BASE);
        ensure!(self.spent <= earned.min(MAX), "it would take too much memory");
        Ok(())
    }
}
