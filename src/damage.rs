//! Seeded damage to sound text, for fuzzing the parsers. `FUZZ_CASES` sets how many cases each gets.

use fastrand::Rng;

const TROUBLE: &[u8] = b"\"\"\\,;\t\r\n\n[]{}: \0\xff\xfe\xef\xbb\xbf\x1f\x8bu0@/=.-e";

pub fn damaged(text: &str, random: &mut Rng) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    for _ in 0..random.usize(..6) {
        let start = random.usize(..=bytes.len());
        let range = start..(start + random.usize(..8)).min(bytes.len());
        let patch = match random.u8(..4) {
            0 => Vec::new(),
            1 => bytes[range.clone()].repeat(random.usize(2..40)),
            _ => (0..random.usize(1..4)).map(|_| TROUBLE[random.usize(..TROUBLE.len())]).collect(),
        };
        bytes.splice(range, patch);
    }
    bytes
}

pub fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("FUZZ_CASES").map_or(300, |cases| cases.parse().unwrap())
}
