//! Finds where lines end. Every byte of input passes through here, and a search for one newline
//! after another spends most of its time on mispredicted branches.

use wide::u8x16;

const STRIDE: usize = u64::BITS as usize;

/// 0, and then the place after each newline.
pub(crate) fn line_bounds(text: &[u8]) -> Vec<usize> {
    let mut bounds = Vec::new();
    let mut next = 1;
    let (strides, rest) = text.as_chunks::<STRIDE>();
    let mut last = [0; STRIDE];
    last[..rest.len()].copy_from_slice(rest);
    for (index, stride) in strides.iter().chain([&last]).enumerate() {
        if bounds.len() <= next + STRIDE {
            bounds.resize(2 * (next + STRIDE), 0);
        }
        let mut newlines = newlines_in(stride);
        // A stride with no newline writes a bound too, which the next overwrites. That needs no branch.
        loop {
            bounds[next] = index * STRIDE + newlines.trailing_zeros() as usize + 1;
            next += usize::from(newlines != 0);
            newlines &= newlines.wrapping_sub(1);
            if newlines == 0 {
                break;
            }
        }
    }
    bounds.truncate(next);
    bounds.shrink_to_fit();
    bounds
}

/// A bit for each byte, from the lowest.
fn newlines_in(stride: &[u8; STRIDE]) -> u64 {
    let lanes = stride.as_chunks::<16>().0.iter().rev();
    lanes.fold(0, |bits, &lane| {
        bits << 16 | u64::from(u8x16::from(lane).simd_eq(u8x16::splat(b'\n')).to_bitmask())
    })
}

#[test]
fn the_bounds_are_those_of_a_plain_search() {
    let mut random = fastrand::Rng::with_seed(1);
    for length in 0..5 * STRIDE {
        for line_length in [1, 2, 20, 200] {
            let mut byte = || if random.u8(..line_length) == 0 { b'\n' } else { random.u8(..) };
            let text: Vec<_> = (0..length).map(|_| byte()).collect();
            let expected = (0..=length).filter(|&place| place == 0 || text[place - 1] == b'\n');
            assert_eq!(line_bounds(&text), expected.collect::<Vec<_>>());
        }
    }
}
