//! Finds kinds of bytes, a vector at a time. The stretches are short, where a call to memchr costs more than its search.

/// The first place that `marks` sets and `accepts` takes. `marks` is given `WIDTH` bytes, and sets a bit for each of the
/// first `STEP`, so it can look at those that follow. Past the end it is given zeros.
#[inline(always)]
pub fn find<const WIDTH: usize, const STEP: usize>(
    bytes: &[u8],
    marks: impl Fn(&[u8; WIDTH]) -> u64,
    mut accepts: impl FnMut(usize) -> bool,
) -> Option<usize> {
    let mut start = 0;
    while start < bytes.len() {
        let rest = &bytes[start..];
        let mut marked = match rest.first_chunk() {
            Some(chunk) => marks(chunk),
            None => marks(&padded(rest)) & u64::MAX >> (64 - rest.len()),
        };
        while marked != 0 {
            let place = start + marked.trailing_zeros() as usize;
            if accepts(place) {
                return Some(place);
            }
            marked &= marked - 1;
        }
        start += STEP;
    }
    None
}

#[cold]
#[inline(never)]
fn padded<const WIDTH: usize>(rest: &[u8]) -> [u8; WIDTH] {
    let mut chunk = [0; WIDTH];
    chunk[..rest.len()].copy_from_slice(rest);
    chunk
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_place_is_found_and_none_in_the_padding() {
        let zero_bits = |chunk: &[u8; 9]| (0..8).map(|place| u64::from(chunk[place] == 0) << place).sum();
        for length in 0..30 {
            assert_eq!(find::<9, 8>(&vec![1; length], zero_bits, |_| true), None);
            for wanted in 0..=length {
                let found = find::<9, 8>(&vec![0; length], zero_bits, |place| place >= wanted);
                assert_eq!(found, Some(wanted).filter(|place| *place < length));
            }
        }
    }
}
