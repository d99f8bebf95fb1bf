//! The hash of the input up to any record. The reading thread hashes each block while it is in the
//! processor's cache, so the writer hashes again only the start of a block in which it stops.

use std::hash::Hasher;

use chunkrelay_actors::Records;
use twox_hash::XxHash3_64;

/// Of all the records that it has been given.
#[derive(Clone, Default)]
pub(super) struct InputHash(Box<XxHash3_64>);

/// The hashes that fall within one block.
pub(super) struct BlockHash {
    so_far: InputHash,
    unhashed: Records,
    pub at_end: u64,
}

impl InputHash {
    pub fn add(&mut self, records: &Records) {
        records.segments().for_each(|segment| self.0.write(&segment));
    }

    pub fn add_block(&mut self, records: &Records) -> BlockHash {
        let so_far = self.clone();
        self.add(records);
        BlockHash { so_far, unhashed: records.clone(), at_end: self.value() }
    }

    pub fn value(&self) -> u64 {
        self.0.finish()
    }
}

impl BlockHash {
    /// The hash of the input without the block's last `count` records. `count` may only fall.
    pub fn short_of(&mut self, count: usize) -> u64 {
        let more = self.unhashed.take_front(self.unhashed.len().saturating_sub(count));
        self.so_far.add(&more);
        self.so_far.value()
    }
}

#[test]
fn the_hash_at_any_record_is_that_of_the_text_before_it() {
    let mut hash = InputHash::default();
    hash.add(&Records::from_lines("a\n"));
    let mut block = hash.add_block(&Records::from_lines("b\nc\nd\n"));
    for (count, text) in [(3, "a\n"), (1, "a\nb\nc\n"), (1, "a\nb\nc\n"), (0, "a\nb\nc\nd\n")] {
        assert_eq!(block.short_of(count), XxHash3_64::oneshot(text.as_bytes()));
    }
    assert_eq!(block.at_end, XxHash3_64::oneshot(b"a\nb\nc\nd\n"));
}
