//! The differences of a table's changed rows, column by column: each row's first number, then each
//! row's second, and so on. A column holds one counter of many workloads, which compresses well.

use std::cmp::Reverse;

use anyhow::Result;

use super::bytes::{Input, put_signed};

/// Each column starts with the number of low bits that are zero throughout it, and leaves them
/// out. Memory changes by whole pages, and most columns do not change at all.
const ALL_ZERO: u32 = u64::BITS;

pub fn encode(output: &mut Vec<u8>, mut rows: Vec<&[i64]>) {
    rows.sort_by_key(|row| Reverse(row.len()));
    for column in 0..rows.first().map_or(0, |row| row.len()) {
        let values = rows.iter().map_while(|row| row.get(column));
        let shift = values.clone().fold(0_i64, |bits, value| bits | value).trailing_zeros();
        output.push(shift as u8);
        if shift < ALL_ZERO {
            values.for_each(|value| put_signed(output, value >> shift));
        }
    }
}

/// Adds the differences to the numbers of `rows`.
pub fn decode(mut input: Input, mut rows: Vec<&mut [u64]>) -> Result<()> {
    rows.sort_by_key(|row| Reverse(row.len()));
    for column in 0..rows.first().map_or(0, |row| row.len()) {
        let shift = u32::from(input.byte()?);
        if shift < ALL_ZERO {
            for number in rows.iter_mut().map_while(|row| row.get_mut(column)) {
                *number = number.wrapping_add_signed(input.signed()? << shift);
            }
        }
    }
    Ok(())
}
