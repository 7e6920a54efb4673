//! The limit on how much is kept of one field of a runtime's reply, such as a container's labels or its command.

const MAX_FIELD_BYTES: usize = 512 << 10;
const MAX_FIELD_VALUES: usize = 8192;

/// How much of a field has been kept so far.
#[derive(Clone, Copy, Default)]
pub struct FieldBudget {
    bytes: usize,
    values: usize,
}

impl FieldBudget {
    /// Counts one more value of this size. Returns false, and counts nothing, if the value does not fit.
    pub fn try_add(&mut self, bytes: usize) -> bool {
        let fits = self.values < MAX_FIELD_VALUES && self.bytes + bytes <= MAX_FIELD_BYTES;
        if fits {
            self.bytes += bytes;
            self.values += 1;
        }
        fits
    }
}
