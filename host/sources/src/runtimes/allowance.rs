//! How much of one field of a runtime's reply is read, such as a container's labels or its command.

const MAX_FIELD_BYTES: usize = 512 << 10;
const MAX_FIELD_VALUES: usize = 8192;

#[derive(Clone, Copy, Default)]
pub struct Allowance {
    bytes: usize,
    values: usize,
}

impl Allowance {
    /// Takes room for one more value, if there is any.
    pub fn admit(&mut self, bytes: usize) -> bool {
        let fits = self.values < MAX_FIELD_VALUES && self.bytes + bytes <= MAX_FIELD_BYTES;
        if fits {
            self.bytes += bytes;
            self.values += 1;
        }
        fits
    }
}
