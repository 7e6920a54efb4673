//! Packing points into few bytes, without losing a bit.
//!
//! A point begins with a bitmap of the numbers that differ from the point before. Each of those is
//! its XOR with the earlier number, without the zero bytes at either end. One byte before it counts
//! the low bytes that were left out, and the bytes that follow.

pub fn pack<'a>(points: impl Iterator<Item = &'a [f64]>, width: usize, bytes: &mut Vec<u8>) {
    let mut earlier = vec![0; width];
    for point in points {
        let bitmap = bytes.len();
        bytes.resize(bitmap + width.div_ceil(8), 0);
        for (index, number) in point.iter().enumerate() {
            let change = number.to_bits() ^ earlier[index];
            if change == 0 {
                continue;
            }
            earlier[index] = number.to_bits();
            bytes[bitmap + index / 8] |= 1 << (index % 8);
            let start = change.trailing_zeros() as usize / 8;
            let end = 8 - change.leading_zeros() as usize / 8;
            bytes.push((start << 4 | (end - start)) as u8);
            bytes.extend(&change.to_le_bytes()[start..end]);
        }
    }
}

/// Takes `count` points off the front of `bytes`, and returns their numbers end to end.
pub fn unpack(bytes: &mut &[u8], width: usize, count: usize) -> Option<Vec<f64>> {
    let mut bits = vec![0; width];
    let mut numbers = Vec::new();
    for _ in 0..count {
        let bitmap = bytes.split_off(..width.div_ceil(8))?;
        for index in (0..width).filter(|index| bitmap[index / 8] & (1 << (index % 8)) != 0) {
            let counts = usize::from(*bytes.split_off_first()?);
            let (start, length) = (counts >> 4, counts & 0xf);
            let mut change = [0; 8];
            change.get_mut(start..start + length)?.copy_from_slice(bytes.split_off(..length)?);
            bits[index] ^= u64::from_le_bytes(change);
        }
        numbers.extend(bits.iter().copied().map(f64::from_bits));
    }
    numbers.shrink_to_fit();
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_bit_comes_back_and_bytes_that_are_cut_short_are_refused() {
        let values = [0.0, -0.0, f64::NAN, 1.5, 4096.0, 1_798_194_469.312_189, 5e-324, f64::MAX];
        let numbers: Vec<f64> = (0..11 * 40).map(|index| values[index * index / 7 % 8]).collect();
        let mut bytes = Vec::new();
        pack(numbers.chunks(11), 11, &mut bytes);

        let unpacked = unpack(&mut &bytes[..], 11, 40).unwrap();
        assert!(unpacked.iter().map(|it| it.to_bits()).eq(numbers.iter().map(|it| it.to_bits())));
        assert!((0..bytes.len()).all(|end| unpack(&mut &bytes[..end], 11, 40).is_none()));
    }
}
