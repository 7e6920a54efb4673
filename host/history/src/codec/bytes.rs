//! Integers as LEB128, and strings with their length before them.

use anyhow::{Context, Result, bail};

pub fn put_number(output: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        output.push(value as u8 | 0x80);
        value >>= 7;
    }
    output.push(value as u8);
}

pub fn put_count(output: &mut Vec<u8>, count: usize) {
    put_number(output, count as u64);
}

/// Uses zigzag coding, which keeps a small negative number short.
pub fn put_signed(output: &mut Vec<u8>, value: i64) {
    put_number(output, ((value << 1) ^ (value >> 63)) as u64);
}

pub fn put_difference(output: &mut Vec<u8>, value: u64, base: u64) {
    put_signed(output, value.wrapping_sub(base) as i64);
}

pub fn put_bytes(output: &mut Vec<u8>, bytes: &[u8]) {
    put_count(output, bytes.len());
    output.extend_from_slice(bytes);
}

/// The bytes that have not been read yet.
pub struct Input<'a>(pub &'a [u8]);

const CUT_SHORT: &str = "it is cut short";

impl<'a> Input<'a> {
    pub fn byte(&mut self) -> Result<u8> {
        self.0.split_off_first().copied().context(CUT_SHORT)
    }

    pub fn number(&mut self) -> Result<u64> {
        let mut value = 0;
        let mut shift = 0;
        while shift < u64::BITS {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
            shift += 7;
        }
        bail!("a number is too long")
    }

    pub fn signed(&mut self) -> Result<i64> {
        let value = self.number()?;
        Ok((value >> 1) as i64 ^ -((value & 1) as i64))
    }

    pub fn difference(&mut self, base: u64) -> Result<u64> {
        Ok(base.wrapping_add_signed(self.signed()?))
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let length: usize = self.number()?.try_into()?;
        self.0.split_off(..length).context(CUT_SHORT)
    }

    pub fn text(&mut self) -> Result<&'a str> {
        Ok(str::from_utf8(self.bytes()?)?)
    }
}
